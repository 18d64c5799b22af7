//! What a worker has counted.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{Reason, Tally};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub packets: u64,
    pub bytes: u64,
}

impl std::ops::AddAssign for Traffic {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        self.packets += other.packets;
        self.bytes += other.bytes;
    }
}

impl std::ops::Sub for Traffic {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { packets: self.packets.saturating_sub(other.packets), bytes: self.bytes.saturating_sub(other.bytes) }
    }
}

/// A packet is counted once, by the worker that decides its fate, when it does. An offloaded segment counts as the
/// packets that it stands for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    pub forwarded: u64,
    /// The part of `forwarded` that another tier took care of.
    pub offloaded: u64,
    pub dropped: Tally,
    /// The part of `forwarded` that passed only under audit, by the name in its verdict and the name of the reason.
    pub would_drop: BTreeMap<(Option<Arc<str>>, &'static str), u64>,
    /// Packets that went on although a security action could not inspect them.
    pub uninspected: Tally,
    /// Every alert, whether it was written by itself or folded into another.
    pub alerts: u64,
    /// Frames passed to the worker that owns their connection.
    pub handed_over: u64,
    /// Connections ever tracked.
    pub connections: u64,
    /// Connections tracked now.
    pub open_connections: u64,
    /// Unanswered or closed connections that made room for new ones.
    pub evicted_connections: u64,
    /// Fragments that wait for the rest of their datagram.
    pub held_fragments: u64,
    /// Changes of the tables that packets could not ask for, because others had asked too often.
    pub unlearned: u64,
    pub cache_hits: u64,
    pub cache_misses: u64,
}

impl Stats {
    pub(crate) fn add_would_drop(&mut self, rule: Option<Arc<str>>, reason: Reason, packets: u64) {
        *self.would_drop.entry((rule, reason.name())).or_default() += packets;
    }

    pub fn merge(&mut self, other: &Stats) {
        self.forwarded += other.forwarded;
        self.offloaded += other.offloaded;
        self.dropped.merge(&other.dropped);
        other.would_drop.iter().for_each(|(key, packets)| *self.would_drop.entry(key.clone()).or_default() += packets);
        self.uninspected.merge(&other.uninspected);
        self.alerts += other.alerts;
        self.handed_over += other.handed_over;
        self.connections += other.connections;
        self.open_connections += other.open_connections;
        self.evicted_connections += other.evicted_connections;
        self.held_fragments += other.held_fragments;
        self.unlearned += other.unlearned;
        self.cache_hits += other.cache_hits;
        self.cache_misses += other.cache_misses;
    }
}
