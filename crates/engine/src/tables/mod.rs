//! The tables of a running switch, changed one entry at a time.
//!
//! Edits go into a *draft*, which is a clone of the last pipeline and shares with it all that they do not touch. To
//! publish is to clone the draft once more, and so is to prepare for taking changes back. Each pipeline lists what
//! differs from the one before, from which a worker tells what it may [keep](crate::journal).

mod ledger;
mod lifetimes;

use std::sync::Arc;

use ledger::Ledger;
use lifetimes::Lifetimes;
pub use lifetimes::{Removal, Removed};

use crate::groups::Groups;
use crate::meters::Meters;
use crate::pipeline::{self, Concern, Edits, Entry, Needs, Survey};
use crate::{BuildError, MAX_RULES, Match, Pipeline, Rule};

/// How many more rules than there are may have left before a survey is made without waiting for a quiet time.
const MAX_DEPARTURES: usize = 1 << 16;

/// A rule keeps its number for as long as it is there. It is the number in counters and traces.
pub struct Tables {
    draft: Pipeline,
    /// Since the last publication.
    edits: Edits,
    is_changed: bool,
    /// Made when it is first needed.
    ledger: Option<Ledger>,
    lifetimes: Lifetimes,
    /// The latest that it was told.
    now: u64,
}

impl Tables {
    /// Cheap: what changes need is made at the first of them. `now` is the age of rules that have none.
    pub fn new(pipeline: Arc<Pipeline>, now: u64) -> Self {
        let mut lifetimes = Lifetimes::default();
        pipeline.rules().numbered().for_each(|(number, rule)| lifetimes.added(number, rule, now));
        let mut draft = Arc::unwrap_or_clone(pipeline);
        Self { edits: draft.begin_revision(), draft, is_changed: false, ledger: None, lifetimes, now }
    }

    pub fn get(&self, number: u32) -> Option<&Rule> {
        self.draft.rules().get(number)
    }

    /// The rule with this identity.
    pub fn find(&mut self, table: u8, priority: u16, matches: &Match) -> Option<u32> {
        self.open().0.find(table, priority, matches)
    }

    /// The rules of one table or of all, in no particular order.
    pub fn rules(&self, table: Option<u8>) -> impl Iterator<Item = (u32, &Rule)> {
        let rules = self.draft.rules();
        let of_one = table.into_iter().flat_map(move |table| self.draft.table(table).members(rules));
        let of_all = table.is_none().then(|| rules.numbered()).into_iter().flatten();
        of_one.map(move |number| (number, &rules[number as usize])).chain(of_all)
    }

    /// The rules with this cookie.
    pub fn with_cookie(&mut self, cookie: u64) -> Vec<u32> {
        let (ledger, draft) = self.open();
        let index = || draft.rules().numbered().map(|(number, rule)| (rule.cookie, number)).collect();
        ledger.cookies.get_or_insert_with(index).range((cookie, 0)..=(cookie, u32::MAX)).map(|it| it.1).collect()
    }

    pub fn count(&self, table: u8) -> usize {
        self.draft.table(table).len()
    }

    /// Adds a rule, in place of the one with its identity. With `keeps_counters`, it takes that one's number.
    pub fn put(&mut self, rule: Rule, keeps_counters: bool, now: u64) -> Result<u32, BuildError> {
        self.now = now;
        let (ledger, draft) = self.open();
        let old = ledger.find(rule.table, rule.priority, &rule.matches);
        if old.is_none() && draft.rules().len() >= MAX_RULES {
            return Err(BuildError::too_many(&rule));
        }
        let number = old.filter(|_| keeps_counters).or(ledger.vacant_number()).unwrap_or(draft.rules().end());
        let replaced = self.draft.put(number, rule, old, &mut self.edits)?;
        if old != Some(number) {
            let ledger = self.open().0;
            ledger.take_number();
            old.into_iter().for_each(|old| ledger.retire(old));
        }
        old.zip(replaced).inspect(|(old, entry)| self.note_departure(*old, entry));
        self.note_arrival(number);
        Ok(number)
    }

    /// Its last counters can be read under its number between the next two [publications](Tables::publish).
    pub fn remove(&mut self, number: u32) -> Option<Arc<Rule>> {
        self.get(number)?;
        self.open().0.retire(number);
        let entry = self.draft.remove(number, &mut self.edits)?;
        self.note_departure(number, &entry);
        Some(entry.rule)
    }

    pub fn groups(&self) -> &Groups {
        &self.draft.groups
    }

