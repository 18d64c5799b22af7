//! What rules ask of facts.
//!
//! All the [`Condition`]s of one rule make a [`Label`], which has a 64-bit id. A flow table matches that id like any
//! other field, and the [`LabelIndex`] says which ids a connection has.

mod condition;
mod index;
#[cfg(test)]
mod tests;

use std::hash::{DefaultHasher, Hash, Hasher};

pub use condition::{BadCondition, Condition, Pattern, Subject};
pub use index::LabelIndex;

use crate::Facts;

/// Conditions that must all hold.
#[derive(Clone, Debug, PartialEq)]
pub struct Label {
    id: u64,
    conditions: Box<[Condition]>,
}

impl Label {
    /// None if there are no conditions. Their order makes no difference.
    pub fn new(mut conditions: Vec<Condition>) -> Option<Self> {
        conditions.sort_by(|one, other| one.words().cmp(&other.words()));
        conditions.dedup();
        let mut hasher = DefaultHasher::new();
        conditions.iter().for_each(|condition| condition.words().hash(&mut hasher));
        (!conditions.is_empty()).then(|| Self { id: hasher.finish().max(1), conditions: conditions.into() })
    }

    /// Never 0, and the same for the same conditions while the process runs.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn conditions(&self) -> &[Condition] {
        &self.conditions
    }

    pub fn holds(&self, facts: &Facts) -> bool {
        self.conditions.iter().all(|condition| condition.holds(facts))
    }
}
