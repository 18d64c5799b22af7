//! The limit on installs: a token bucket.

use crate::SECOND;

/// The bucket holds this many seconds of the rate, and at least `MIN_BURST` installs.
const BURST_SECONDS: f64 = 0.05;
const MIN_BURST: f64 = 4.0;
/// As good as no limit, and keeps the arithmetic finite.
const MAX_RATE: f64 = 1e9;
/// From half full to empty, the price goes from a kilobyte to 16 MB.
const LOWEST_PRICE: u64 = 1024;
const DOUBLINGS: f64 = 14.0;

pub struct Budget {
    per_nanosecond: f64,
    burst: f64,
    tokens: f64,
    now: u64,
}

impl Budget {
    pub fn new(rate: f64) -> Self {
        let rate = if rate > 0.0 { rate.min(MAX_RATE) } else { 0.0 };
        let burst = if rate > 0.0 { (rate * BURST_SECONDS).max(MIN_BURST) } else { 0.0 };
        Self { per_nanosecond: rate / SECOND as f64, burst, tokens: burst, now: 0 }
    }

    #[inline]
    pub fn advance(&mut self, now: u64) {
        if now > self.now {
            self.tokens = (self.tokens + (now - self.now) as f64 * self.per_nanosecond).min(self.burst);
            self.now = now;
        }
    }

    #[inline]
    pub fn spend(&mut self) -> bool {
        let affordable = self.tokens >= 1.0;
        if affordable {
            self.tokens -= 1.0;
        }
        affordable
    }

    /// The bytes that an install should promise. It rises as tokens run out, until demand meets the rate, so that the
    /// tokens go to the largest flows rather than to the first.
    #[inline]
    pub fn price(&self) -> f64 {
        let half = self.burst / 2.0;
        if self.tokens >= half {
            return 0.0;
        }
        let shortage = ((half - self.tokens) / (half - 1.0)).min(1.0);
        (LOWEST_PRICE << (shortage * DOUBLINGS) as u32) as f64
    }
}
