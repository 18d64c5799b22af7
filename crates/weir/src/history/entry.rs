//! All that is remembered of one client, server, service and judgement.
//!
//! An entry is stored as its JSON, and is the main part of an answer of `weir why`. So a field keeps its name and
//! meaning, and one that is added needs a default.

use std::net::{IpAddr, Ipv4Addr};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_engine::{Decision, Flow, Judgement, Outcome, Reason, Scope, Whereabouts};
use weir_facts::Facts;
use weir_wire::Tuple;
use weir_wire::numbers::ether;

use super::book::{Edition, MAX_TEXT};
use super::{Ended, Time, by_name};
use crate::control::PortNumber;
use crate::known::Known;

const NOBODY: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

/// What is not a count describes the latest time.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = HistoryEntry)]
pub struct Entry {
    pub client: Peer,
    pub server: Peer,
    pub eth_type: u16,
    /// The IP protocol, or 0.
    pub protocol: u8,
    pub icmp_type: Option<u8>,
    pub vlan: Option<u16>,
    pub covers: Covers,
    /// `allow`, `deny`, `reject` or `would_drop`.
    #[serde(with = "by_name")]
    #[schema(value_type = String)]
    pub verdict: Outcome,
    /// The name under which such drops are counted.
    pub reason: Option<String>,
    /// The rule's name. Unless the reason is `rule`, the rule may have allowed it.
    pub rule: Option<String>,
    /// Null if no rule matched.
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The rule as it was then.
    pub text: Option<String>,
    /// A checksum of the file as it was then.
    pub revision: Option<u32>,
    pub first: Time,
    pub last: Time,
    /// The connections that passed.
    pub connections: u64,
    /// The packets that were dropped, or passed without a connection.
    pub packets: u64,
    /// That of its connection when it was judged, if it had one.
    pub state: Option<String>,
    pub tcp_flags: u8,
    /// The packet came from the server.
    pub is_reply: bool,
    pub app_proto: Option<String>,
    #[serde(flatten)]
    pub known: Known,
    /// Names that the client had resolved to the server, and that no longer counted.
    pub expired: Vec<Expired>,
    pub ended: Option<Ended>,
    /// On a controller, the switch that has seen it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub switch: Option<String>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Peer {
    /// 0.0.0.0 for a frame that is neither IP nor ARP, and for an end that the entry does not tell apart.
    #[schema(value_type = String)]
    pub ip: IpAddr,
    pub port: Option<u16>,
    pub mac: Option<String>,
    pub switch_port: Option<PortNumber>,
    /// Its entry in the policy's `ports`.
    pub port_name: Option<String>,
    /// The link of the gateway that the port is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
}

/// In a flood, packets are counted together: all from one `source`, or all from one `port` of the switch.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Covers {
    Pair,
    Source,
    Port,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Expired {
    pub name: String,
    pub at: Time,
}

/// What tells entries apart.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    ends: (IpAddr, IpAddr, Option<u32>),
    service: (u16, u8, Option<u16>, Option<u8>),
    judgement: (Covers, Outcome, Option<String>, Option<String>, Option<u32>),
}

impl Entry {
    pub(super) fn of_decision(decision: &Decision, edition: Option<&Edition>) -> Self {
        let &Decision { time, scope, tuple, eth_type, tcp_flags, is_reply, .. } = decision;
        let expired = |(name, at): &(std::sync::Arc<str>, u64)| Expired { name: name.to_string(), at: Time(*at) };
        let mut entry = Self {
            eth_type,
            connections: matches!(scope, Scope::Connection { .. }).into(),
            packets: scope.packets(),
            state: decision.connection.map(|(_, phase)| phase.name().into()),
            tcp_flags,
            is_reply,
            expired: decision.expired.iter().map(expired).collect(),
            ..Self::new(tuple, &decision.judgement, decision.facts.as_deref(), time, edition)
        };
        if edition.is_some_and(|edition| !edition.is_policy) {
            entry.text = decision.flow.as_deref().map(|text| text.chars().take(MAX_TEXT).collect());
        }
        if let Scope::Source(_) | Scope::Port(_) = scope {
            (entry.server.ip, entry.server.port, entry.protocol, entry.icmp_type) = (NOBODY, None, 0, None);
            (entry.covers, entry.client.ip) = match scope {
                Scope::Source(_) => (Covers::Source, entry.client.ip),
                _ => (Covers::Port, NOBODY),
            };
        }
        entry
    }

    /// Without any count. A connection that has met no verdict was let through by plain flows.
    pub(super) fn of_flow(flow: &Flow, edition: Option<&Edition>) -> Self {
        let client = Whereabouts { mac: 0, port: Some(flow.in_port) };
        let (rule, origin, epoch, reason, detector, server, vlan) = Default::default();
        let plain = Judgement { verdict: Outcome::Allow, rule, origin, epoch, reason, detector, client, server, vlan };
        let judgement = flow.judgement.as_deref().unwrap_or(&plain);
        let entry = Self::new(Some(flow.tuple), judgement, flow.facts.as_deref(), flow.end, edition);
        Self { first: Time(flow.start), state: Some(flow.phase.name().into()), ..entry }
    }

