//! Copies for the functions of a rule's chain, which only observe and hang on a switch's ports.
//!
//! A switch with engines does not know which rule has allowed a packet, and so goes by its headers. Where those leave a
//! doubt, the function gets the copy. All that passes comes this way, bypassed connections too.

use std::collections::BTreeSet;

use weir_facts::End;
use weir_policy::{Policy, Rule};

use super::layout::{COPIES, PASSED, PASSED_REPLY, REPLY_WATCHERS, REQUEST_WATCHERS, Sheet};
use super::regions::{Certainty, Region, regions_of};
use super::statics::MAX_STATIC_FLOWS;
use crate::tables::DELIVER;
use crate::{Dpid, Fabric};

/// Each pair of sets takes a flow. Past this many, a packet that any function wants goes to all.
const MAX_SETS: usize = 16;

/// A bit for each of a switch's [`Watcher`]s.
type Set = u16;

/// A function's instance at a switch.
#[derive(Clone, Debug, PartialEq)]
pub struct Watcher {
    /// A position in the catalog.
    pub function: usize,
    /// For clients' packets and for replies, if the switch has them.
    pub ports: [Option<u32>; 2],
}

pub fn watchers(fabric: &Fabric, switch: Dpid) -> Vec<Watcher> {
    let ports = fabric.ports_of(switch);
    let number = |name: &String| ports.clone().find(|(_, port)| port.name == *name).map(|(&number, _)| number);
    let here = fabric.policy.mirrors_at(switch);
    here.map(|(function, instance)| Watcher { function, ports: instance.interfaces.each_ref().map(number) }).collect()
}

/// The ports of a switch that get copies of a rule's packets, for whoever knows the rule.
pub fn copies(fabric: &Fabric, switch: Dpid, rule: &Rule, is_reply: bool) -> Vec<u32> {
    let Some(chain) = fabric.policy.chain_of(rule) else { return Vec::new() };
    let own = watchers(fabric, switch).into_iter().filter(|watcher| chain.functions.contains(&watcher.function));
    own.filter_map(|watcher| watcher.ports[usize::from(is_reply)]).collect()
}

pub fn write(policy: &Policy, watchers: &[Watcher], sheet: &mut Sheet) {
    let mut wishes = wishes(policy, watchers);
    let mut sets = BTreeSet::from_iter(wishes.iter().map(|(_, set)| *set).chain([0]));
    if sets.len() > MAX_SETS {
        let all = sets.iter().fold(0, |all, set| all | set);
        wishes.iter_mut().filter(|(_, set)| *set != 0).for_each(|(_, set)| *set = all);
        sets = BTreeSet::from([0, all]);
    }
    if wishes.is_empty() {
        return sheet.add(PASSED, 0, "", &super::layout::goto(DELIVER));
    }
    for (sender, table, slot) in [(End::Client, PASSED, REQUEST_WATCHERS), (End::Server, PASSED_REPLY, REPLY_WATCHERS)]
    {
        for ((region, set), priority) in wishes.iter().rev().zip(1..) {
            let actions = slot.of(*set).write_and_go(table + 1);
            region.matches(sender).iter().for_each(|matches| sheet.add(table, priority, matches, &actions));
        }
        sheet.add(table, 0, "", &slot.of(0u8).write_and_go(table + 1));
    }
    for (&request, &reply) in sets.iter().flat_map(|request| sets.iter().map(move |reply| (request, reply))) {
        let port = |(at, watcher): (usize, &Watcher)| match (request >> at & 1, reply >> at & 1) {
            (1, _) => watcher.ports[0],
            (_, 1) => watcher.ports[1],
            _ => None,
        };
        let outputs = String::from_iter(watchers.iter().enumerate().filter_map(port).map(|to| format!("output:{to},")));
        let matches = REQUEST_WATCHERS.of(request).and(REPLY_WATCHERS.of(reply)).test();
        sheet.add(COPIES, 0, &matches, &format!("{outputs}goto_table:{DELIVER}"));
    }
}

/// Regions with the functions that may want them. The first that holds a packet counts.
fn wishes(policy: &Policy, watchers: &[Watcher]) -> Vec<(Region, Set)> {
    let set_of = |rule: &Rule| -> Set {
        let is_wanted =
            |watcher: &Watcher| policy.chain_of(rule).is_some_and(|it| it.functions.contains(&watcher.function));
        watchers.iter().zip(0..Set::BITS).filter(|(watcher, _)| is_wanted(watcher)).map(|(_, at)| 1 << at).sum()
    };
    // From the last rule to the first, since what a rule may not match goes on to those behind it.
    let (mut all, mut flows) = (Vec::<(Region, Set)>::new(), 0);
    for rule in policy.rules.iter().rev().filter(|rule| !rule.is_on_trial()) {
        let own = set_of(rule);
        if own == 0 && (all.is_empty() || flows >= MAX_STATIC_FLOWS / 2) {
            continue;
        }
        for region in regions_of(rule) {
            let behind = all.iter().filter(|(other, _)| other.meets(&region)).fold(0, |all, (_, set)| all | set);
            let is_sure = region.certainty == Certainty::Sure;
            let size = region.matches(End::Client).len().max(1);
            // One that wants no copies only spares some, and may have half of the budget.
            if own == 0 && (behind == 0 || !is_sure || flows + size > MAX_STATIC_FLOWS / 2) {
                continue;
            }
            flows += size;
            if flows > MAX_STATIC_FLOWS {
                let every = policy.rules.iter().fold(0, |all, rule| all | set_of(rule));
                return vec![(Region::everything(Certainty::Unsure), every)];
            }
            all.push((region, if is_sure { own } else { own | behind }));
        }
    }
    all.reverse();
    all
}
