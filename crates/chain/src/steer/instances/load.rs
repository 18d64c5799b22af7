//! An instance's packets a second, over the last second.

use std::collections::VecDeque;

use super::{SECOND, TICK};

#[derive(Default)]
pub struct Gauge {
    /// The time and the count at each tick. The first is the last that is a second old.
    readings: VecDeque<(u64, u64)>,
}

impl Gauge {
    /// To be called once a tick.
    pub fn read(&mut self, packets: u64, now: u64) -> f64 {
        self.readings.push_back((now, packets));
        while self.readings.get(1).is_some_and(|&(time, _)| now.saturating_sub(time) >= SECOND)
            || self.readings.len() as u64 > SECOND / TICK + 2
        {
            self.readings.pop_front();
        }
        let (then, before) = self.readings.front().copied().unwrap_or_default();
        (packets - before) as f64 * SECOND as f64 / now.saturating_sub(then).max(SECOND) as f64
    }
}
