//! Which traffic two policies treat differently.
//!
//! Each policy becomes a list of *rungs*: spoofed sources, then the rules, then the default. Rungs that treat traffic
//! alike are paired across the lists, in order. Take a connection that is treated differently, and the first rung of
//! either list that holds it: that rung has no twin, or its twin does not hold the connection. So only those parts of
//! rungs are searched, and a small edit costs little. A poor pairing costs time, and changes no result.

mod comparison;
mod rungs;

use std::collections::BTreeSet;
use std::sync::Arc;

use super::settings::{self, Setting};
use super::wan;
use super::wording::Phrase;
use super::work::MAX_STEPS;
use crate::{Action, Axis, Decision, Ground, Policy, Traffic};
use comparison::Comparison;

const MAX_CHANGES: usize = 1_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Version {
    Old,
    New,
}

#[derive(Debug, Default)]
pub struct Diff {
    /// What differs besides the treatment of connections.
    pub settings: Vec<Setting>,
    /// No connection is in two, and changes of verdict come first. Then follows what differs only under a grant.
    pub changes: Vec<Difference>,
    /// The bound on work was reached, or that on changes. There may be more.
    pub is_incomplete: bool,
}

/// The traffic that one rule of the old policy and one of the new decide, and treat differently.
#[derive(Debug)]
pub struct Difference {
    pub handlings: [Handling; 2],
    /// It is what fits every phrase of any one part, and none of the exceptions. Spoofed sources go unsaid.
    pub parts: Vec<Vec<Phrase>>,
    pub exceptions: Vec<Exception>,
    /// There are more parts or exceptions than these.
    pub is_abridged: bool,
    /// One connection, with each policy's ids for its ports. [`Policy::decide`] has confirmed it.
    pub example: [Traffic; 2],
    /// Those on which the example's value was chosen. On the others it has one that no rule is likely to name.
    pub axes: Vec<Axis>,
}

/// All that a rule matches, or else the sources that only this version takes for spoofed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exception {
    pub version: Version,
    pub rule: Option<usize>,
}

/// How one policy treats a connection.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Handling {
    pub decision: Decision,
    /// The profiles that see it, each with whether it only alerts.
    pub profiles: BTreeSet<(Arc<str>, bool)>,
    /// A position among the policy's chains.
    pub chain: Option<usize>,
    /// How it chooses a link, if it crosses a gateway.
    pub handoff: Option<String>,
    pub midstream: bool,
    pub one_way: bool,
}

impl Handling {
    /// `trial` is the first rule on trial that matches.
    fn new(policy: &Policy, ground: Ground, trial: Option<usize>) -> Self {
        let rule = if let Ground::Rule(at) = ground { policy.rules.get(at) } else { None };
        let action = rule.map_or(Action::Deny, |rule| rule.action);
        let allowing = rule.filter(|_| action == Action::Allow);
        let inspecting = trial.map(|at| &policy.rules[at]).into_iter().chain(rule);
        let profiles =
            inspecting.flat_map(|rule| rule.inspect.iter().map(|&at| (policy.profiles[at].name.clone(), rule.audit)));
        Self {
            decision: Decision { action, ground, audited: allowing.and(trial) },
            profiles: profiles.collect(),
            chain: allowing.and_then(|rule| rule.chain),
            handoff: allowing.and_then(|rule| wan::handoff(policy, rule)),
            midstream: allowing.is_some_and(|rule| rule.midstream || rule.one_way),
            one_way: allowing.is_some_and(|rule| rule.one_way),
        }
    }
}

impl Decision {
    /// As events have it.
    pub fn verdict(&self) -> &'static str {
        match self.action {
            Action::Allow if self.audited.is_some() => "would_drop",
            Action::Allow => "allow",
            Action::Deny => "deny",
            Action::Reject => "reject",
        }
    }
}

/// Verdicts are those of the files once they are enforced, whatever their `mode`.
pub fn diff(old: &Policy, new: &Policy) -> Diff {
    let mut diff = Diff { settings: settings::compare(old, new), ..diff_within(old, new, MAX_STEPS) };
    // What a grant opens shows only while it is the only one.
    let offered = BTreeSet::from_iter(old.offers().chain(new.offers()).map(|(rule, _)| &rule.name));
    for &name in &offered {
        let opened = [old, new].map(|policy| policy.opened(|rule| rule == name));
        let granted = diff_within(&opened[0], &opened[1], MAX_STEPS / offered.len() as u64);
        let is_its_own = |(handling, policy): (&Handling, &Policy)| match handling.decision.ground {
            Ground::Rule(at) => policy.rules[at].offer.is_some(),
            _ => false,
        };
        let changes = granted.changes.into_iter();
        diff.changes.extend(changes.filter(|change| change.handlings.iter().zip(&opened).any(is_its_own)));
        diff.is_incomplete |= granted.is_incomplete || diff.changes.len() > MAX_CHANGES;
        diff.changes.truncate(MAX_CHANGES);
    }
    diff
}

/// Without the settings.
fn diff_within(old: &Policy, new: &Policy, budget: u64) -> Diff {
    let mut diff = Diff::default();
    let searched = Comparison::new([old, new], budget).and_then(|mut comparison| comparison.search(&mut diff));
    diff.is_incomplete |= searched.is_err();
    diff
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_little_work_is_said() {
        let [old, new] = [80, 81].map(|port| {
            crate::parse("p.yaml", &format!("{{ version: 1, rules: [{{ service: tcp/{port}, action: allow }}] }}"))
                .unwrap()
        });
        let found = |budget| {
            let diff = diff_within(&old, &new, budget);
            (diff.changes.len(), diff.is_incomplete)
        };
        assert_eq!((found(0), found(MAX_STEPS)), ((0, true), (2, false)));
        assert!((0..100).map(|step| found(step * 500)).all(|(changes, is_incomplete)| changes == 2 || is_incomplete));
    }
}
