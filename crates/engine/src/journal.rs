//! What edits have come lately, so that a worker can keep the shortcuts and routes which they have spared.
//!
//! Both stand for some lookups, their [`Trail`]. A lookup gives another answer only if the rule that it found has
//! changed, or if its table has a new rule that is stronger and can match a packet that the found one matches. An edit
//! goes through no trails. Each is checked when it is next wanted, against what has come since its last check.

use std::collections::VecDeque;
use std::sync::Arc;

use weir_wire::LABEL_WORD;

use crate::pipeline::{Rank, Ranked, Rules};
use crate::{Match, Pipeline, groups};

/// The new rules of one table that are told apart.
const REMEMBERED: usize = 32;

/// What a lookup has found, a rule's number or a miss in some table, or else the bucket that a group has chosen.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Answer(u32);

impl Answer {
    const FIRST_BUCKET: u32 = 1 << 31;
    const FIRST_MISS: u32 = !0xff;

    pub fn new(table: u8, rule: Option<u32>) -> Self {
        Self(rule.unwrap_or(Self::FIRST_MISS | u32::from(table)))
    }

    pub fn rule(self) -> Option<u32> {
        (self.0 < Self::FIRST_BUCKET).then_some(self.0)
    }

    pub fn of_group(bucket: u32) -> Self {
        Self(Self::FIRST_BUCKET + bucket)
    }

    pub fn bucket(self) -> Option<u32> {
        (Self::FIRST_BUCKET..Self::FIRST_MISS).contains(&self.0).then(|| self.0 - Self::FIRST_BUCKET)
    }
}

#[derive(Default)]
pub struct Trail {
    /// The last of which it is known to hold.
    pub revision: u64,
    /// Those of lookups.
    pub answers: Box<[Answer]>,
    pub groups: Box<[Arc<groups::Entry>]>,
}

impl Trail {
    /// Whether its rules are all there, and do what they did.
    pub fn is_intact(&self, rules: &Rules) -> bool {
        let mut met = self.answers.iter().filter_map(|answer| answer.rule());
        met.all(|rule| rules.entry(rule).is_some_and(|entry| entry.changed <= self.revision))
    }
}

#[derive(Default)]
pub struct Journal {
    /// The last revision that spared nothing.
    upheaval: u64,
    /// The last that changed a group.
    regrouping: u64,
    tables: Vec<Page>,
}

#[derive(Default)]
struct Page {
    /// Each with its revision, the oldest first.
    arrivals: VecDeque<(u64, Ranked)>,
    /// Of the arrivals before those, the last revision at which each priority or a higher one has come. The highest
    /// and oldest is first.
    forgotten: VecDeque<(u64, u16)>,
    /// The last revision that may have changed any answer.
    upheaval: u64,
}

impl Journal {
    pub fn note_upheaval(&mut self, revision: u64) {
        *self = Self { upheaval: revision, ..Self::default() };
    }

    pub fn note_upheaval_in(&mut self, table: u8, revision: u64) {
        self.page(table).upheaval = revision;
    }

    pub fn note_regrouping(&mut self, revision: u64) {
        self.regrouping = revision;
    }

    pub fn note_arrival(&mut self, table: u8, revision: u64, rule: Ranked) {
        let Page { arrivals, forgotten, .. } = self.page(table);
        arrivals.push_back((revision, rule));
        if arrivals.len() > REMEMBERED
            && let Some((revision, Ranked { rank, .. })) = arrivals.pop_front()
        {
            while forgotten.pop_back_if(|&mut (_, priority)| priority <= rank.priority()).is_some() {}
            forgotten.push_back((revision, rank.priority()));
            if forgotten.len() > REMEMBERED
                && let Some((_, highest)) = forgotten.pop_front()
            {
                forgotten[0].1 = highest;
            }
        }
    }

    /// Whether every packet that went this way would still go it.
    pub fn spares(&self, trail: &Trail, pipeline: &Pipeline) -> bool {
        let rules = pipeline.rules();
        // The choice of a bucket may depend on the groups that it leads to.
        let is_same = |old: &Arc<groups::Entry>| {
            pipeline.groups.entry(old.group.id).is_some_and(|new| Arc::ptr_eq(old, new))
                && old.group.leads_to().next().is_none()
        };
        let holds = |&answer: &Answer| self.answer_holds(answer, trail.revision, rules);
        self.upheaval <= trail.revision
            && (self.regrouping <= trail.revision || trail.groups.iter().all(is_same))
            && trail.is_intact(rules)
            && trail.answers.iter().all(holds)
    }

    fn answer_holds(&self, answer: Answer, since: u64, rules: &Rules) -> bool {
        let found = answer.rule().and_then(|rule| rules.entry(rule));
        let (table, rank) = found.map_or((answer.0 as u8, Rank::MISS), |found| (found.rule.table, found.rank));
        let Some(page) = self.tables.get(usize::from(table)) else { return true };
        let is_rival = |&(_, new): &(u64, Ranked)| {
            new.rank < rank
                && rules.has(new)
                && found.is_none_or(|found| overlap(&found.rule.matches, &rules[new.number as usize].matches))
        };
        let forgotten = page.forgotten.iter().find(|&&(revision, _)| revision > since);
        page.upheaval <= since
            && forgotten.is_none_or(|&(_, highest)| found.is_some() && highest <= rank.priority())
            && !page.arrivals.iter().rev().take_while(|&&(revision, _)| revision > since).any(is_rival)
    }

    fn page(&mut self, table: u8) -> &mut Page {
        self.tables.resize_with(self.tables.len().max(usize::from(table) + 1), Page::default);
        &mut self.tables[usize::from(table)]
    }
}

/// A connection may have any number of labels.
fn overlap(one: &Match, other: &Match) -> bool {
    one.terms().iter().filter(|term| term.word != LABEL_WORD).all(|ours| {
        let mut same_word = other.terms().iter().filter(|theirs| theirs.word == ours.word);
        same_word.all(|theirs| (ours.value ^ theirs.value) & ours.mask & theirs.mask == 0)
    })
}
