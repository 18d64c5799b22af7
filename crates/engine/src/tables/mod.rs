//! The tables of a running switch, changed one entry at a time.
#![allow(unused_variables, dead_code)]

mod lifetimes;

use std::sync::Arc;

use crate::groups::Groups;
use crate::meters::Meters;
use crate::{BuildError, Match, Pipeline, Rule};
use lifetimes::Lifetimes;
pub use lifetimes::{Removal, Removed};

/// A rule keeps its number for as long as it is there. It is the number in counters and traces.
pub struct Tables {
    lifetimes: Lifetimes,
}

impl Tables {
    /// Cheap: what changes need is made at the first of them. `now` is the age of rules that have none.
    pub fn new(pipeline: Arc<Pipeline>, now: u64) -> Self {
        Self { lifetimes: Lifetimes::default() }
    }

    pub fn get(&self, number: u32) -> Option<&Rule> {
        todo!()
    }

    /// The rule with this identity.
    pub fn find(&mut self, table: u8, priority: u16, matches: &Match) -> Option<u32> {
        todo!()
    }

    /// The rules of one table or of all, in no particular order.
    pub fn rules(&self, table: Option<u8>) -> impl Iterator<Item = (u32, &Rule)> {
        std::iter::empty()
    }

    pub fn count(&self, table: u8) -> usize {
        todo!()
    }

    /// Adds a rule, in place of the one with its identity. With `keeps_counters`, it takes that one's number.
    pub fn put(&mut self, rule: Rule, keeps_counters: bool, now: u64) -> Result<u32, BuildError> {
        todo!()
    }

    /// Its last counters can be read under its number between the next two [publications](Tables::publish).
    pub fn remove(&mut self, number: u32) -> Option<Arc<Rule>> {
        todo!()
    }

    pub fn groups(&self) -> &Groups {
        todo!()
    }

    pub fn groups_mut(&mut self) -> &mut Groups {
        todo!()
    }

    pub fn meters(&self) -> &Meters {
        todo!()
    }

    pub fn meters_mut(&mut self) -> &mut Meters {
        todo!()
    }

    /// If `changes` fails, everything is as it was before. It must not publish.
    pub fn atomically<T, E>(&mut self, changes: impl FnOnce(&mut Self) -> Result<T, E>) -> Result<T, E> {
        todo!()
    }

    /// A pipeline with all changes so far, if there were any since the last. Workers must install each, in order.
    pub fn publish(&mut self) -> Option<Arc<Pipeline>> {
        None
    }

    /// Whether [`Tables::tidy`] would make lookups faster.
    pub fn is_untidy(&self) -> bool {
        false
    }

    /// Does a bounded part of the work that changes have put off. For when none has come for a while. Publish after it.
    pub fn tidy(&mut self) {
        todo!()
    }
}