    /// Without any count. It is for what no engine has judged.
    pub fn of_judgement(tuple: Tuple, judgement: &Judgement, time: u64) -> Self {
        Self::new(Some(tuple), judgement, None, time, None)
    }

    fn new(
        tuple: Option<Tuple>,
        judgement: &Judgement,
        facts: Option<&Facts>,
        time: u64,
        edition: Option<&Edition>,
    ) -> Self {
        let peer = |Whereabouts { mac, port }, tuple: Option<Tuple>| Peer {
            ip: tuple.map_or(NOBODY, |tuple| tuple.src_ip()),
            port: tuple
                .filter(|tuple| tuple.has_ports() && (tuple.src_port, tuple.dst_port) != (0, 0))
                .map(|it| it.src_port),
            mac: (mac != 0).then(|| weir_wire::mac::text(weir_wire::mac::from_bits(mac))),
            switch_port: port.map(PortNumber),
            link: edition.zip(port).and_then(|(edition, port)| edition.links.get(&port).cloned()),
            port_name: edition
                .zip(port)
                .and_then(|(edition, port)| edition.port_name(port, tuple.map_or(NOBODY, |tuple| tuple.src_ip()))),
        };
        Self {
            client: peer(judgement.client, tuple),
            server: peer(
                judgement.server,
                tuple.map(|it| if it.is_icmp() { Tuple { src: it.dst, ..it } } else { it.reversed() }),
            ),
            eth_type: if tuple.is_some_and(|tuple| tuple.v6) { ether::IPV6 } else { ether::IPV4 },
            protocol: tuple.map_or(0, |tuple| tuple.protocol),
            icmp_type: tuple.filter(Tuple::is_icmp).map(|tuple| tuple.src_port as u8),
            vlan: judgement.vlan,
            covers: Covers::Pair,
            verdict: judgement.verdict,
            reason: judgement.reason_name().map(Into::into),
            rule: judgement.rule.as_deref().map(Into::into),
            file: judgement.origin.as_ref().map(|origin| origin.file.to_string()),
            line: judgement.origin.as_ref().map(|origin| origin.line),
            text: edition.zip(judgement.rule.as_deref()).and_then(|(edition, rule)| edition.text_of(rule)),
            revision: edition.and_then(|edition| edition.checksum),
            first: Time(time),
            last: Time(time),
            connections: 0,
            packets: 0,
            state: None,
            tcp_flags: 0,
            is_reply: false,
            app_proto: facts.map(|facts| facts.app_name().into()),
            known: Known::of(facts),
            expired: Vec::new(),
            ended: None,
            switch: None,
        }
    }

    pub fn key(&self) -> Key {
        let in_port = self.client.switch_port.filter(|_| self.client.ip == NOBODY).map(|port| port.0);
        let line = self.line.filter(|_| self.rule.is_none());
        Key {
            ends: (self.client.ip, self.server.ip, in_port),
            service: (self.eth_type, self.protocol, self.server.port, self.icmp_type),
            judgement: (self.covers, self.verdict, self.reason.clone(), self.rule.clone(), line),
        }
    }

    /// Takes in an entry with the same key.
    pub fn merge(&mut self, mut other: Self) {
        // A connection may end long after the rules of its judgement are forgotten.
        if other.last >= self.last && (other.revision.is_some() || self.revision.is_none()) {
            std::mem::swap(self, &mut other);
            self.text = self.text.take().or(other.text.filter(|_| other.revision == self.revision));
            if self.app_proto.is_none() && self.known == Known::default() {
                self.known = other.known;
            }
        }
        (self.first, self.last) = (self.first.min(other.first), self.last.max(other.last));
        self.connections = self.connections.saturating_add(other.connections);
        self.packets = self.packets.saturating_add(other.packets);
        self.ended = self.ended.take().into_iter().chain(other.ended).reduce(Ended::and);
    }

    /// A security action's name stands for `Discarded`.
    pub fn reason(&self) -> Option<Reason> {
        let name = self.reason.as_deref()?;
        Some(Reason::ALL.iter().copied().find(|reason| reason.name() == name).unwrap_or(Reason::Discarded))
    }

    pub fn facts(&self) -> Facts {
        self.known.facts(self.app_proto.as_deref())
    }
}

impl Peer {
    pub fn whereabouts(&self) -> Whereabouts {
        let mac = self.mac.as_ref().and_then(|mac| u64::from_str_radix(&mac.replace(':', ""), 16).ok());
        Whereabouts { mac: mac.unwrap_or(0), port: self.switch_port.map(|port| port.0) }
    }
}
