//! The time that the engine is given.

use std::time::SystemTime;

use rustix::time::{ClockId, clock_gettime};
use weir_engine::SECOND;

/// Nanoseconds since 1970. It is set once and then only runs, so that setting the system's clock ends no connection.
#[derive(Clone, Copy)]
pub struct Clock {
    /// From the kernel's monotonic clock.
    offset: u64,
}

impl Clock {
    pub fn new() -> Self {
        Self { offset: time_of_day().saturating_sub(monotonic()) }
    }

    /// How far the system's clock has got ahead of this one, by being set or while the machine slept.
    pub fn lead(self) -> i64 {
        time_of_day().wrapping_sub(self.now()) as i64
    }

    #[inline]
    pub fn now(self) -> u64 {
        self.of_monotonic(monotonic())
    }

    #[inline]
    pub fn of_monotonic(self, time: u64) -> u64 {
        time + self.offset
    }

    pub fn to_monotonic(self, time: u64) -> u64 {
        time.saturating_sub(self.offset)
    }
}

fn time_of_day() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

#[inline]
fn monotonic() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}
