//! `guard` of `fabric`.

use std::ops::RangeInclusive;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard {
    pub is_on: bool,
    pub window: Duration,
    /// The packet-ins of one sender, within a window, at which it is blocked.
    pub threshold: u32,
    /// The same for the unknown MAC addresses of one port.
    pub new_hosts: u32,
    /// How long a block lasts.
    pub seconds: u16,
}

impl Guard {
    pub const THRESHOLDS: RangeInclusive<u32> = 2..=100_000_000;
    pub const WINDOWS: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(3600);
}

impl Default for Guard {
    fn default() -> Self {
        Self { is_on: true, window: Duration::from_secs(5), threshold: 1000, new_hosts: 500, seconds: 30 }
    }
}
