//! Numbers that others must not guess, and intervals that must not fall into step.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

/// SipHash under a key from the kernel, so earlier ones tell nothing of the next.
pub fn secret() -> u64 {
    RandomState::new().hash_one(0u8)
}

/// Takes up to a quarter off an interval, as RFC 5880 asks.
pub struct Jitter {
    random: fastrand::Rng,
    thousandths: u32,
}

impl Jitter {
    pub fn new(seed: u64) -> Self {
        Self { random: fastrand::Rng::with_seed(seed), thousandths: 750 }
    }

    /// For the next interval. With a margin, at least a tenth is taken off.
    pub fn draw(&mut self, has_margin: bool) {
        self.thousandths = self.random.u32(750..=if has_margin { 900 } else { 1000 });
    }

    pub fn shorten(&self, interval: Duration) -> Duration {
        interval * self.thousandths / 1000
    }
}