    pub fn groups_mut(&mut self) -> &mut Groups {
        (self.is_changed, self.edits.groups) = (true, true);
        &mut self.draft.groups
    }

    pub fn meters(&self) -> &Meters {
        &self.draft.rate_meters
    }

    pub fn meters_mut(&mut self) -> &mut Meters {
        self.is_changed = true;
        &mut self.draft.rate_meters
    }

    /// Says how facts are learned from the next publication on.
    pub fn set_learning(&mut self, learning: Arc<weir_facts::Settings>) {
        (self.draft.learning, self.is_changed) = (learning, true);
    }

    /// If `changes` fails, everything is as it was before. It must not publish.
    pub fn atomically<T, E>(&mut self, changes: impl FnOnce(&mut Self) -> Result<T, E>) -> Result<T, E> {
        let mark = self.open().0.mark();
        let (before, edited, was_changed) = (self.draft.clone(), self.edits.rules.len(), self.is_changed);
        changes(self).inspect_err(|_| {
            let failed = std::mem::replace(&mut self.draft, before);
            let mut numbers = self.edits.rules.split_off(edited);
            numbers.sort_unstable();
            numbers.dedup();
            for &number in &numbers {
                failed.rules().entry(number).inspect(|entry| self.note_departure(number, entry));
            }
            numbers.into_iter().for_each(|number| self.note_arrival(number));
            self.open().0.rewind(mark);
            self.is_changed = was_changed;
        })
    }

    /// A pipeline with all changes so far, if there were any since the last. Workers must install each, in order.
    pub fn publish(&mut self) -> Option<Arc<Pipeline>> {
        self.is_changed.then_some(())?;
        let has_new_groups = self.edits.groups;
        let (ledger, draft) = self.open();
        if has_new_groups {
            ledger.survey.include_groups(draft);
            ledger.departures += 1;
        }
        if ledger.departures > draft.rules().len() + MAX_DEPARTURES {
            self.survey_again();
        }
        let (ledger, draft) = self.open();
        ledger.survey.apply_to(draft);
        ledger.free_retired();
        let mut pipeline = self.draft.clone();
        pipeline.edits = Some(std::mem::replace(&mut self.edits, self.draft.begin_revision()).sorted());
        self.is_changed = false;
        Some(Arc::new(pipeline))
    }

    /// Whether [`Tables::tidy`] would make lookups faster.
    pub fn is_untidy(&self) -> bool {
        self.draft.tables.iter().any(|table| table.is_untidy()) || self.has_old_survey()
    }

    /// Does a bounded part of the work that changes have put off. For when none has come for a while. Publish after it.
    pub fn tidy(&mut self) {
        self.is_changed |= self.is_untidy();
        if !self.draft.tidy_a_table() && self.has_old_survey() {
            self.survey_again();
        }
    }

    fn has_old_survey(&self) -> bool {
        let is_old =
            |it: &Ledger| it.has_needless || pipeline::is_worth_redoing(it.departures, self.draft.rules().len());
        self.ledger.as_ref().is_some_and(is_old)
    }

    fn survey_again(&mut self) {
        let (ledger, draft) = self.open();
        (ledger.survey, ledger.departures, ledger.has_needless) = (Survey::of(draft), 0, false);
    }

    fn open(&mut self) -> (&mut Ledger, &mut Pipeline) {
        (self.ledger.get_or_insert_with(|| Ledger::of(&self.draft)), &mut self.draft)
    }

    fn note_arrival(&mut self, number: u32) {
        let Some(entry) = self.draft.rules().entry(number).cloned() else { return };
        let ledger = self.open().0;
        ledger.enter(number, &entry);
        ledger.survey.include(&entry.rule);
        self.lifetimes.added(number, &entry.rule, self.now);
        self.note_change(&entry.rule);
    }

    fn note_departure(&mut self, number: u32, entry: &Entry) {
        let ledger = self.open().0;
        ledger.strike(entry);
        ledger.departures += 1;
        ledger.has_needless |= Needs::has_any(&entry.rule);
        self.lifetimes.removed(number, &entry.rule);
        self.note_change(&entry.rule);
    }

    fn note_change(&mut self, rule: &Rule) {
        self.is_changed = true;
        let (ledger, draft) = self.open();
        if let (Some(concern), Some(table)) = (Concern::of(rule), draft.tables.get_mut(usize::from(rule.table))) {
            table.set_guard(concern, ledger.strongest(rule.table, concern));
        }
    }
}
