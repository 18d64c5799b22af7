//! Which traffic two policies treat differently.
//!
//! Each policy becomes a list of *rungs*: spoofed sources, then the rules, then the default. Rungs that treat traffic
//! alike are paired across the lists, in order. Take a connection that is treated differently, and the first rung of
//! either list that holds it: that rung has no twin, or its twin does not hold the connection. So only those parts of
//! rungs are searched, and a small edit costs little. A poor pairing costs time, and changes no result.

use std::collections::{BTreeSet, VecDeque};
use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;
use weir_wire::numbers::ip::TCP;

use super::diagram::{Op, Set};
use super::example;
use super::ladder::{Climb, Ladder, climb};
use super::settings::{self, Setting};
use super::space::{Space, Stage, variable};
use super::wan;
use super::wording::{Phrase, Wording};
use super::work::{Answer, MAX_STEPS, TooHard};
use crate::{Action, Axis, Decision, Ground, Policy, Traffic};

const MAX_CHANGES: usize = 1_000;
const MAX_EXCEPTIONS: usize = 20;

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
    let mut diff = diff_within(old, new, MAX_STEPS);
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

fn diff_within(old: &Policy, new: &Policy, budget: u64) -> Diff {
    let mut diff = Diff { settings: settings::compare(old, new), ..Diff::default() };
    let searched = Comparison::new([old, new], budget).and_then(|mut comparison| comparison.search(&mut diff));
    diff.is_incomplete |= searched.is_err();
    diff
}

/// What is left of a handling once the names of rules, profiles and chains are set aside.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Effect {
    verdict: &'static str,
    profiles: BTreeSet<(Arc<str>, bool)>,
    functions: Vec<Arc<str>>,
    handoff: Option<String>,
    leniency: [bool; 2],
}

struct Rung {
    handling: Handling,
    effect: Effect,
    trial: Option<usize>,
    twin: Option<usize>,
}

struct Side {
    rungs: Vec<Rung>,
    ladder: Ladder,
}

struct Comparison<'a> {
    space: Space<'a>,
    sides: [Side; 2],
    /// What is possible, and not spoofed in both.
    relevant: Set,
    likely: [Set; 2],
    tcp: Set,
}

