//! The time that the engine is given.

use std::time::{Instant, SystemTime};

/// Nanoseconds since 1970. It is set once and then only runs, so that setting the system's clock ends no connection.
#[derive(Clone, Copy)]
pub struct Clock {
    started: Instant,
    offset: u64,
}

impl Clock {
    pub fn new() -> Self {
        let offset = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        Self { started: Instant::now(), offset }
    }

    #[inline]
    pub fn now(&self) -> u64 {
        self.offset + self.started.elapsed().as_nanos() as u64
    }
}
