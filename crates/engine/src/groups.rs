//! Groups: lists of actions that rules share, of which a packet takes all or one.
#![allow(unused_variables)]

use crate::{Action, Traffic};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    All,
    Select,
    Indirect,
    FastFailover,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub id: u32,
    pub kind: Kind,
    pub buckets: Vec<Bucket>,
    /// When it was added, as in [`Life`](crate::Life).
    pub since: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bucket {
    pub weight: u16,
    pub watch_port: Option<u32>,
    pub watch_group: Option<u32>,
    pub actions: Vec<Action>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GroupError {
    #[error("there are too many groups")]
    TooManyGroups,
    #[error("it has too many buckets")]
    TooManyBuckets,
    #[error("it would lead back to itself")]
    Loop,
    #[error("{0}")]
    BadBucket(&'static str),
}

/// What a group has counted on all workers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupCounters {
    pub all: Traffic,
    pub buckets: Vec<Traffic>,
}

/// Cheap to clone. Clones count together.
#[derive(Clone, Default)]
pub struct Groups {}

impl Groups {
    /// The groups must have passed [`Groups::put`].
    pub fn new(groups: Vec<Group>, previous: Option<&Groups>) -> Self {
        Self {}
    }

    /// Adds a group, or replaces the one with its id.
    pub fn put(&mut self, group: Group) -> Result<(), GroupError> {
        todo!()
    }

    pub fn remove(&mut self, id: u32) -> bool {
        todo!()
    }

    pub fn get(&self, id: u32) -> Option<&Group> {
        None
    }

    /// In the order of their ids.
    pub fn iter(&self) -> impl Iterator<Item = &Group> {
        std::iter::empty()
    }

    pub fn counters(&self, id: u32) -> Option<GroupCounters> {
        todo!()
    }
}
