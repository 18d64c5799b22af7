//! The tables of service chains. The engine only marks a packet with its chain, which it then takes on its way out.
//!
//! A built-in function is a pair of ports without interfaces. What comes in by one has been judged already, or will be. It
//! is tracked in a zone of the function's own, since a NAT before it may have changed its tuple, and inspected, and sent
//! out of the other port. A capture and a fabric have no such ports, so there a chain's profiles run with those of the rule.

use std::collections::BTreeSet;

use weir_chain::{Body, Function};
use weir_engine::BUILT_IN_MARK;

use super::axes::Family;
use super::inspection::Inspection;
use super::layout::{Bits, CHAIN, MIDSTREAM, Sheet, Table, metadata};
use super::rules::MID_STREAM;
use super::{Job, translation};
use crate::{Axis, Place, Rule, Site};

impl Job<'_> {
    /// The position of a rule's chain. `expect` asks only for verdicts, and no edge of a fabric steers.
    pub(super) fn chain_of(&self, rule: &Rule) -> Option<usize> {
        rule.chain.filter(|_| self.has_chains())
    }

    fn has_chains(&self) -> bool {
        matches!(self.site, Site::Switch(_) | Site::Capture(_))
    }

    /// The positions of the profiles that the tables run where a rule matches.
    pub(super) fn profiles_of(&self, rule: &Rule) -> Vec<usize> {
        match self.site {
            Site::Capture(_) | Site::Fabric(_) => self.policy.profiles_of(rule).collect(),
            Site::Switch(_) | Site::Paper => rule.inspect.clone(),
        }
    }
}

/// What [`Table::Chain`] takes for a chain's position, or for no chain.
pub fn number(chain: Option<usize>) -> Bits {
    CHAIN.of(chain.map_or(0, |at| at as u64 + 1))
}

pub fn write(job: &Job, sheet: &mut Sheet) {
    let catalog = &job.policy.catalog;
    let used = catalog.chains.iter().enumerate().filter(|(_, chain)| chain.is_used && job.has_chains());
    let mut functions = BTreeSet::<usize>::new();
    for (at, chain) in used {
        for (direction, argument) in [("-rpl", ""), ("+rpl", ",reverse")] {
            let matches = format!("ct_state=+trk{direction},{}", metadata(number(Some(at))));
            sheet.at(Place::of_line(chain.line)).add(
                Table::Chain,
                0,
                matches,
                format!("set_chain({}{argument})", chain.id),
            );
        }
        functions.extend(&chain.functions);
    }
    if !functions.is_empty() && !job.audits() {
        // Its rule is about to refuse it. Another may pick it up as a reply, and that one chooses the chain.
        for (_, tcp) in Family::BOTH.map(Family::words) {
            let strict = format!("{tcp},{MID_STREAM},{}", metadata(MIDSTREAM.of(false)));
            sheet.at(Place::default()).add(Table::Chain, 1, strict, "drop");
        }
    }
    let mut zones = BTreeSet::from_iter(job.zones.iter().copied().chain([0]));
    for at in functions.into_iter().filter(|_| matches!(job.site, Site::Switch(_))) {
        let function = &catalog.functions[at];
        sheet.at(Place::of_line(function.line));
        for address in function.addresses.iter().flatten().map(Axis::to_address) {
            let (question, answer) = translation::answering(address);
            sheet.add(Table::Kind, 7, question, answer);
        }
        if let Body::BuiltIn { ports } = function.body {
            // The ports go by the name, so connections outlast a reload. A bridge may have that zone.
            let zone = (1..=ports[0] as u16).rev().find(|&zone| zones.insert(zone)).unwrap_or_default();
            write_built_in(job, (at, function), ports, zone, sheet);
        }
    }
}

fn write_built_in(job: &Job, (at, function): (usize, &Function), ports: [u32; 2], zone: u16, sheet: &mut Sheet) {
    let (policy, chains) = (job.policy, &job.policy.catalog.chains);
    let rules = || policy.rules.iter().filter(|rule| rule.chain.is_some_and(|own| chains[own].functions.contains(&at)));
    // The rules have said which connections need a handshake.
    let one_way = if rules().any(|rule| rule.one_way) { ",one_way" } else { "" };
    let midstream = rules().any(|rule| rule.midstream || rule.one_way);
    let profiles = Vec::from_iter(policy.profile_named(&function.name));
    let inspect = Inspection { profiles, only_alerts: job.audits(), midstream, only_streams: false }.actions(job);
    let mark = format!("exec(set_field:{BUILT_IN_MARK:#x}->ct_mark)");
    for (port, other, direction) in [(ports[0], ports[1], ""), (ports[1], ports[0], ",reverse")] {
        for (ip, _) in Family::BOTH.map(Family::words) {
            let track =
                format!("ct(zone={zone},commit{direction}{one_way},{mark},table={})", job.table(Table::BuiltIn));
            sheet.add(Table::Ingress, 1, format!("in_port={port},{ip}"), track);
        }
        sheet.add(Table::Ingress, 0, format!("in_port={port}"), format!("output:{other}"));
        sheet.add(Table::BuiltIn, 0, format!("in_port={port}"), format!("{inspect},output:{other}"));
    }
}
