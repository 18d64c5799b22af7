//! weir's own fields of a `drop` event.

use serde::Serialize;
use utoipa::ToSchema;
use weir_engine::{Decision, SECOND, Scope};

use crate::known::Known;

#[derive(Serialize, ToSchema)]
pub struct Dropped<'a> {
    verdict: &'static str,
    reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
    count: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    covers: Option<&'static str>,
    in_port: Option<u32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    reply: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    vlan: Option<u16>,
    src_mac: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    eth_type: Option<u16>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    expired_dns: Vec<Expired<'a>>,
    #[serde(flatten)]
    known: Known,
}

#[derive(Serialize, ToSchema)]
struct Expired<'a> {
    name: &'a str,
    seconds_ago: u64,
}

impl<'a> Dropped<'a> {
    pub fn of(decision: &'a Decision) -> Self {
        let (judgement, expired) = (&decision.judgement, decision.expired.iter());
        Self {
            verdict: judgement.verdict.name(),
            reason: judgement.reason_name(),
            rule: judgement.rule.as_deref(),
            file: judgement.origin.as_ref().map(|origin| &*origin.file),
            line: judgement.origin.as_ref().map(|origin| origin.line),
            count: decision.scope.packets(),
            covers: match decision.scope {
                Scope::Source(_) => Some("source"),
                Scope::Port(_) => Some("port"),
                Scope::Connection { .. } | Scope::Packets(_) => None,
            },
            in_port: if decision.is_reply { judgement.server.port } else { judgement.client.port },
            reply: decision.is_reply,
            vlan: judgement.vlan,
            src_mac: weir_policy::mac_name(judgement.client.mac),
            eth_type: decision.tuple.is_none().then_some(decision.eth_type),
            expired_dns: expired
                .map(|(name, at)| Expired { name, seconds_ago: decision.time.saturating_sub(*at) / SECOND })
                .collect(),
            known: Known::of(decision.facts.as_deref()),
        }
    }
}
