//! What [`guard`](super::guard) does before the rules, in two tables of plain OpenFlow 1.3.
//!
//! That cannot match a hop limit. Hosts ignore the messages that have the wrong one.

use std::collections::BTreeSet;

use weir_facts::End;

use super::guard::{
    DHCP_SERVERS, ROUTERS, SOURCES, Served, Source, TARGET, TO_THE_SWITCH, every_type, exempt_kinds,
    impossible_sources, other_types, values,
};
use crate::reading::LINK_LOCAL;
use crate::{Axis, Policy, Port, PortId};

/// One flow. [`PortId::OTHER`] stands for other switches, which have checked what they pass on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Check {
    pub priority: u16,
    pub from: Option<PortId>,
    /// As in a flow file.
    pub matches: String,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    /// To the next table, or from the last to the rules.
    Next,
    /// It passes without a rule.
    Exempt,
    Drop,
}

#[derive(Default)]
struct Checks(BTreeSet<Check>);

/// The table that drops forged IP and ARP sources.
pub fn sources(policy: &Policy) -> BTreeSet<Check> {
    let mut checks = Checks::default();
    checks.add(0, None, "", Fate::Next);
    if !policy.audit {
        checks.add_claims(policy, &SOURCES, 0, Fate::Next);
        impossible_sources().for_each(|matches| checks.add(5, None, &matches, Fate::Drop));
    }
    checks.0
}

/// The table that says what needs a rule.
pub fn kinds(policy: &Policy) -> BTreeSet<Check> {
    let mut checks = Checks::default();
    checks.add(20, None, TO_THE_SWITCH, Fate::Drop);
    if !policy.audit {
        checks.add(15, Some(PortId::OTHER), TARGET.0, Fate::Exempt);
        checks.add_claims(policy, &[TARGET], 10, Fate::Exempt);
    }
    exempt_kinds().for_each(|matches| checks.add(5, None, &matches, Fate::Exempt));
    checks.add_servers(policy, &DHCP_SERVERS, |port| port.dhcp_server);
    checks.add_servers(policy, &ROUTERS, |port| port.router);
    ["ip", "ipv6"].iter().for_each(|matches| checks.add(3, None, matches, Fate::Next));
    let (is_most, listed) = other_types(if policy.audit { every_type() } else { policy.non_ip.clone() });
    let (if_listed, otherwise) = if is_most { (Fate::Drop, Fate::Exempt) } else { (Fate::Exempt, Fate::Drop) };
    listed.iter().for_each(|matches| checks.add(1, None, matches, if_listed));
    checks.add(0, None, "", otherwise);
    checks.0
}

impl Checks {
    fn add(&mut self, priority: u16, from: Option<PortId>, matches: &str, fate: Fate) {
        let words = matches.split(',').filter(|word| !word.is_empty() && !word.starts_with("nw_ttl="));
        self.0.insert(Check { priority, from, matches: Vec::from_iter(words).join(","), fate });
    }

    /// In the four priorities above `base`.
    fn add_claims(&mut self, policy: &Policy, sources: &[Source], base: u16, proper: Fate) {
        let claims = policy.claims(Axis::Address(End::Client));
        for &source in sources {
            for (id, own) in &claims {
                values(source, &LINK_LOCAL).for_each(|matches| self.add(base + 4, None, &matches, proper));
                values(source, own).for_each(|matches| self.add(base + 3, Some(*id), &matches, proper));
                self.add(base + 2, Some(*id), source.0, Fate::Drop);
                values(source, own).for_each(|matches| self.add(base + 1, None, &matches, Fate::Drop));
            }
        }
    }

    fn add_servers(&mut self, policy: &Policy, kinds: &[Served], is_marked: fn(&Port) -> bool) {
        let marked = policy.numbered_ports().filter(|(_, port)| is_marked(port) && !policy.audit);
        let marked = Vec::from_iter(marked.map(|(id, _)| id));
        for (kind, scope) in kinds {
            let proper = format!("{kind},{scope}");
            if marked.is_empty() {
                self.add(5, None, &proper, Fate::Exempt);
                continue;
            }
            marked.iter().chain([&PortId::OTHER]).for_each(|&id| self.add(5, Some(id), &proper, Fate::Exempt));
            self.add(4, None, kind, Fate::Drop);
        }
    }
}
