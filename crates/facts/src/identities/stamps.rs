//! Tells workers, without a lock, that the names of a connection's ends may have changed.

use std::hash::BuildHasher;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use foldhash::fast::RandomState;
use weir_wire::Address;

const SLOTS: usize = 1 << 14;

/// Counters that only rise, found by hash. A collision costs a needless look at the names, and nothing else.
pub struct Stamps {
    hasher: RandomState,
    slots: Box<[AtomicU32]>,
    changes: AtomicU64,
}

impl Default for Stamps {
    fn default() -> Self {
        let slots = (0..SLOTS).map(|_| AtomicU32::new(0)).collect();
        Self { hasher: RandomState::default(), slots, changes: AtomicU64::new(0) }
    }
}

impl Stamps {
    #[inline]
    pub fn of(&self, one: Address, other: Address) -> u32 {
        let read = |a, b| self.slot(a, b).load(Acquire);
        read(one, one).wrapping_add(read(other, other)).wrapping_add(read(one, other))
    }

    #[inline]
    pub fn changes(&self) -> u64 {
        self.changes.load(Acquire)
    }

    /// For all connections of an address.
    pub fn touch(&self, address: Address) {
        self.touch_pair(address, address);
    }

    /// For the connections between two addresses.
    pub fn touch_pair(&self, one: Address, other: Address) {
        self.slot(one, other).fetch_add(1, Release);
        self.changes.fetch_add(1, Release);
    }

    pub fn touch_all(&self) {
        self.slots.iter().for_each(|slot| _ = slot.fetch_add(1, Release));
        self.changes.fetch_add(1, Release);
    }

    #[inline]
    fn slot(&self, one: Address, other: Address) -> &AtomicU32 {
        &self.slots[self.hasher.hash_one((one.min(other), one.max(other))) as usize % SLOTS]
    }
}
