//! All that a switch knows of its traffic, for trying another policy on it.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_engine::Flow;

use super::entry::Key;
use super::{Book, Entry, MAX_ENTRIES, Time};

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Recollection {
    /// When the history began.
    pub since: Time,
    /// In no order. They count open connections too.
    pub entries: Vec<Entry>,
    /// The open connections as they are now, with those that are alike as one entry. Each `last` is now.
    pub open: Vec<Entry>,
    /// The open connections for which that list had no room.
    pub open_left_out: u64,
}

/// Gathers open connections a page at a time, so that the history is never held for long.
#[derive(Default)]
pub struct Census {
    open: IndexMap<(Key, Vec<String>), Entry>,
    left_out: u64,
}

impl Census {
    pub fn add(&mut self, book: &Book, flows: &[Flow], now: u64) {
        for flow in flows.iter().filter(|flow| flow.committed || flow.judgement.is_some()) {
            let entry = Entry { last: Time(now), ..book.entry_for(flow) };
            let facts = flow.facts.iter().flat_map(|facts| facts.values());
            let key = (entry.key(), facts.map(|(subject, value)| format!("{}={value}", subject.name())).collect());
            if self.open.len() < MAX_ENTRIES || self.open.contains_key(&key) {
                self.open.entry(key).or_insert(entry).connections += 1;
            } else {
                self.left_out += 1;
            }
        }
    }

    pub fn with(self, book: &Book) -> Recollection {
        Recollection {
            since: book.heading.since,
            entries: book.entries().cloned().collect(),
            open: self.open.into_values().collect(),
            open_left_out: self.left_out,
        }
    }
}
