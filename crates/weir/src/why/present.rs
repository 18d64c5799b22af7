//! What the policy makes of traffic now, and how to change that.

use std::net::IpAddr;
use std::path::Path;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_engine::{Outcome, Reason, SECOND};
use weir_facts::{App, Facts, Identities};
use weir_policy::{Action, Axis, EditKind, Ground, Obstacle, Party, Policy, PortId, Rule, Traffic, advise};
use weir_wire::numbers::{ether, ip, tcp};

use super::Query;
use crate::explanation::Passage;
use crate::history::{Entry, Peer, by_name};
use crate::load::Revision;

pub struct Present<'a> {
    policy: Option<&'a Policy>,
    identities: Option<&'a Identities>,
    /// The checksums of the file that is in force, and of the one that is there now.
    in_force: Option<u32>,
    pub(super) on_disk: Option<u32>,
    now: u64,
    /// The addresses of the machine, whose management leaves no trace in the history.
    pub machine: Vec<IpAddr>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Forecast {
    #[serde(with = "by_name")]
    #[schema(value_type = String)]
    pub verdict: Outcome,
    pub reason: Option<String>,
    pub rule: Option<String>,
    pub file: String,
    pub line: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chain: Option<Passage>,
    /// What it takes for granted, for people to read.
    pub assumes: Vec<String>,
    /// Only if nothing was seen.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub edits: Vec<Suggestion>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Suggestion {
    /// `insert` a rule before the line, or at the end; `set` a key of the rule at the line, or of the file; or `add` a
    /// value to the list at the line. `grant` is no edit: the rule at the line is offered in the portal.
    pub edit: String,
    pub line: Option<u32>,
    pub summary: String,
    pub yaml: String,
}

