//! What is kept for one address.

use weir_engine::Traffic;
use weir_engine::security::By;

use super::SLOTS;

/// How a view measures. Members that agree on this share their data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    pub by: By,
    /// The length of a slot, in nanoseconds. The window is the present slot and the fifteen before it.
    pub slot: u64,
    /// The slots before the window that it is compared with.
    pub baseline: u64,
    /// It counts packets, and not bytes.
    pub packets: bool,
}

impl Shape {
    #[inline(always)]
    pub(super) fn amount(&self, weight: Traffic) -> u64 {
        if self.packets { weight.packets } else { weight.bytes }
    }

    /// Slots are the same on all workers. Their numbers start a whole window up, so that one can always be subtracted.
    pub(super) fn slot_at(&self, time: u64) -> u64 {
        time / self.slot + SLOTS
    }

    pub(super) fn end_of(&self, slot: u64) -> u64 {
        (slot - SLOTS + 1).saturating_mul(self.slot)
    }

    /// How long a sample matters.
    pub(super) fn span(&self) -> u64 {
        (SLOTS + self.baseline) * self.slot
    }
}

/// An amount for gauges that add up, or an item for those that tell items apart.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub item: u64,
    pub amount: u64,
}

pub trait Gauge: Default + Send + 'static {
    /// It takes amounts, which can be batched.
    const ADDS_UP: bool = true;

    /// It compares its window with a [baseline](Shape::baseline).
    const HAS_BASELINE: bool = false;

    /// Moves on to a slot that is not earlier than the last, and forgets what has left the window.
    fn advance(&mut self, slot: u64, shape: &Shape);

    /// The slot is the present one, or an earlier one if the sample comes from another worker.
    fn add(&mut self, slot: u64, sample: Sample, shape: &Shape);

    /// What thresholds are compared with. Adding to the present slot never lowers it.
    fn level(&self) -> f64;

    /// How much it holds. The lightest keys are evicted first, and a key that weighs nothing is forgotten.
    fn weight(&self) -> u64;

    /// An amount that can be added in the present slot without taking the level over a threshold.
    fn room(&self, _threshold: f64) -> u64 {
        0
    }

    /// The bytes that it has allocated.
    fn spilled(&self) -> usize {
        0
    }

    /// If it holds far more than `enough` items, forgets the oldest. No threshold below `enough` can tell.
    fn trim(&mut self, _enough: usize) {}
}
