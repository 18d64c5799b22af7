//! What edits need to know of the rules, and packets do not.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::pipeline::{Concern, Entry, Rank, Survey};
use crate::{Match, Pipeline};

pub struct Ledger {
    numbers: HashMap<(u8, u16, Match), u32>,
    /// Cookies with their rules, once one has been asked for.
    pub cookies: Option<BTreeSet<(u64, u32)>>,
    /// Each table's guards are the first of these.
    concerns: BTreeSet<(u8, Concern, Rank)>,
    pub survey: Survey,
    /// The rules that have left or changed since the survey began.
    pub departures: usize,
    /// One of them had needs.
    pub has_needless: bool,
    /// Numbers that were free at the last publication. The last `taken` of them are not any more.
    vacant: Vec<u32>,
    taken: usize,
    /// Numbers that are free after the next.
    retired: Vec<u32>,
}

/// How the numbers stood.
#[derive(Clone, Copy)]
pub struct Mark(usize, usize);

impl Ledger {
    pub fn of(pipeline: &Pipeline) -> Self {
        let rules = pipeline.rules();
        let mut ledger = Self {
            numbers: HashMap::default(),
            cookies: None,
            concerns: BTreeSet::new(),
            survey: Survey::of(pipeline),
            departures: 0,
            has_needless: false,
            vacant: (0..rules.end()).filter(|&number| rules.get(number).is_none()).collect(),
            taken: 0,
            retired: Vec::new(),
        };
        ledger.numbers.reserve(rules.len());
        rules.entries().for_each(|(number, entry)| ledger.enter(number, entry));
        ledger
    }

    pub fn find(&self, table: u8, priority: u16, matches: &Match) -> Option<u32> {
        self.numbers.get(&(table, priority, matches.clone())).copied()
    }

    pub fn enter(&mut self, number: u32, Entry { rule, rank, .. }: &Entry) {
        self.numbers.insert((rule.table, rule.priority, rule.matches.clone()), number);
        self.cookies.iter_mut().for_each(|cookies| _ = cookies.insert((rule.cookie, number)));
        self.concerns.extend(Concern::of(rule).map(|concern| (rule.table, concern, *rank)));
    }

    pub fn strike(&mut self, Entry { rule, rank, .. }: &Entry) {
        let number = self.numbers.remove(&(rule.table, rule.priority, rule.matches.clone()));
        self.cookies.iter_mut().zip(number).for_each(|(cookies, number)| _ = cookies.remove(&(rule.cookie, number)));
        Concern::of(rule).inspect(|&concern| _ = self.concerns.remove(&(rule.table, concern, *rank)));
    }

    pub fn strongest(&self, table: u8, concern: Concern) -> Option<Rank> {
        let mut ranks = self.concerns.range((table, concern, Rank::new(u16::MAX, 0))..(table, concern, Rank::MISS));
        ranks.next().map(|&(_, _, rank)| rank)
    }

    pub fn vacant_number(&self) -> Option<u32> {
        self.vacant.iter().rev().nth(self.taken).copied()
    }

    pub fn take_number(&mut self) {
        self.taken = (self.taken + 1).min(self.vacant.len());
    }

    pub fn retire(&mut self, number: u32) {
        self.retired.push(number);
    }

    pub fn free_retired(&mut self) {
        self.vacant.truncate(self.vacant.len() - std::mem::take(&mut self.taken));
        self.vacant.append(&mut self.retired);
    }

    pub fn mark(&self) -> Mark {
        Mark(self.taken, self.retired.len())
    }

    pub fn rewind(&mut self, Mark(taken, retired): Mark) {
        self.taken = taken;
        self.retired.truncate(retired);
    }
}
