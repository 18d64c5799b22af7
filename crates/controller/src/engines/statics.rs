//! What a switch can tell from a packet's headers alone.
//!
//! # Design
//!
//! Without state, a packet may be a client's or a reply. So it is looked up twice, once for each reading, and each table
//! leaves a *class*: what is certain of every connection that looks so. The two tables are as long as the rules, and
//! not their product. What follows from a pair of classes is in [`super::dispatch`].
//!
//! Knowing less is always safe, since a packet of no class goes to the engine. That is the class of a region that is
//! unsure, and of all rules past the budget.

use weir_facts::End;
use weir_policy::{Action, Axis, Policy, Ranges, Rule};
use weir_wire::numbers::ip::{TCP, UDP};

use super::layout::{AS_REPLY, AS_REQUEST, REPLY_CLASS, REQUEST_CLASS, SPLIT, Sheet, goto};
use super::regions::{Certainty, Region, regions_of};

/// In each of the two tables.
pub const MAX_STATIC_FLOWS: usize = 1_024;
/// The rules that decide nothing at first, and are remembered for those behind them.
const MAX_SKIPPED: usize = 256;

pub mod class {
    /// No rule allows it, whatever its facts and the time.
    pub const CLOSED: u8 = 1;
    /// Nothing answers its denial, and no profile or audit needs to see it.
    pub const SILENT: u8 = 2;
    /// UDP is allowed between its ends on every port, and nothing needs to see it.
    pub const OPEN_UDP: u8 = 4;
    /// The same of TCP, which needs no handshake.
    pub const OPEN_TCP: u8 = 8;
    /// It is allowed, at least until its data has been seen.
    pub const ALLOWED: u8 = 16;
    /// And that with no handshake.
    pub const MIDSTREAM: u8 = 32;
}

/// The rules as regions, the first that holds a packet being the one that counts.
#[derive(Default)]
pub struct Statics(Vec<(Region, u8)>);

impl Statics {
    pub fn of(policy: &Policy, budget: usize) -> Self {
        let (mut all, mut skipped, mut flows) = (Vec::new(), Vec::<(Region, u8)>::new(), 0);
        let mut inspectors = policy.profiles.iter().flat_map(|profile| &profile.inspectors);
        let quarantines = inspectors.any(|one| one.says("policy", "quarantine"));
        let default = Rule::default();
        for rule in policy.rules.iter().chain([&default]) {
            for region in regions_of(rule) {
                let own = class_of(policy, rule, &region, quarantines);
                let is_denial_in_doubt = rule.action != Action::Allow && region.certainty == Certainty::Provisional;
                if rule.is_on_trial() || is_denial_in_doubt {
                    if skipped.len() == MAX_SKIPPED {
                        return Self(all);
                    }
                    // Its packets go on to later rules, which may claim only what stays true if it matches after all.
                    let kept = if rule.is_on_trial() { class::CLOSED } else { own };
                    skipped.push((region, kept | class::ALLOWED | class::MIDSTREAM));
                    continue;
                }
                flows += region.matches(End::Client).len().max(1);
                if flows > budget {
                    return Self(all);
                }
                let certain = match region.certainty {
                    Certainty::Sure => own,
                    Certainty::Provisional => own & (class::ALLOWED | class::MIDSTREAM),
                    Certainty::Unsure => 0,
                };
                let before = skipped.iter().filter(|(other, _)| other.meets(&region));
                let class = before.fold(certain, |class, (_, kept)| class & kept);
                all.push((region, class));
            }
        }
        Self(all)
    }

    pub fn write(&self, sheet: &mut Sheet) {
        let readings =
            [(End::Client, AS_REQUEST, REQUEST_CLASS, AS_REPLY), (End::Server, AS_REPLY, REPLY_CLASS, SPLIT)];
        for (sender, table, slot, next) in readings {
            for ((region, class), priority) in self.0.iter().rev().zip(1..) {
                let actions = slot.of(*class).write_and_go(next);
                region.matches(sender).iter().for_each(|matches| sheet.add(table, priority, matches, &actions));
            }
            sheet.add(table, 0, "", &goto(next));
        }
    }

    /// At least the addresses that may send what passes with no engine.
    pub fn open_senders(&self) -> Ranges {
        let open = Vec::from_iter(self.0.iter().filter(|(_, class)| class & (class::OPEN_UDP | class::OPEN_TCP) != 0));
        let is_paired = |(region, class): &&&(Region, u8)| {
            let (back, protocols) = (region.reversed(), class & (class::OPEN_UDP | class::OPEN_TCP));
            open.iter().any(|(other, class)| class & protocols != 0 && other.meets(&back))
        };
        let senders = open.iter().filter(is_paired).map(|(region, _)| region.values(Axis::Address(End::Client)));
        senders.fold(Ranges::default(), |all, own| all.union(&own))
    }

    /// The class that the tables give a connection.
    pub fn class_of(&self, traffic: &weir_policy::Traffic) -> u8 {
        self.0.iter().find(|(region, _)| region.holds(traffic)).map_or(0, |(_, class)| *class)
    }
}

/// What is true of the connections that a rule decides.
fn class_of(policy: &Policy, rule: &Rule, region: &Region, quarantines: bool) -> u8 {
    let is_unseen = rule.inspect.is_empty() && !policy.has_built_in(rule);
    if rule.action != Action::Allow {
        let is_silent = is_unseen && rule.action == Action::Deny && !policy.audit;
        return class::CLOSED | if is_silent { class::SILENT } else { 0 };
    }
    let needs_no_handshake = rule.midstream || rule.one_way;
    // An engine learns names from the resolvers' answers, and must be able to cut a host off.
    let resolves = policy.resolvers.iter().any(|&resolver| {
        [End::Client, End::Server]
            .iter()
            .any(|&end| region.values(Axis::Address(end)).contains(Axis::address(resolver)))
    });
    let is_open =
        |protocol| is_unseen && rule.queue.is_none() && !quarantines && !resolves && region.has_every_port_of(protocol);
    let flags = [
        (class::ALLOWED, true),
        (class::MIDSTREAM, needs_no_handshake),
        (class::OPEN_UDP, is_open(UDP)),
        (class::OPEN_TCP, is_open(TCP) && needs_no_handshake),
    ];
    flags.into_iter().filter(|(_, holds)| *holds).map(|(flag, _)| flag).sum()
}
