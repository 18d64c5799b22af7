//! Who holds the slots, and who should lose one first.
//!
//! Counters arrive for every busy entry many times a second, and a victim is seldom needed. So counting only updates
//! the entry, and the orders by last use and by heat are repaired when they are read. Both keys only grow, so a stale
//! key is a lower bound, and only the front of an order ever needs repair.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::heat::{Heat, Rank};
use crate::{Decision, FlowId, IDLE};

pub struct Slots {
    capacity: usize,
    keep_idle: bool,
    entries: HashMap<FlowId, Entry>,
    /// Each entry is in one of these two, under its `filed_at`.
    active: BTreeSet<(u64, FlowId)>,
    idle: BTreeSet<(u64, FlowId)>,
    /// Each entry is in here, under its `filed_rank`.
    by_heat: BTreeSet<(Rank, FlowId)>,
    /// No active entry turns idle before this.
    next_idle: u64,
}

struct Entry {
    last_used: u64,
    heat: Heat,
    is_idle: bool,
    filed_at: u64,
    filed_rank: Rank,
}

impl Slots {
    pub fn new(capacity: usize, keep_idle: bool) -> Self {
        let (entries, active, idle, by_heat) = Default::default();
        Self { capacity, keep_idle, entries, active, idle, by_heat, next_idle: u64::MAX }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// How many slots are free or idle.
    pub fn available(&self) -> usize {
        self.capacity.saturating_sub(self.active.len())
    }

    /// A free slot, or else that of the entry which has been idle longest.
    #[inline]
    pub fn vacancy(&self) -> Decision {
        if self.entries.len() < self.capacity {
            return Decision::Install;
        }
        self.idle.first().map_or(Decision::Stay, |&(_, flow)| Decision::Replace(flow))
    }

    /// The coldest entry, if it is colder than `rank`.
    pub fn colder_than(&mut self, rank: Rank) -> Option<FlowId> {
        loop {
            let &(filed, flow) = self.by_heat.first().filter(|(filed, _)| *filed < rank)?;
            let entry = self.entries.get_mut(&flow)?;
            let actual = entry.heat.rank();
            if actual <= filed {
                return Some(flow);
            }
            entry.filed_rank = actual;
            self.by_heat.pop_first();
            self.by_heat.insert((actual, flow));
        }
    }

    #[inline]
    pub fn advance(&mut self, now: u64) {
        if self.keep_idle && now >= self.next_idle {
            self.find_idle(now);
        }
    }

    fn find_idle(&mut self, now: u64) {
        let is_idle = |last_used: u64| now.saturating_sub(last_used) >= IDLE;
        while let Some(&(_, flow)) = self.active.first().filter(|(filed_at, _)| is_idle(*filed_at)) {
            self.active.pop_first();
            let Some(entry) = self.entries.get_mut(&flow) else { continue };
            entry.filed_at = entry.last_used;
            entry.is_idle = is_idle(entry.last_used);
            if entry.is_idle { &mut self.idle } else { &mut self.active }.insert((entry.filed_at, flow));
        }
        self.next_idle = self.active.first().map_or(u64::MAX, |(filed_at, _)| filed_at.saturating_add(IDLE));
    }

    pub fn insert(&mut self, flow: FlowId, heat: Heat, now: u64) {
        self.remove(flow);
        let filed_rank = heat.rank();
        self.entries.insert(flow, Entry { last_used: now, heat, is_idle: false, filed_at: now, filed_rank });
        self.by_heat.insert((filed_rank, flow));
        self.activate(flow, now);
    }

    pub fn credit(&mut self, flow: FlowId, bytes: u64, now: u64) {
        let Some(entry) = self.entries.get_mut(&flow).filter(|_| bytes > 0) else { return };
        entry.heat.add(bytes, now);
        entry.last_used = entry.last_used.max(now);
        if entry.is_idle {
            self.idle.remove(&(entry.filed_at, flow));
            (entry.is_idle, entry.filed_at) = (false, now);
            self.activate(flow, now);
        }
    }

    pub fn remove(&mut self, flow: FlowId) -> Option<Heat> {
        let entry = self.entries.remove(&flow)?;
        if entry.is_idle { &mut self.idle } else { &mut self.active }.remove(&(entry.filed_at, flow));
        self.by_heat.remove(&(entry.filed_rank, flow));
        Some(entry.heat)
    }

    fn activate(&mut self, flow: FlowId, now: u64) {
        self.active.insert((now, flow));
        self.next_idle = self.next_idle.min(now.saturating_add(IDLE));
    }
}
