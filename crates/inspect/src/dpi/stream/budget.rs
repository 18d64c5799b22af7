//! A worker's memory for streams: the engine's [shares](weir_engine::budget), and limits for a stream and a source.

use std::sync::Arc;

use weir_engine::Holder;
use weir_engine::budget::{self, Claim};

/// In bytes.
pub struct Limits {
    pub stream: usize,
    /// For a stream whose acknowledgements cannot be seen, and which therefore always holds as much as it may.
    pub one_way: usize,
    pub source: usize,
    pub worker: usize,
}

impl Limits {
    /// Linux has at most 4 MiB in flight unless it is tuned for more.
    const USUAL: Self = Self { stream: 16 << 20, one_way: 5 << 20, source: 64 << 20, worker: 320 << 20 };
}

#[derive(Clone)]
pub struct Budget {
    limits: &'static Limits,
    shares: Arc<budget::Budget>,
}

impl Budget {
    pub fn new(limits: &'static Limits, seed: Option<u64>) -> Self {
        Self { limits, shares: budget::Budget::new(limits.worker, seed) }
    }

    /// The one that all the clusters on this thread's worker draw on.
    pub fn of_this_worker() -> Self {
        thread_local!(static BUDGET: Budget = Budget::new(&Limits::USUAL, None));
        BUDGET.with(Self::clone)
    }

    pub fn account(&self, source: Holder) -> Account {
        Account { limits: self.limits, share: self.shares.account(source) }
    }

    #[cfg(test)]
    pub fn used(&self) -> usize {
        self.shares.used()
    }
}

/// What one stream holds. It is given back when the account is dropped.
pub struct Account {
    limits: &'static Limits,
    share: budget::Account,
}

impl Account {
    #[inline]
    pub fn has_room(&self, bytes: usize) -> bool {
        self.fits(bytes, |limit| limit) && self.share.has_room(bytes, Claim::Usual)
    }

    /// Somewhat more is set aside for the segments without which a stream would stand still.
    pub fn has_reserve(&self, bytes: usize) -> bool {
        self.fits(bytes, |limit| limit + limit / 4) && self.share.has_room(bytes, Claim::Urgent)
    }

    pub fn is_over_one_way_limit(&self) -> bool {
        self.share.used() > self.limits.one_way
    }

    #[inline]
    fn fits(&self, bytes: usize, allowance: impl Fn(usize) -> usize) -> bool {
        let Limits { stream, source, .. } = *self.limits;
        self.share.used() + bytes <= allowance(stream) && self.share.used_by_source() + bytes <= allowance(source)
    }

    #[inline]
    pub fn charge(&mut self, bytes: usize) {
        self.share.charge(bytes);
    }

    #[inline]
    pub fn refund(&mut self, bytes: usize) {
        self.share.refund(bytes);
    }
}
