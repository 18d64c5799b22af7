//! A token bucket for events that one thread counts. Those that workers share are in [`shared`](crate::shared).

use crate::SECOND;

#[derive(Clone, Copy)]
pub struct Rate {
    pub per_second: u64,
    pub burst: u64,
}

/// A token bucket, as the time at which it will be full again.
#[derive(Clone, Copy, Default)]
pub struct Tokens(u64);

impl Tokens {
    pub(crate) fn is_full(&self, now: u64) -> bool {
        self.0 <= now
    }

    pub fn has(&self, rate: Rate, now: u64) -> bool {
        Self(self.0).take(rate, now)
    }

    pub fn take(&mut self, rate: Rate, now: u64) -> bool {
        let cost = SECOND / rate.per_second;
        let full_at = self.0.max(now) + cost;
        let enough = full_at - now <= rate.burst * cost;
        if enough {
            self.0 = full_at;
        }
        enough
    }
}
