//! How many open connections each source has, over all workers.
//!
//! The counts are a sketch: each source adds to one counter in each of two rows, and has at most the smaller. That
//! takes no lock and no memory for each source, however many are forged. A source is refused wrongly only if it shares
//! both its counters with sources that are at their quota, and the keys are random. The rows are longer
//! the more such sources the table has room for. An address on another port is another source, so that nobody can use up
//! a host's quota from elsewhere.

use std::iter::repeat_with;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use crate::hash::Keys;
use crate::{Holder, SECOND};

const SHORTEST_ROW: usize = 1 << 15;
const LONGEST_ROW: usize = 1 << 22;
/// A table full of sources at their quota then costs one other source in a thousand its own.
const COUNTERS_PER_SOURCE: usize = 32;
const REPORT_SLOTS: usize = 1024;
const REPORT_INTERVAL: u64 = 60 * SECOND;

pub struct Quota {
    pub limit: usize,
    keys: Keys,
    counters: Box<[AtomicU32]>,
    /// When a refusal may next be reported, for sources by their hash, and last for the full table.
    quiet_until: Box<[AtomicU64]>,
}

impl Quota {
    pub fn new(limit: usize, connections: usize) -> Self {
        let row = (connections / limit.max(1) * COUNTERS_PER_SOURCE).next_power_of_two();
        let counters = repeat_with(AtomicU32::default).take(2 * row.clamp(SHORTEST_ROW, LONGEST_ROW)).collect();
        let quiet_until = repeat_with(AtomicU64::default).take(REPORT_SLOTS + 1).collect();
        Self { limit, keys: Keys::random(), counters, quiet_until }
    }

    /// Counts one more connection for `source`, unless it has used up its quota.
    #[inline]
    pub fn take(&self, source: Holder) -> bool {
        let counters = self.counters_of(source);
        let allowed = counters.iter().any(|counter| (counter.load(Relaxed) as usize) < self.limit);
        if allowed {
            counters.iter().for_each(|counter| _ = counter.fetch_add(1, Relaxed));
        }
        allowed
    }

    /// Counts a connection for another source, whatever that has.
    pub fn transfer(&self, from: Holder, to: Holder) {
        self.counters_of(to).iter().for_each(|counter| _ = counter.fetch_add(1, Relaxed));
        self.release(from);
    }

    #[inline]
    pub fn release(&self, source: Holder) {
        self.counters_of(source).iter().for_each(|counter| _ = counter.fetch_sub(1, Relaxed));
    }

    /// True once a minute for a source, or for the full table.
    pub fn should_report(&self, source: Option<Holder>, now: u64) -> bool {
        let slot = source.map_or(REPORT_SLOTS, |source| (source.hash_by(&self.keys) >> 48) as usize % REPORT_SLOTS);
        let next = |quiet_until: u64| (quiet_until <= now).then_some(now + REPORT_INTERVAL);
        self.quiet_until[slot].fetch_update(Relaxed, Relaxed, next).is_ok()
    }

    #[inline]
    fn counters_of(&self, source: Holder) -> [&AtomicU32; 2] {
        let (hash, row) = (source.hash_by(&self.keys), self.counters.len() / 2);
        [&self.counters[hash as usize & (row - 1)], &self.counters[row + ((hash >> 32) as usize & (row - 1))]]
    }
}
