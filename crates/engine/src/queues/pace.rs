//! A token bucket, kept as the time at which it is out of debt.

use crate::SECOND;

#[derive(Default)]
pub struct Pace {
    /// In bits per second.
    rate: u64,
    /// How much unused time it can make up for.
    slack: u64,
    due: u64,
    /// What `due` lacks, in parts of a nanosecond of which `rate` make one.
    remainder: u64,
}

impl Pace {
    /// A debt that was made at another rate is forgiven, since it may be one of many seconds.
    pub fn set(&mut self, rate: u64, slack: u64, now: u64) {
        if rate != self.rate {
            (self.due, self.remainder) = (self.due.min(now), 0);
        }
        (self.rate, self.slack) = (rate, slack);
    }

    /// From when it lets a frame of any length go.
    pub fn due(&self) -> u64 {
        self.due
    }

    pub fn time_for(&self, bytes: u64) -> u64 {
        bytes * 8 * SECOND / self.rate
    }

    pub fn charge(&mut self, bytes: u64, now: u64) {
        let parts = bytes * 8 * SECOND + self.remainder;
        self.due = self.due.max(now.saturating_sub(self.slack)) + parts / self.rate;
        self.remainder = parts % self.rate;
    }
}