impl Side {
    /// A rule on trial decides nothing, so it has a rung before each later rule whose handling it changes.
    fn new(space: &mut Space, side: usize, spoofed: Set, rename: impl Fn(&Arc<str>) -> Arc<str>) -> Answer<Self> {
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

impl<'a> Comparison<'a> {
    fn new(policies: [&'a Policy; 2], budget: u64) -> Answer<Self> {
        let mut space = Space::new(&policies, budget);
        let (possible, spoofed) = (space.possible()?, [space.spoofed(0)?, space.spoofed(1)?]);
        let either = [space.sets.fold(Op::Or, &spoofed[0])?, space.sets.fold(Op::Or, &spoofed[1])?];
        let always = space.sets.fold(Op::And, &either)?;
        let relevant = space.sets.minus(possible, always)?;
        // Way by way, so that a change to a `net` is not described by every `mac`.
        let mut only_in = |side: usize| {
            let ways = (0..2).map(|way| space.sets.minus(spoofed[side][way], spoofed[1 - side][way]));
            ways.collect::<Answer<Vec<_>>>().and_then(|ways| space.sets.fold(Op::Or, &ways))
        };
        let spoofed = [only_in(0)?, only_in(1)?];
        let renamed = settings::renamed_profiles(policies[0], policies[1]);
        let old = Side::new(&mut space, 0, spoofed[0], |name| renamed.get(name).unwrap_or(name).clone())?;
        let mut sides = [old, Side::new(&mut space, 1, spoofed[1], Arc::clone)?];
        for (old, new) in twins(&sides, policies) {
            (sides[0].rungs[old].twin, sides[1].rungs[new].twin) = (Some(new), Some(old));
        }
        let tcp = space.sets.test(variable(Axis::Service), &Axis::protocol(TCP).into())?;
        let likely = example::likely(&mut space)?;
        Ok(Self { space, sides, relevant, likely, tcp })
    }

    fn search(&mut self, diff: &mut Diff) -> Answer<()> {
        let (mark, mut seen) = (self.space.sets.mark(), foldhash::HashSet::default());
        for (of_verdict, side) in [(true, 0), (true, 1), (false, 0), (false, 1)] {
            for at in 0..self.sides[side].rungs.len() {
                self.space.begin_question(mark);
                let rivals = self.rivals(side, at, of_verdict).inspect_err(|_| diff.is_incomplete = true);
                for rival in rivals.unwrap_or_default() {
                    let pair = if side == 0 { [at, rival] } else { [rival, at] };
                    if !seen.insert(pair) {
                        continue;
                    }
                    self.space.begin_question(mark);
                    match self.change(pair) {
                        Ok(Some(_)) if diff.changes.len() == MAX_CHANGES => return Err(TooHard),
                        Ok(change) => diff.changes.extend(change),
                        Err(TooHard) if self.space.sets.work.is_spent() => return Err(TooHard),
                        Err(TooHard) => diff.is_incomplete = true,
                    }
                }
            }
        }
        Ok(())
    }

    /// What a rung holds, less what its twin takes before a rung of the other list can.
    fn alone(&mut self, side: usize, at: usize, before: usize) -> Answer<Set> {
        let twin = self.sides[side].rungs[at].twin.filter(|&twin| twin < before);
        let twin = twin.map_or(Set::NONE, |twin| self.sides[1 - side].ladder.sets[twin]);
        self.space.sets.minus(self.sides[side].ladder.sets[at], twin)
    }

    /// The rungs of the other list that may treat differently what this one holds and its twin does not.
    fn rivals(&mut self, side: usize, at: usize, of_verdict: bool) -> Answer<Vec<usize>> {
        let alone = self.alone(side, at, usize::MAX)?;
        let alone = self.space.sets.and(alone, self.relevant)?;
        if self.space.is_empty(alone)? {
            return Ok(Vec::new());
        }
        // Up to the last pair of twins, the other list has had its turn.
        let earlier = self.sides[side].rungs[..=at].iter().rev().find_map(|rung| rung.twin);
        self.space.sets.work.step(at / 16)?;
        let others = earlier.map_or(0, |twin| twin + 1)..self.sides[1 - side].rungs.len();
        let mut near = self.sides[1 - side].ladder.near(&mut self.space, alone, others)?;
        if let Some(last) = self.sides[1 - side].ladder.first_around(&mut self.space, alone, &near)? {
            near.retain(|&rival| rival <= last);
        }
        let own = &self.sides[side].rungs[at].effect;
        let differs = |other: &Effect| own != other && (own.verdict != other.verdict) == of_verdict;
        near.retain(|&rival| differs(&self.sides[1 - side].rungs[rival].effect));
        Ok(near)
    }

    /// What these two rungs decide, if anything.
    fn change(&mut self, pair: [usize; 2]) -> Answer<Option<Difference>> {
        let (old, new) = (self.alone(0, pair[0], pair[1])?, self.alone(1, pair[1], pair[0])?);
        let mut outline = self.space.sets.and(old, new)?;
        let [old, new] = [0, 1].map(|side| &self.sides[side].rungs[pair[side]].effect);
        if (old.verdict, &old.profiles, &old.functions, &old.handoff)
            == (new.verdict, &new.profiles, &new.functions, &new.handoff)
        {
            // Only TCP has a handshake to do without.
            outline = self.space.sets.and(outline, self.tcp)?;
        }
        let set = self.space.sets.and(outline, self.relevant)?;
        if self.space.is_empty(set)? {
            return Ok(None);
        }
        let (mut earlier, mut obstacles, mut seen) = (Vec::new(), Vec::new(), foldhash::HashSet::default());
        for side in [1, 0] {
            let Side { ladder, rungs } = &mut self.sides[side];
            for at in ladder.near(&mut self.space, set, 0..pair[side])? {
                // Another rule's trials are within that rule's own rung.
                let is_own = rungs[at].handling.decision.ground == rungs[pair[side]].handling.decision.ground;
                if (is_own || rungs[at].trial.is_none()) && seen.insert(ladder.sets[at]) {
                    earlier.push((side, at));
                    obstacles.push(ladder.sets[at]);
                }
            }
        }
        self.space.sets.work.step(4 * obstacles.len())?;
        let Climb::Past(point) = climb(&mut self.space, set, &obstacles)? else { return Ok(None) };
        let point = example::realistic(&mut self.space, set, &obstacles, &self.likely).ok().flatten().unwrap_or(point);

        let handlings = [0, 1].map(|side| self.sides[side].rungs[pair[side]].handling.clone());
        let example = [0, 1].map(|side| self.space.traffic(side, &point));
        if (0..2).any(|side| self.space.policies[side].decide(&example[side]) != handlings[side].decision) {
            debug_assert!(false, "the plain reading does not confirm {example:?}");
            return Err(TooHard);
        }
        self.space.sets.work.step(8 * (pair[0] + pair[1]))?;
        let mut change = Difference {
            handlings,
            parts: Vec::new(),
            exceptions: Vec::new(),
            is_abridged: false,
            example,
            axes: point.axes,
        };
        change.is_abridged |= self.describe(&mut change, pair, outline, &earlier).is_err();
        Ok(Some(change))
    }

    /// Takes earlier rungs out of the outline where that keeps it simple, and names the others.
    fn describe(
        &mut self,
        change: &mut Difference,
        pair: [usize; 2],
        outline: Set,
        earlier: &[(usize, usize)],
    ) -> Answer<()> {
        let mut wording = Wording::new(outline, self.relevant);
        let rules = |side: usize, at: usize| {
            let rung: &Rung = &self.sides[side].rungs[at];
            let ground = if let Ground::Rule(at) = rung.handling.decision.ground { Some(at) } else { None };
            rung.trial.into_iter().chain(ground).map(move |rule| (side, rule))
        };
        for (side, at) in pair.into_iter().enumerate() {
            let twin = self.sides[side].rungs[at].twin.into_iter().flat_map(|twin| rules(1 - side, twin));
            wording.draw_on(rules(side, at).chain(twin));
        }
        for &(side, at) in earlier {
            let set = self.sides[side].ladder.sets[at];
            if !wording.meets(&mut self.space, set)? {
                continue;
            }
            if wording.take_out(&mut self.space, set)? {
                wording.draw_on(rules(side, at));
            } else if change.exceptions.len() < MAX_EXCEPTIONS {
                let (version, rule) = ([Version::Old, Version::New][side], rules(side, at).next().map(|first| first.1));
                change.exceptions.push(Exception { version, rule });
            } else {
                change.is_abridged = true;
                break;
            }
        }
        let is_whole;
        (change.parts, is_whole) = wording.parts(&mut self.space)?;
        change.is_abridged |= !is_whole;
        Ok(())
    }
}

/// Pairs of rungs with one effect, in the order of both lists. They have the same set, or else the same names.
fn twins(sides: &[Side; 2], policies: [&Policy; 2]) -> Vec<(usize, usize)> {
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
