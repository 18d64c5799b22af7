//! What rules ask of facts.
//!
//! All the [`Condition`]s of one rule make a [`Label`], which has a 64-bit id. A flow table matches that id like any
//! other field, and the [`LabelIndex`] says which ids a connection has.

mod condition;
mod index;
mod set;
#[cfg(test)]
mod tests;

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

pub use condition::{BadCondition, Condition, Pattern, Subject};
pub use index::LabelIndex;
pub use set::{Membership, Set};

use crate::Facts;

/// Conditions that must all hold.
#[derive(Clone, Debug, PartialEq)]
pub struct Label {
    id: u64,
    conditions: Box<[Condition]>,
    memberships: Box<[Membership]>,
}

impl Label {
    /// None if there are no conditions. Their order makes no difference.
    pub fn new(conditions: Vec<Condition>) -> Option<Self> {
        Self::with_sets(conditions, Vec::new())
    }

    pub fn with_sets(mut conditions: Vec<Condition>, mut memberships: Vec<Membership>) -> Option<Self> {
        memberships.sort_by_key(Membership::words);
        memberships.dedup_by_key(|membership| membership.words());
        conditions.sort_by(|one, other| one.words().cmp(&other.words()));
        conditions.dedup();
        let mut hasher = DefaultHasher::new();
        conditions.iter().for_each(|condition| condition.words().hash(&mut hasher));
        memberships.iter().for_each(|membership| membership.words().hash(&mut hasher));
        let (conditions, memberships): (Box<[_]>, Box<[_]>) = (conditions.into(), memberships.into());
        (conditions.len() + memberships.len() > 0).then(|| Self { id: hasher.finish().max(1), conditions, memberships })
    }

    /// Never 0, and the same for the same conditions while the process runs.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// What it asks about.
    pub fn subjects(&self) -> impl Iterator<Item = Subject> {
        self.conditions.iter().map(|one| one.subject).chain(self.memberships.iter().map(|one| one.set.subject))
    }

    pub fn holds(&self, facts: &Facts) -> bool {
        self.conditions.iter().all(|condition| condition.holds(facts))
            && self.memberships.iter().all(|membership| membership.holds(facts))
    }
}

/// As in a rule.
impl fmt::Display for Label {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let conditions = self.conditions.iter().map(ToString::to_string);
        let all: Vec<String> = conditions.chain(self.memberships.iter().map(ToString::to_string)).collect();
        out.write_str(&all.join(","))
    }
}
