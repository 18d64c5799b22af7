//! One entry of a flow table.

use std::fmt;
use std::sync::Arc;

use crate::{Action, Match};

/// Where a rule was written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub file: Arc<str>,
    pub line: u32,
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.file, self.line)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Rule {
    pub table: u8,
    pub priority: u16,
    pub cookie: u64,
    pub matches: Match,
    /// A packet that no action sends anywhere is dropped.
    pub actions: Vec<Action>,
    pub origin: Origin,
    /// The rule as it was written.
    pub text: Box<str>,
}

impl Rule {
    /// Two rules with one identity are the same entry: the later replaces the earlier.
    pub fn identity(&self) -> (u8, u16, &Match) {
        (self.table, self.priority, &self.matches)
    }
}
