//! A limit on work that others can cause.

use std::time::{Duration, Instant};

/// So many in each period.
pub struct Ration {
    size: u32,
    period: Duration,
    left: u32,
    renewal: Instant,
}

impl Ration {
    pub fn new(size: u32, period: Duration, now: Instant) -> Self {
        Self { size, period, left: size, renewal: now + period }
    }

    pub fn take(&mut self, now: Instant) -> bool {
        if self.renewal <= now {
            *self = Self::new(self.size, self.period, now);
        }
        self.left.checked_sub(1).map(|left| self.left = left).is_some()
    }

    /// If it is used up, until when.
    pub fn spent_until(&self, now: Instant) -> Option<Instant> {
        (self.left == 0 && now < self.renewal).then_some(self.renewal)
    }
}
