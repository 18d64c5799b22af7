//! Rules that come and go by themselves: timeouts, and what `learn` makes.

use std::sync::Arc;

use super::Tables;
use crate::learn::Amendment;
use crate::{NEVER, Rule, Traffic};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    IdleTimeout,
    HardTimeout,
    Deleted,
}

#[derive(Clone, Debug)]
pub struct Removed {
    pub number: u32,
    pub rule: Arc<Rule>,
    pub why: Removal,
}

/// The tables tell it of every rule that comes or goes, and of those with which they begin. A change that is taken
/// back is told as another change.
#[derive(Default)]
pub(super) struct Lifetimes {}

impl Lifetimes {
    pub fn added(&mut self, number: u32, rule: &Rule, now: u64) {}

    pub fn removed(&mut self, number: u32, rule: &Rule) {}
}

impl Tables {
    pub fn amend(&mut self, amendment: Amendment, now: u64) {}

    /// When [`Tables::expire`] has something to do, or [`NEVER`].
    pub fn next_expiry(&self) -> u64 {
        NEVER
    }

    /// Removes the rules whose time is up. `count` gives what published rules have matched on all workers.
    pub fn expire(&mut self, now: u64, count: impl FnOnce(&[u32]) -> Vec<Traffic>) -> Vec<Removed> {
        Vec::new()
    }
}
