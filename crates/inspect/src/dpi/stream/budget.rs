//! Shares a worker's memory for streams out among sources.
//!
//! Sources are counted by a keyed hash of their address, so forging addresses takes no memory. Two that collide share
//! one allowance.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use foldhash::fast::RandomState;
use weir_wire::Address;

const SOURCES: usize = 1 << 14;

/// In bytes.
#[derive(Clone, Copy)]
pub struct Limits {
    pub stream: usize,
    /// For a stream whose acknowledgements cannot be seen, and which therefore always holds as much as it may.
    pub one_way: usize,
    pub source: usize,
    pub worker: usize,
}

impl Limits {
    /// Linux has at most 4 MiB in flight unless it is tuned for more.
    const USUAL: Self = Self { stream: 16 << 20, one_way: 5 << 20, source: 64 << 20, worker: 256 << 20 };
}

pub struct Budget {
    limits: Limits,
    hasher: RandomState,
    total: AtomicUsize,
    by_source: Box<[AtomicUsize]>,
}

impl Budget {
    pub fn new(limits: Limits) -> Arc<Self> {
        let by_source = (0..SOURCES).map(|_| AtomicUsize::new(0)).collect();
        Arc::new(Self { limits, hasher: RandomState::default(), total: AtomicUsize::new(0), by_source })
    }

    /// The one that all the clusters on this thread's worker draw on.
    pub fn of_this_worker() -> Arc<Self> {
        thread_local!(static BUDGET: Arc<Budget> = Budget::new(Limits::USUAL));
        BUDGET.with(Arc::clone)
    }

    pub fn account(self: &Arc<Self>, source: Address) -> Account {
        Account { budget: self.clone(), source: self.counter_of(source), used: 0 }
    }

    pub fn counter_of(&self, source: Address) -> usize {
        self.hasher.hash_one(source) as usize % SOURCES
    }

    #[cfg(test)]
    pub fn used(&self) -> usize {
        self.total.load(Relaxed)
    }
}

/// What one stream holds. It is given back when the account is dropped.
pub struct Account {
    budget: Arc<Budget>,
    source: usize,
    used: usize,
}

impl Account {
    #[inline]
    pub fn has_room(&self, bytes: usize) -> bool {
        self.fits(bytes, |limit| limit)
    }

    /// A quarter more than each limit is set aside for the segments without which a stream would stand still.
    pub fn has_reserve(&self, bytes: usize) -> bool {
        self.fits(bytes, |limit| limit + limit / 4)
    }

    pub fn is_over_one_way_limit(&self) -> bool {
        self.used > self.budget.limits.one_way
    }

    #[inline]
    fn fits(&self, bytes: usize, allowance: impl Fn(usize) -> usize) -> bool {
        let Budget { limits, total, by_source, .. } = &*self.budget;
        self.used + bytes <= allowance(limits.stream)
            && by_source[self.source].load(Relaxed) + bytes <= allowance(limits.source)
            && total.load(Relaxed) + bytes <= allowance(limits.worker)
    }

    #[inline]
    pub fn charge(&mut self, bytes: usize) {
        self.used += bytes;
        self.counters().iter().for_each(|counter| _ = counter.fetch_add(bytes, Relaxed));
    }

    #[inline]
    pub fn refund(&mut self, bytes: usize) {
        self.used -= bytes;
        self.counters().iter().for_each(|counter| _ = counter.fetch_sub(bytes, Relaxed));
    }

    #[inline]
    fn counters(&self) -> [&AtomicUsize; 2] {
        [&self.budget.total, &self.budget.by_source[self.source]]
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.refund(self.used);
    }
}
