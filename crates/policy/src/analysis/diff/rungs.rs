//! A policy as a list of rungs, and which rungs of two lists are twins.

use std::collections::{BTreeSet, VecDeque};
use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;

use super::Handling;
use crate::analysis::diagram::Set;
use crate::analysis::ladder::Ladder;
use crate::analysis::space::{Space, Stage};
use crate::analysis::work::Answer;
use crate::{Action, Ground, Policy};

/// What is left of a handling once the names of rules, profiles and chains are set aside.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Effect {
    pub verdict: &'static str,
    pub profiles: BTreeSet<(Arc<str>, bool)>,
    pub functions: Vec<Arc<str>>,
    pub handoff: Option<String>,
    pub leniency: [bool; 2],
}

pub struct Rung {
    pub handling: Handling,
    pub effect: Effect,
    pub trial: Option<usize>,
    pub twin: Option<usize>,
}

pub struct Side {
    pub rungs: Vec<Rung>,
    pub ladder: Ladder,
}

impl Side {
    /// A rule on trial decides nothing, so it has a rung before each later rule whose handling it changes.
    pub fn new(space: &mut Space, side: usize, spoofed: Set, rename: impl Fn(&Arc<str>) -> Arc<str>) -> Answer<Self> {
        let policy = space.policies[side];
        // A gateway that comes or goes is a setting, and no change to every rule.
        let compares_links = space.policies.iter().all(|policy| policy.wan.is_some());
        let (mut rungs, mut sets, mut trials) = (Vec::new(), Vec::new(), Vec::new());
        let mut add = |ground, trial, set| {
            let handling = Handling::new(policy, ground, trial);
            let profiles = handling.profiles.iter().map(|(name, only_alerts)| (rename(name), *only_alerts)).collect();
            let chain = handling.chain.map(|at| &policy.catalog.chains[at]);
            let functions = chain.into_iter().flat_map(|chain| policy.catalog.functions_of(chain));
            let effect = Effect {
                verdict: handling.decision.verdict(),
                profiles,
                functions: functions.map(|function| rename(&function.name)).collect(),
                handoff: handling.handoff.clone().filter(|_| compares_links),
                leniency: [handling.midstream, handling.one_way],
            };
            rungs.push(Rung { handling, effect, trial, twin: None });
            sets.push(set);
        };
        add(Ground::Spoofed, None, spoofed);
        let trials_inspect = policy.rules.iter().any(|rule| rule.is_on_trial() && !rule.inspect.is_empty());
        for (at, rule) in policy.rules.iter().map(Some).chain([None]).enumerate() {
            let set = rule.map_or(Ok(Set::ALL), |rule| space.rule(side, rule, Stage::Settled))?;
            if rule.is_some_and(|rule| rule.is_on_trial()) {
                trials.push((at, set));
                continue;
            }
            let ground = rule.map_or(Ground::Default, |_| Ground::Rule(at));
            let is_affected = trials_inspect || rule.is_some_and(|rule| rule.action == Action::Allow);
            for &(trial, tried) in trials.iter().filter(|_| is_affected) {
                let common = space.sets.and(set, tried)?;
                if common != Set::NONE {
                    space.sets.work.store(4 * size_of::<Rung>())?;
                    add(ground, Some(trial), common);
                }
            }
            add(ground, None, set);
        }
        Ok(Self { rungs, ladder: Ladder::new(space, sets)? })
    }
}

/// Pairs of rungs with one effect, in the order of both lists. They have the same set, or else the same names.
pub fn twins(sides: &[Side; 2], policies: [&Policy; 2]) -> Vec<(usize, usize)> {
    let mut partners = vec![None; sides[0].rungs.len()];
    pair_by(&mut partners, sides, |side, at| (sides[side].ladder.sets[at], &sides[side].rungs[at].effect));
    pair_by(&mut partners, sides, |side, at| {
        let (rung, name) = (&sides[side].rungs[at], |at: usize| &policies[side].rules[at].name);
        let ground = if let Ground::Rule(at) = rung.handling.decision.ground { Ok(name(at)) } else { Err(at == 0) };
        (ground, rung.trial.map(name), &rung.effect)
    });
    // The longest increasing subsequence. `ends` has the best last pair for each length.
    let (mut ends, mut before): (Vec<(usize, usize)>, _) = (Vec::new(), vec![None; partners.len()]);
    for (old, new) in partners.iter().enumerate().filter_map(|(old, new)| Some((old, (*new)?))) {
        let length = ends.partition_point(|end| end.1 < new);
        before[old] = ends[..length].last().copied();
        if length == ends.len() { ends.push((old, new)) } else { ends[length] = (old, new) }
    }
    std::iter::successors(ends.last().copied(), |&(old, _)| before[old]).collect()
}

/// Gives each old rung without a partner the first free new one with its key.
fn pair_by<K: Hash + Eq>(partners: &mut [Option<usize>], sides: &[Side; 2], key: impl Fn(usize, usize) -> K) {
    let taken: foldhash::HashSet<_> = partners.iter().flatten().copied().collect();
    let mut free: HashMap<K, VecDeque<usize>> = HashMap::default();
    for new in (0..sides[1].rungs.len()).filter(|new| !taken.contains(new)) {
        free.entry(key(1, new)).or_default().push_back(new);
    }
    for (old, partner) in partners.iter_mut().enumerate().filter(|(_, partner)| partner.is_none()) {
        *partner = free.get_mut(&key(0, old)).and_then(VecDeque::pop_front);
    }
}
