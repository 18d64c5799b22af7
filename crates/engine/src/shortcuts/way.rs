//! The way that one packet has gone through the pipeline.

use std::hash::{Hash, Hasher};

use super::{Context, Op};
use crate::Pipeline;
use crate::journal::{Answer, Trail};

/// The lookups that a shortcut can stand for. A gateway whose policy uses every table takes about 40.
const MAX_RULES_MET: usize = 48;
/// The values that a way may take from fields, and the links that it may choose.
const MAX_TAKEN: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Way {
    pub(super) context: Context,
    /// What each lookup found, and each bucket that was run.
    answers: [Answer; MAX_RULES_MET],
    lookups: u8,
    /// What it has moved to ports and to fields that have an effect.
    values: [u128; MAX_TAKEN],
    taken: u8,
    /// The port and the VLAN of its `normal(table)`.
    pub crossed: Option<(u32, u16)>,
    /// The connection is committed, not only observed.
    pub(super) committed: bool,
}

/// Only what is filled in, since every connection that settles pays for it.
impl Hash for Way {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.context, self.answers(), self.values(), self.crossed, self.committed).hash(state);
    }
}

impl Way {
    pub fn new(context: Context, committed: bool) -> Self {
        let (answers, values) = ([Answer::default(); _], [0; _]);
        Self { context, answers, lookups: 0, values, taken: 0, crossed: None, committed }
    }

    /// Adds a value. None if there are too many.
    pub fn take(&mut self, value: u128) -> Option<()> {
        *self.values.get_mut(usize::from(self.taken))? = value;
        self.taken += 1;
        Some(())
    }

    /// Adds a lookup. None if there are too many.
    pub fn meet(&mut self, answer: Answer) -> Option<()> {
        *self.answers.get_mut(usize::from(self.lookups))? = answer;
        self.lookups += 1;
        Some(())
    }

    pub(super) fn values(&self) -> &[u128] {
        &self.values[..self.taken.into()]
    }

    pub(super) fn answers(&self) -> &[Answer] {
        &self.answers[..self.lookups.into()]
    }

    pub(super) fn trail(&self, pipeline: &Pipeline, ops: &[Op]) -> Trail {
        let answers = self.answers().iter().copied().filter(|answer| answer.bucket().is_none()).collect();
        let group = |op: &Op| if let Op::Grouped(entry, None) = op { Some(entry.clone()) } else { None };
        Trail { revision: pipeline.revision, answers, groups: ops.iter().filter_map(group).collect() }
    }
}
