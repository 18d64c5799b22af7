//! The rules of a pipeline, by number.

use std::ops::Index;
use std::sync::Arc;

use super::{Chunks, Step};
use crate::Rule;

const SERIAL_BITS: u32 = 48;

/// A rule's precedence in its table: the lower, the stronger. No two rules of an epoch ever have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(u64);

impl Rank {
    /// Weaker than every rule.
    pub const MISS: Self = Self(u64::MAX);

    /// `serial` counts the rules in the order in which they came.
    pub fn new(priority: u16, serial: u64) -> Self {
        Self(u64::from(!priority) << SERIAL_BITS | serial)
    }

    pub fn priority(self) -> u16 {
        !(self.0 >> SERIAL_BITS) as u16
    }

    pub fn serial(self) -> u64 {
        self.0 & ((1 << SERIAL_BITS) - 1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ranked {
    pub rank: Rank,
    pub number: u32,
}

#[derive(Clone)]
pub struct Entry {
    pub rule: Arc<Rule>,
    pub program: Arc<[Step]>,
    pub rank: Rank,
    /// The revision at which its counters began.
    pub born: u64,
    /// The revision at which it got its program.
    pub changed: u64,
}

/// A rule's number stands for it in counters and traces. A pipeline that is built whole numbers its rules from 0, by
/// table and then by precedence. Edits leave gaps, and fill them again.
#[derive(Clone, Default)]
pub struct Rules {
    entries: Chunks<Entry>,
    len: usize,
    /// The programs by number, for as long as none has been replaced or removed. Packets get at these faster.
    first_programs: Arc<[Arc<[Step]>]>,
}

impl Rules {
    pub(super) fn new(entries: impl Iterator<Item = Entry>) -> Self {
        let mut rules = Self::default();
        entries.zip(0..).for_each(|(entry, number)| _ = rules.replace(number, Some(entry)));
        rules.first_programs = rules.entries.iter().map(|(_, entry)| entry.program.clone()).collect();
        rules
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn get(&self, number: u32) -> Option<&Rule> {
        self.entry(number).map(|entry| &*entry.rule)
    }

    /// In the order of their numbers.
    pub fn iter(&self) -> impl Iterator<Item = &Rule> {
        self.numbered().map(|(_, rule)| rule)
    }

    pub fn numbered(&self) -> impl Iterator<Item = (u32, &Rule)> {
        self.entries().map(|(number, entry)| (number, &*entry.rule))
    }

    /// By table, then by precedence.
    pub fn sorted(&self) -> Vec<(u32, &Rule)> {
        let mut entries: Vec<_> = self.entries().collect();
        entries.sort_by_key(|(_, entry)| (entry.rule.table, entry.rank));
        entries.into_iter().map(|(number, entry)| (number, &*entry.rule)).collect()
    }

    /// Copies from which the same tables can be built.
    pub fn to_vec(&self) -> Vec<Rule> {
        self.sorted().into_iter().map(|(_, rule)| rule.clone()).collect()
    }

    /// Above every number.
    pub(crate) fn end(&self) -> u32 {
        self.entries.end()
    }

    #[inline]
    pub(crate) fn entry(&self, number: u32) -> Option<&Entry> {
        self.entries.get(number)
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = (u32, &Entry)> {
        self.entries.iter()
    }

    /// Whether the number still stands for the rule that had this rank.
    #[inline]
    pub(crate) fn has(&self, Ranked { rank, number }: Ranked) -> bool {
        self.entry(number).is_some_and(|entry| entry.rank == rank)
    }

    #[inline(always)]
    pub(crate) fn program(&self, number: u32) -> &[Step] {
        match self.first_programs.get(number as usize) {
            Some(program) => program,
            None => self.entry(number).map_or(&[], |entry| &entry.program),
        }
    }

    pub(crate) fn replace(&mut self, number: u32, entry: Option<Entry>) -> Option<Entry> {
        if (number as usize) < self.first_programs.len() {
            self.first_programs = Arc::default();
        }
        self.len += usize::from(entry.is_some());
        let old = std::mem::replace(self.entries.slot(number), entry);
        self.len -= usize::from(old.is_some());
        old
    }
}

impl Index<usize> for Rules {
    type Output = Rule;

    fn index(&self, number: usize) -> &Rule {
        &self.entries[number].rule
    }
}