impl<'a> Present<'a> {
    /// Without a running switch, the file on disk stands for the one in force.
    pub fn new(
        policy: Option<&'a Policy>,
        source: Option<&Path>,
        live: Option<(Option<u32>, &'a Identities)>,
        now: u64,
    ) -> Self {
        let on_disk = source.and_then(Revision::checksum_of);
        let (in_force, identities) =
            live.map_or((on_disk, None), |(in_force, identities)| (in_force, Some(identities)));
        Self { policy, identities, in_force, on_disk, now, machine: Vec::new() }
    }

    /// A controller knows no names.
    pub fn of_fabric(policy: &'a Policy, Revision { path, checksum }: &Revision, now: u64) -> Self {
        Self { in_force: Some(*checksum), ..Self::new(Some(policy), Some(path), None, now) }
    }

    pub(super) fn is_reload_pending(&self) -> bool {
        self.in_force != self.on_disk
    }

    /// What would become of the same traffic now if that is something else, and else the edits that would change it.
    pub(super) fn review(&self, entry: &Entry) -> (Option<Forecast>, Vec<Suggestion>) {
        let Some(policy) = self.policy else { return Default::default() };
        let traffic = entry.traffic(policy);
        let (now, reason) = (judge(policy, &traffic), entry.reason());
        let is_spoofed = now.reason.as_deref() == Some(Reason::Spoofed.name());
        if entry.eth_type == ether::ARP && !is_spoofed {
            return Default::default();
        }
        let is_stray = entry.protocol == ip::TCP && entry.state.is_none() && entry.tcp_flags & tcp::SYN == 0;
        let expired =
            entry.expired.iter().map(|it| Obstacle::Expired(&it.name, entry.last.0.saturating_sub(it.at.0) / SECOND));
        let is_cause = |obstacle: &Obstacle| {
            advise(policy, &traffic, Some(*obstacle)).first().is_some_and(|edit| edit.yaml.starts_with("dns_grace"))
        };
        let obstacle = match reason {
            Some(Reason::NoHandshake) => Some(Obstacle::NoHandshake),
            Some(Reason::OneWay) => Some(Obstacle::OneWay),
            Some(Reason::Discarded) => Some(Obstacle::Inspection),
            Some(_) if now.verdict != Outcome::Allow => {
                expired.into_iter().find(is_cause).or(is_stray.then_some(Obstacle::NoHandshake))
            }
            _ => None,
        };
        let was_ruled = matches!(reason, None | Some(Reason::Rule | Reason::NoRule | Reason::Spoofed));
        let has_changed =
            was_ruled && (now.verdict, &now.rule, &now.reason) != (entry.verdict, &entry.rule, &entry.reason);
        // The same policy can differ only for want of something that was not known, such as the port of a flood.
        let is_new = entry.revision != self.in_force;
        let is_mended = (now.verdict == Outcome::Allow) != (entry.verdict == Outcome::Allow) && was_ruled;
        let edits = if is_mended { Vec::new() } else { suggest(policy, &traffic, obstacle) };
        ((has_changed && is_new).then_some(now), edits)
    }

    pub(super) fn chain(&self, entry: &Entry) -> Option<Passage> {
        let policy = self.policy.filter(|_| entry.verdict.passes() && entry.eth_type != ether::ARP)?;
        let rule = policy.rules.iter().find(|rule| Some(&*rule.name) == entry.rule.as_deref())?;
        // A rule on trial is named in place of the one that allows.
        if rule.is_on_trial() { judge(policy, &entry.traffic(policy)).chain } else { passage(policy, rule) }
    }

    pub(super) fn forecast(&self, query: &Query, sightings: &[Option<Entry>; 2]) -> Option<Forecast> {
        let (policy, (protocol, port)) = (self.policy?, one_service(query)?);
        let mut assumes = Vec::new();
        let [client, server] =
            [(query.client, &sightings[0]), (query.server, &sightings[1])].map(|(address, sighting)| {
                let peer =
                    sighting.iter().flat_map(|entry| [&entry.client, &entry.server]).find(|peer| peer.ip == address);
                let mut found =
                    peer.map_or(Party { address, mac: 0, port: claimant(policy, address) }, |peer| party(policy, peer));
                if let Some((host, _)) = policy.host().filter(|_| self.machine.contains(&address)) {
                    found.port = host;
                }
                if found.port == PortId::UNKNOWN && self.identities.is_none() && policy.host().is_some() {
                    assumes.push(format!("{address} is not the machine's own"));
                }
                if found.port == PortId::UNKNOWN && policy.asks_about_ports() {
                    assumes.push(format!("{address} is behind a port that suits the rule"));
                }
                found
            });
        let names = self.identities.map(|known| known.names(query.client.into(), None, query.server.into(), self.now));
        let seen_vlan = sightings[0].as_ref().and_then(|entry| entry.vlan);
        let vlan = seen_vlan.or_else(|| policy.port(client.port)?.vlan).unwrap_or(0);
        let facts = Facts { names: names.unwrap_or_default(), ..Facts::default() };
        let traffic = Traffic {
            client,
            server,
            vlan,
            protocol,
            port,
            minute: weir_policy::Calendar::of(policy).minute(self.now),
            facts,
        };
        let decided = Traffic { facts: Facts { app: Some(App::Unknown), ..traffic.facts.clone() }, ..traffic.clone() };
        if policy.decide(&decided) != policy.decide(&traffic) {
            assumes.push("its application and server name turn out to suit the rule".into());
        }
        Some(Forecast { assumes, edits: suggest(policy, &traffic, None), ..judge(policy, &traffic) })
    }
}

impl Entry {
    /// As a policy would see it, at its latest time. Ports go by their names, so it may be another policy than then.
    pub fn traffic(&self, policy: &Policy) -> Traffic {
        let [client, server] = [&self.client, &self.server].map(|peer| party(policy, peer));
        let (vlan, protocol, port) = (self.vlan.unwrap_or(0), self.protocol, self.server.port.unwrap_or(0));
        Traffic {
            client,
            server,
            vlan,
            protocol,
            port,
            minute: weir_policy::Calendar::of(policy).minute(self.last.0),
            facts: self.facts(),
        }
    }
}

fn judge(policy: &Policy, traffic: &Traffic) -> Forecast {
    let decision = policy.decide(traffic);
    let (at, reason) = match (decision.audited, decision.ground) {
        (Some(at), _) | (_, Ground::Rule(at)) => (Some(at), Reason::Rule),
        (_, Ground::Default) => (None, Reason::NoRule),
        (_, Ground::Spoofed) => (None, Reason::Spoofed),
    };
    let verdict = match decision.action {
        Action::Allow if decision.audited.is_none() => Outcome::Allow,
        Action::Deny if !policy.audit => Outcome::Deny,
        Action::Reject if !policy.audit => Outcome::Reject,
        _ => Outcome::WouldDrop,
    };
    let rule = at.map(|at| &policy.rules[at]);
    Forecast {
        verdict,
        reason: (verdict != Outcome::Allow).then(|| reason.name().into()),
        rule: rule.map(|rule| rule.name.to_string()),
        file: policy.file.to_string(),
        line: rule.map(|rule| rule.place.line),
        chain: if let Ground::Rule(at) = decision.ground { passage(policy, &policy.rules[at]) } else { None },
        assumes: Vec::new(),
        edits: Vec::new(),
    }
}

fn passage(policy: &Policy, rule: &Rule) -> Option<Passage> {
    Some(Passage::new(&policy.catalog, policy.chain_of(rule)?, false))
}

fn suggest(policy: &Policy, traffic: &Traffic, obstacle: Option<Obstacle>) -> Vec<Suggestion> {
    let suggestion = |edit: weir_policy::Edit| {
        let kind = match edit.kind {
            EditKind::Insert => "insert",
            EditKind::Set => "set",
            EditKind::Add => "add",
            EditKind::Grant => "grant",
        };
        Suggestion { edit: kind.into(), line: edit.line, summary: edit.summary, yaml: edit.yaml }
    };
    advise(policy, traffic, obstacle).into_iter().map(suggestion).collect()
}

fn party(policy: &Policy, peer: &Peer) -> Party {
    let port = match (&peer.port_name, peer.switch_port) {
        (Some(name), _) => {
            policy.numbered_ports().find(|(_, port)| *port.name == **name).map_or(PortId::UNKNOWN, |(id, _)| id)
        }
        (None, Some(_)) => PortId::OTHER,
        (None, None) => claimant(policy, peer.ip),
    };
    Party { address: peer.ip, mac: peer.whereabouts().mac, port }
}

/// The port whose `net` has an address, if only one does. What none has may be beyond a gateway.
fn claimant(policy: &Policy, address: IpAddr) -> PortId {
    let mut claims = policy
        .numbered_ports()
        .filter(|(_, port)| port.net.as_ref().is_some_and(|net| net.contains(Axis::address(address))));
    match (claims.next(), claims.next()) {
        (None, _) => policy.port_beyond(address).unwrap_or(PortId::UNKNOWN),
        (Some((id, port)), None) if port.mac.is_none() => id,
        _ => PortId::UNKNOWN,
    }
}

fn one_service(query: &Query) -> Option<(u8, u16)> {
    let values = &query.service.as_ref()?.1;
    let first = values.first()?;
    let (protocol, port) = ((first >> 16) as u8, first as u16);
    match protocol {
        ip::ICMP | ip::ICMPV6 => Some((if query.client.is_ipv4() { ip::ICMP } else { ip::ICMPV6 }, 0)),
        ip::TCP | ip::UDP | ip::SCTP if values.contains(first + 1) => None,
        _ => Some((protocol, port)),
    }
}
