//! A set of rules that can be searched, and changed one rule at a time.
//!
//! It is a few *levels* of decision trees, which never change, and a hash table with the rules that have come since
//! the last was built. A search asks all of them. A new rule is only hashed, however many there are, until the hashed
//! rules have too many different masks. They then become a level, together with the newest levels that are no larger
//! than they are. So a rule is built into trees a logarithmic number of times, and there are as few levels.
//!
//! A rule that leaves stays in its level's trees. Searches pass over it, because its number no longer has its rank.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashMap;
use weir_wire::LABEL_WORD;

use super::{Ranked, Rules};
use crate::Match;
use crate::classifier::{Classifier, Hashed};

const MAX_MASKS: usize = 24;
/// Of hashed rules with one match.
const MAX_TWINS: usize = 64;

pub struct Level {
    pub classifier: Classifier,
    /// By their positions in the classifier.
    members: Box<[Ranked]>,
    /// The number of the first, if the others follow it without a gap.
    first: Option<u32>,
    /// By position, the weaker rules with the same match, which are not in the trees.
    twins: HashMap<u32, Vec<Ranked>>,
    /// The highest serial number. Later levels have only higher ones.
    newest: u64,
    len: usize,
}

impl Level {
    #[inline(always)]
    pub fn number(&self, position: u32) -> u32 {
        match self.first {
            Some(first) => first + position,
            None => self.members[position as usize].number,
        }
    }

    fn all(&self) -> impl Iterator<Item = Ranked> {
        self.members.iter().chain(self.twins.values().flatten()).copied()
    }
}

#[derive(Clone, Default)]
pub struct Index {
    /// The rules are taken to ask for no label.
    ignores_labels: bool,
    /// The oldest first, each with the number of its rules that have not left.
    levels: Vec<(Arc<Level>, usize)>,
    hashed: Hashed<Ranked>,
}

impl Index {
    pub fn new(members: Vec<Ranked>, ignores_labels: bool, rules: &Rules) -> Self {
        let mut index = Self { ignores_labels, ..Self::default() };
        index.add_level(members, rules);
        index
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.levels.is_empty() && self.hashed.masks() == 0
    }

    /// The level whose answers need no second look, if that is all that there is.
    pub fn sole_level(&self) -> Option<&Arc<Level>> {
        match &self.levels[..] {
            [(level, left)] if *left == level.len && self.hashed.masks() == 0 => Some(level),
            _ => None,
        }
    }

    pub fn members(&self, rules: &Rules) -> Vec<Ranked> {
        let built = self.levels.iter().flat_map(|(level, _)| level.all());
        built.filter(|&member| rules.has(member)).chain(self.hashed.items()).collect()
    }

    /// Builds it again as one level.
    pub fn tidy(&mut self, rules: &Rules) {
        if self.sole_level().is_none() {
            *self = Self::new(self.members(rules), self.ignores_labels, rules);
        }
    }

    /// The rule must be among `rules` already, and be the newest.
    pub fn insert(&mut self, member: Ranked, rules: &Rules) {
        let twins = self.hashed.insert(self.seen(&rules[member.number as usize].matches).terms(), member);
        if twins > MAX_TWINS || self.hashed.masks() > MAX_MASKS {
            let mut members = std::mem::take(&mut self.hashed).items();
            while let Some((level, _)) = self.levels.pop_if(|(_, left)| *left <= members.len()) {
                members.extend(level.all().filter(|&member| rules.has(member)));
            }
            self.add_level(members, rules);
        }
    }

    pub fn remove(&mut self, member: Ranked, matches: &Match) {
        match self.levels.iter_mut().find(|(level, _)| level.newest >= member.rank.serial()) {
            Some((_, left)) => *left -= 1,
            None => self.hashed.remove(self.seen(matches).terms(), member),
        }
        self.levels.retain(|&(_, left)| left > 0);
    }

    pub fn strongest(&self, key: &[u64], rules: &Rules) -> Option<Ranked> {
        let mut best = None;
        self.visit(key, rules, |found| {
            best = Some(best.map_or(found, |best: Ranked| best.min(found)));
            true
        });
        best
    }

    /// Shows the rules that accept a key to `is_enough`, in no order. Once it has said yes, weaker ones may be left out.
    #[inline]
    pub fn visit(&self, key: &[u64], rules: &Rules, mut is_enough: impl FnMut(Ranked) -> bool) {
        for (level, left) in &self.levels {
            let mut offer = |member| (*left == level.len || rules.has(member)) && is_enough(member);
            level.classifier.visit(key, |position| {
                let settles = offer(level.members[position as usize]);
                if !settles && let Some(twins) = level.twins.get(&position) {
                    twins.iter().any(|&twin| offer(twin));
                }
                settles
            });
        }
        for member in self.hashed.candidates(key) {
            if self.seen(&rules[member.number as usize].matches).accepts(key) {
                is_enough(member);
            }
        }
    }

    fn seen<'a>(&self, matches: &'a Match) -> Cow<'a, Match> {
        if self.ignores_labels { Cow::Owned(matches.without(LABEL_WORD)) } else { Cow::Borrowed(matches) }
    }

    fn add_level(&mut self, mut members: Vec<Ranked>, rules: &Rules) {
        let Some(newest) = members.iter().map(|member| member.rank.serial()).max() else { return };
        members.sort_unstable();
        let len = members.len();
        let seen: Vec<_> = members.iter().map(|member| self.seen(&rules[member.number as usize].matches)).collect();
        let (mut matches, mut kept): (Vec<&Match>, Vec<Ranked>) = Default::default();
        let (mut positions, mut twins): (HashMap<&Match, u32>, HashMap<u32, Vec<Ranked>>) = Default::default();
        for (one, member) in seen.iter().zip(members) {
            // Without their labels, thousands of rules may be the same.
            let next = kept.len() as u32;
            let position = if self.ignores_labels { *positions.entry(one).or_insert(next) } else { next };
            if position == next {
                matches.push(one);
                kept.push(member);
            } else {
                twins.entry(position).or_default().push(member);
            }
        }
        let first = Some(kept[0].number).filter(|&first| kept.iter().zip(first..).all(|(one, at)| one.number == at));
        let level = Level { classifier: Classifier::build(&matches), members: kept.into(), first, twins, newest, len };
        self.levels.push((Arc::new(level), len));
    }
}
