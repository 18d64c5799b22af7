//! How busy a flow is: its bytes, each counting half as much with every half-life that passes.

use crate::MILLISECOND;

/// Heat is kept to this precision in time, so that the packets of a burst cost one addition each.
const TICK: u64 = 1 << 20;
pub const HALF_LIFE: u64 = 200 * MILLISECOND;
const TICKS_PER_HALF_LIFE: f64 = HALF_LIFE as f64 / TICK as f64;

#[derive(Clone, Copy, Debug, Default)]
pub struct Heat {
    bytes: f64,
    tick: u64,
}

/// Orders heats. All cool at the same pace, so the order holds until bytes are added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(u64);

impl Heat {
    pub fn new(bytes: f64, now: u64) -> Self {
        Self { bytes, tick: now / TICK }
    }

    #[inline]
    pub fn add(&mut self, bytes: u64, now: u64) {
        let tick = now / TICK;
        if tick > self.tick {
            self.bytes *= (-((tick - self.tick) as f32) / TICKS_PER_HALF_LIFE as f32).exp2() as f64;
            self.tick = tick;
        }
        self.bytes += bytes as f64;
    }

    /// As of the last addition.
    pub fn bytes(self) -> f64 {
        self.bytes
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self { bytes: self.bytes * factor, ..self }
    }

    /// The tick at which one byte will be left.
    #[inline]
    pub fn rank(self) -> Rank {
        Rank(self.tick + (f64::from((self.bytes as f32).max(1.0).log2()) * TICKS_PER_HALF_LIFE) as u64)
    }
}
