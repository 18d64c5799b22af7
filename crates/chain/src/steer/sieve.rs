//! Tells without a lock which frames steering may want before the engine has them.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use foldhash::fast::RandomState;
use weir_wire::{Address, Ranges, Tuple};

const CELLS: usize = 1 << 14;

/// It goes by the destination address alone, which a reply shares with its fragments and its ICMP errors.
#[derive(Default)]
pub struct Sieve {
    /// The functions' own.
    pub(super) addresses: Ranges,
    pub(super) expected: Arc<Expected>,
}

impl Sieve {
    /// It wants nothing for now, so frames need not be parsed for it.
    pub fn is_empty(&self) -> bool {
        self.addresses.is_empty() && self.expected.total.load(Acquire) == 0
    }

    /// False only if [`Steering::claim`](super::Steering::claim) would leave the frame.
    pub fn may_want(&self, tuple: &Tuple) -> bool {
        self.expected.cell(tuple.dst).load(Acquire) != 0 || self.addresses.contains(tuple.dst.bits())
    }
}

/// Counts the connections whose replies are claimed, by the address to which those come.
pub(super) struct Expected {
    cells: Vec<AtomicU32>,
    total: AtomicUsize,
    hasher: RandomState,
}

impl Default for Expected {
    fn default() -> Self {
        let cells = std::iter::repeat_with(AtomicU32::default).take(CELLS).collect();
        Self { cells, total: AtomicUsize::default(), hasher: RandomState::default() }
    }
}

impl Expected {
    pub fn add(&self, address: Address) {
        self.cell(address).fetch_add(1, Release);
        self.total.fetch_add(1, Release);
    }

    pub fn remove(&self, address: Address) {
        self.cell(address).fetch_sub(1, Release);
        self.total.fetch_sub(1, Release);
    }

    fn cell(&self, address: Address) -> &AtomicU32 {
        &self.cells[self.hasher.hash_one(address) as usize % CELLS]
    }
}
