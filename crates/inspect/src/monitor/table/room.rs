//! Keeps a table within its memory: by sweeping out quiet keys, and by evicting light ones.
//!
//! A full table evicts the lighter half of its keys at once. Every newcomer is let in, and has until the next eviction
//! to outweigh the median; a flood of forged addresses, each seen once, evicts little but itself. The keys are kept in
//! the order of their arrival, so the same packets evict the same keys whatever the hash.

use weir_engine::NEVER;

use super::{MAX_KEYS, Table};
use crate::monitor::Gauge;

pub(super) const MAX_BYTES: usize = 64 << 20;
/// Sweeps are about a second apart at least, and on a grid, so that many tables share one tick.
const SWEEP_GRID: u64 = 1 << 30;

impl<G: Gauge> Table<G> {
    /// Forgets the keys that have been quiet for a whole window, and gives their memory back.
    pub fn sweep(&mut self, now: u64) {
        if now >= self.next_sweep {
            self.advance(self.shape.slot_at(now));
            self.expire();
            self.gauges.shrink_to(self.gauges.len() * 2);
            self.allowance = self.bytes();
            self.lease.shrink_to(self.allowance);
            self.next_sweep = NEVER;
            if !self.gauges.is_empty() {
                self.plan_sweep();
            }
        }
    }

    pub(super) fn plan_sweep(&mut self) {
        let quiet = self.shape.end_of(self.slot).saturating_add(self.shape.span());
        self.next_sweep = quiet.checked_next_multiple_of(SWEEP_GRID).unwrap_or(NEVER);
    }

    fn expire(&mut self) {
        let (slot, shape) = (self.slot, self.shape);
        self.retain(|gauge| {
            gauge.advance(slot, &shape);
            gauge.weight() > 0
        });
    }

    fn retain(&mut self, mut keep: impl FnMut(&mut G) -> bool) {
        self.spilled = 0;
        self.gauges.retain(|_, gauge| keep(gauge).then(|| self.spilled += gauge.spilled()).is_some());
    }

    /// Allows the table to grow by a part of its size, so that the work of making room is spread over many packets.
    fn extend_allowance(&mut self) -> bool {
        self.allowance = self.bytes() + self.bytes() / 4;
        self.allowance <= MAX_BYTES && self.lease.covers(self.allowance)
    }

    #[cold]
    pub(super) fn make_room(&mut self) {
        if self.gauges.len() <= MAX_KEYS && self.extend_allowance() {
            return;
        }
        self.expire();
        if self.gauges.len() > MAX_KEYS * 3 / 4 {
            self.evict_lighter_half();
        }
        if !self.extend_allowance() {
            let enough = self.enough_items();
            self.retain(|gauge| {
                gauge.trim(enough);
                true
            });
        }
        // The last key stays whatever it takes: the highest threshold bounds it.
        while !self.extend_allowance() && self.gauges.len() > 1 {
            self.evict_lighter_half();
        }
        self.review_alarms();
    }

    fn evict_lighter_half(&mut self) {
        self.evictions += 1;
        // Equal weights draw lots. If the oldest went first, a slow scanner would never last until its second hit.
        let multiplier = self.evictions.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
        let rank = |at: u64, gauge: &G| (gauge.weight(), at.wrapping_mul(multiplier));
        let mut ranks: Vec<_> = self.gauges.values().zip(1..).map(|(gauge, at)| rank(at, gauge)).collect();
        let (_, &mut median, _) = ranks.select_nth_unstable(self.gauges.len() / 2);
        let mut at = 0;
        self.retain(|gauge| {
            at += 1;
            rank(at, gauge) >= median
        });
    }
}
