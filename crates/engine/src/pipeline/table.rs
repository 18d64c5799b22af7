//! One flow table: how it is searched, and what it needs a packet to have.

use std::sync::Arc;

use weir_wire::{Field, FlowKey, Layer};

use super::conjunction::{Clauses, is_clause};
use super::index::{Index, Level};
use super::{Rank, Ranked, Rules};
use crate::Rule;

/// A table of up to this many rules is built again after any edit, in a few milliseconds.
const SMALL: usize = 4096;
/// A larger one waits until one in this many of its rules has changed.
const PATIENCE: usize = 16;

#[derive(Clone, Default)]
pub struct Table {
    /// All that a search needs, if nothing was edited and there is no conjunction.
    sole: Option<Arc<Level>>,
    parts: Arc<Parts>,
}

#[derive(Clone, Default)]
struct Parts {
    ordinary: Index,
    clauses: Index,
    /// The rules with labels, as if they had none.
    unlabelled: Index,
    /// The strongest rule of each concern.
    guards: Vec<(Concern, Rank)>,
    len: usize,
    /// Since it was last built.
    edits: usize,
}

/// A rule reads `layer` in packets of one kind: an Ethernet type, a protocol and a fragment state.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Concern {
    layer: Layer,
    /// A value and a mask on the first word of the key.
    kind: (u64, u64),
}

impl Concern {
    pub fn of(rule: &Rule) -> Option<Self> {
        let terms = rule.matches.terms();
        let layer = terms.iter().filter_map(|term| Layer::behind(term.word, term.mask)).max()?;
        let (known, kind) = (kind_bits(Layer::Transport), terms.first().filter(|term| term.word == 0));
        Some(Self { layer, kind: kind.map_or((0, 0), |term| (term.value & known, term.mask & known)) })
    }
}

/// What a search has found, and how.
pub struct Finding {
    pub rule: Option<u32>,
    /// No rule that is weaker than this could have made a difference by matching.
    bar: Rank,
    /// The id of the conjunction that led to it, and a rule for each clause.
    pub conjunction: Option<(u32, Vec<u32>)>,
}

/// Whether it is time to go through `len` rules for the sake of some edits.
pub fn is_worth_redoing(edits: usize, len: usize) -> bool {
    edits > 0 && (len <= SMALL || edits * PATIENCE >= len)
}

impl Table {
    /// `members` are in order of precedence.
    pub fn new(members: &[Ranked], rules: &Rules) -> Self {
        let rule = |member: &Ranked| &rules[member.number as usize];
        let index = |wanted: fn(&Rule) -> bool, ignores_labels| {
            Index::new(members.iter().copied().filter(|member| wanted(rule(member))).collect(), ignores_labels, rules)
        };
        let mut guards: Vec<_> = members.iter().filter_map(|one| Some((Concern::of(rule(one))?, one.rank))).collect();
        guards.sort_unstable();
        guards.dedup_by_key(|&mut (concern, _)| concern);
        guards.shrink_to_fit();
        let (ordinary, clauses) = (index(|rule| !is_clause(rule), false), index(is_clause, false));
        let unlabelled = index(|rule| rule.label.is_some(), true);
        let mut table = Self::default();
        table.edit(|parts| *parts = Parts { ordinary, clauses, unlabelled, guards, len: members.len(), edits: 0 });
        table
    }

    pub fn len(&self) -> usize {
        self.parts.len
    }

    pub fn has_conjunctions(&self) -> bool {
        !self.parts.clauses.is_empty()
    }

    /// The numbers of its rules.
    pub fn members(&self, rules: &Rules) -> Vec<u32> {
        let indexes = [&self.parts.ordinary, &self.parts.clauses];
        indexes.into_iter().flat_map(|index| index.members(rules)).map(|member| member.number).collect()
    }

    /// The rule must be among `rules` already, and be the newest.
    pub fn insert(&mut self, member: Ranked, rules: &Rules) {
        self.edit(|parts| {
            parts.indexes_of(&rules[member.number as usize]).for_each(|index| index.insert(member, rules));
            (parts.len, parts.edits) = (parts.len + 1, parts.edits + 1);
        });
    }

    pub fn remove(&mut self, member: Ranked, rule: &Rule) {
        self.edit(|parts| {
            parts.indexes_of(rule).for_each(|index| index.remove(member, &rule.matches));
            (parts.len, parts.edits) = (parts.len - 1, parts.edits + 1);
        });
    }

    pub fn set_guard(&mut self, concern: Concern, strongest: Option<Rank>) {
        let guards = &mut Arc::make_mut(&mut self.parts).guards;
        guards.retain(|&(known, _)| known != concern);
        guards.extend(strongest.map(|rank| (concern, rank)));
    }

    pub fn is_untidy(&self) -> bool {
        is_worth_redoing(self.parts.edits, self.parts.len)
    }

    pub fn tidy(&mut self, rules: &Rules) {
        self.edit(|Parts { ordinary, clauses, unlabelled, edits, .. }| {
            [ordinary, clauses, unlabelled].into_iter().for_each(|index| index.tidy(rules));
            *edits = 0;
        });
    }

