//! The real connections that two policies treat differently.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::IpAddr;

use indexmap::IndexMap;
use serde::Serialize;
use utoipa::ToSchema;
use weir_facts::{End, Facts, Subject};

use super::report::{Kind, Ruling};

/// The totals count all.
const MAX_LISTED: usize = 10_000;
/// A client with more cases comes after the others, so that a scan does not bury what matters.
const FEW: usize = 20;

#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Capture,
    Running,
}

#[derive(Serialize, ToSchema)]
pub struct Impact {
    pub source: Source,
    pub compared: u64,
    pub denied: u64,
    pub allowed: u64,
    /// They pass in both or in neither, with another verdict.
    pub verdict: u64,
    pub affected: Vec<Affected>,
    /// What the comparison could not see.
    pub notes: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Affected {
    #[serde(flatten)]
    pub case: Case,
    #[serde(flatten)]
    pub tally: Tally,
}

/// What connections must have in common to be listed as one.
#[derive(PartialEq, Eq, Hash, Serialize, ToSchema)]
pub struct Case {
    pub kind: Kind,
    /// None for frames that are not IP.
    #[schema(value_type = Option<String>)]
    pub from: Option<IpAddr>,
    #[schema(value_type = Option<String>)]
    pub to: Option<IpAddr>,
    pub service: String,
    pub old: Ruling,
    pub new: Ruling,
}

#[derive(Default, Serialize, ToSchema)]
pub struct Tally {
    pub connections: u64,
    /// How many of them the running switch has open.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open: Option<u64>,
    /// The number in the capture of a packet that shows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub packet: Option<u64>,
    /// One that a client has asked for or resolved. It is from a packet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_name: Option<String>,
}

impl Impact {
    pub fn new(source: Source, compared: u64, cases: impl Iterator<Item = (Case, Tally)>, notes: Vec<String>) -> Self {
        let mut alike: IndexMap<Case, Tally> = IndexMap::new();
        for (case, more) in cases {
            let tally = alike.entry(case).or_default();
            tally.connections += more.connections;
            tally.open = more.open.map(|open| open + tally.open.unwrap_or(0));
            tally.packet = tally.packet.or(more.packet);
            tally.server_name = tally.server_name.take().or(more.server_name);
        }
        let mut affected: Vec<_> = alike.into_iter().map(|(case, tally)| Affected { case, tally }).collect();
        let mut cases_of = HashMap::<_, usize>::new();
        affected.iter().for_each(|one| *cases_of.entry((one.case.kind, one.case.from)).or_default() += 1);
        affected.sort_by_cached_key(|Affected { case, tally }| {
            let crowd = cases_of[&(case.kind, case.from)].max(FEW);
            (case.kind, crowd, Reverse(tally.connections), case.from, case.to, tally.packet, case.service.clone())
        });
        let total = |kind| affected.iter().filter(|one| one.case.kind == kind).map(|one| one.tally.connections).sum();
        let (denied, allowed, verdict) = (total(Kind::Denied), total(Kind::Allowed), total(Kind::Verdict));
        affected.truncate(MAX_LISTED);
        Self { source, compared, denied, allowed, verdict, affected, notes }
    }
}

pub fn server_name(facts: &Facts) -> Option<String> {
    let is_name = |subject| matches!(subject, Subject::Host | Subject::Name(End::Server, weir_facts::Source::Dns));
    facts.values().find(|&(subject, _)| is_name(subject)).map(|(_, name)| name.into())
}
