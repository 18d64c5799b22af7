//! A sum over a sliding window.

use super::{Gauge, Sample, Shape};

/// The slots in a window. The present one is not yet full, so a window is up to a sixteenth short, and never long.
pub const SLOTS: u64 = 16;

#[derive(Default)]
pub struct Ring {
    newest: u64,
    total: u64,
    amounts: [u64; SLOTS as usize],
}

impl Ring {
    pub fn newest(&self) -> u64 {
        self.newest
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    /// Moves a window of `length` slots on to end at `slot`. `expired` gets the slots that leave, with their amounts.
    #[inline]
    pub fn slide(&mut self, slot: u64, length: u64, mut expired: impl FnMut(u64, u64)) {
        let mut entering = self.newest;
        while entering < slot && self.total > 0 {
            entering += 1;
            let leaving = entering.wrapping_sub(length);
            let amount = std::mem::take(&mut self.amounts[(leaving % SLOTS) as usize]);
            self.total -= amount;
            if amount > 0 {
                expired(leaving, amount);
            }
        }
        self.newest = slot;
    }

    /// False if the slot has left the window.
    #[inline]
    pub fn put(&mut self, slot: u64, length: u64, amount: u64) -> bool {
        let inside = self.newest.wrapping_sub(slot) < length;
        if inside {
            self.amounts[(slot % SLOTS) as usize] += amount;
            self.total += amount;
        }
        inside
    }
}

impl Gauge for Ring {
    #[inline]
    fn advance(&mut self, slot: u64, _: &Shape) {
        self.slide(slot, SLOTS, |_, _| {});
    }

    #[inline]
    fn add(&mut self, slot: u64, sample: Sample, _: &Shape) {
        self.put(slot, SLOTS, sample.amount);
    }

    #[inline]
    fn level(&self) -> f64 {
        self.total as f64
    }

    fn weight(&self) -> u64 {
        self.total
    }

    fn room(&self, threshold: f64) -> u64 {
        (threshold as u64).saturating_sub(self.total)
    }
}