    fn edit(&mut self, change: impl FnOnce(&mut Parts)) {
        change(Arc::make_mut(&mut self.parts));
        self.sole = self.parts.ordinary.sole_level().filter(|_| !self.has_conjunctions()).cloned();
    }

    /// The number of the strongest rule that matches.
    #[inline(always)]
    pub fn search(&self, key: &FlowKey, rules: &Rules) -> Option<u32> {
        match &self.sole {
            Some(level) => level.classifier.lookup(key.words()).map(|position| level.number(position)),
            None => self.search_parts(key, rules),
        }
    }

    #[inline(never)]
    fn search_parts(&self, key: &FlowKey, rules: &Rules) -> Option<u32> {
        if self.has_conjunctions() {
            return self.find(key, &[], rules).rule;
        }
        self.parts.ordinary.strongest(key.words(), rules).map(|found| found.number)
    }

    /// The same for many keys at once, which is faster in a large table. False if this table has no such way.
    #[inline(always)]
    pub fn search_many(&self, keys: &[impl AsRef<[u64]>], found: &mut [Option<u32>]) -> bool {
        let Some(level) = &self.sole else { return false };
        level.classifier.lookup_many(keys, found);
        found.iter_mut().flatten().for_each(|position| *position = level.number(*position));
        true
    }

    /// Searches with any of the labels, if there are some, in place of the key's.
    pub fn find(&self, key: &FlowKey, labels: &[u64], rules: &Rules) -> Finding {
        let Parts { ordinary, clauses, unlabelled, .. } = &*self.parts;
        let labels = if unlabelled.is_empty() { &[] } else { labels };
        let strongest = |key: &FlowKey| {
            let mut best: Option<Ranked> = None;
            with_each(labels, key, |key| best = best.into_iter().chain(ordinary.strongest(key, rules)).min());
            best
        };
        let found = strongest(key);
        let (bar, mut matched) = (found.map_or(Rank::MISS, |found| found.rank), Clauses::default());
        with_each(labels, key, |key| {
            clauses.visit(key, rules, |clause| {
                matched.add(clause, bar, rules);
                clause.rank > bar
            })
        });
        for (id, parts) in matched.satisfied() {
            let mut key = key.clone();
            key.set(Field::ConjId, id.into());
            if let Some(Ranked { rank, number }) = strongest(&key) {
                return Finding { rule: Some(number), bar: bar.max(rank), conjunction: Some((id, parts.collect())) };
            }
        }
        Finding { rule: found.map(|found| found.number), bar, conjunction: None }
    }

    /// Whether a packet without labels might have met another rule if it had some.
    pub fn needs_labels(&self, key: &FlowKey, finding: &Finding, rules: &Rules) -> bool {
        let could_win = |key: &FlowKey| {
            self.parts.unlabelled.strongest(key.words(), rules).is_some_and(|labelled| labelled.rank < finding.bar)
        };
        let ids = self.satisfied(key, finding.bar, rules);
        could_win(key)
            || ids.into_iter().any(|id| {
                let mut key = key.clone();
                key.set(Field::ConjId, id.into());
                could_win(&key)
            })
    }

    fn satisfied(&self, key: &FlowKey, bar: Rank, rules: &Rules) -> Vec<u32> {
        let mut matched = Clauses::default();
        self.parts.clauses.visit(key.words(), rules, |clause| {
            matched.add(clause, bar, rules);
            false
        });
        matched.satisfied().map(|(id, _)| id).collect()
    }

    /// Whether a packet that lacks a layer might have met another rule if it had that layer.
    pub fn needs(&self, lacking: Layer, key: &FlowKey, finding: &Finding) -> bool {
        let known = kind_bits(lacking);
        self.parts.guards.iter().any(|&(Concern { layer, kind: (value, mask) }, rank)| {
            layer >= lacking && rank <= finding.bar && (key.words()[0] ^ value) & mask & known == 0
        })
    }
}

impl Parts {
    fn indexes_of(&mut self, rule: &Rule) -> impl Iterator<Item = &mut Index> {
        let own = if is_clause(rule) { &mut self.clauses } else { &mut self.ordinary };
        [own].into_iter().chain(rule.label.is_some().then_some(&mut self.unlabelled))
    }
}

/// Calls `search` with the key under each label, or as it is if there are none.
fn with_each(labels: &[u64], key: &FlowKey, mut search: impl FnMut(&[u64])) {
    if labels.is_empty() {
        return search(key.words());
    }
    let mut key = key.clone();
    for &label in labels {
        key.set_label(label);
        search(key.words());
    }
}

/// The bits of a packet's kind that are known although it lacks a layer.
fn kind_bits(lacking: Layer) -> u64 {
    let fields: &[Field] = match lacking {
        Layer::Link => &[],
        Layer::Network | Layer::Protocol => &[Field::EthType],
        Layer::Transport | Layer::Payload => &[Field::EthType, Field::IpProto, Field::IpFrag],
    };
    fields.iter().flat_map(|field| field.spread(u128::MAX)).fold(0, |all, (_, bits)| all | bits)
}
