//! A worker's true load, `util+` (Durner, *Fine-grained Isolation and Filtering*, section 7.4).
//!
//! CPU time says little about a thread that polls. The share of time spent on packets says more, but reaches 100 %
//! long before the worker is full: small bursts cost nearly as much as large ones, and grow as the rate does. So the
//! share is weighted by how full the bursts were: `util+ = util * min(1, (1 + packets / (bursts * B)) / 2)`.

use weir_engine::SECOND;

#[derive(Clone, Copy, Default)]
struct Tally {
    busy: u64,
    bursts: u64,
    /// The sum, over bursts, of each one's share of the largest possible: `packets / B`.
    fullness: f64,
}

/// Measures over the last whole second. It is driven by bursts and questions alone, and needs no timer.
#[derive(Default)]
pub struct LoadMeter {
    second: u64,
    current: Tally,
    previous: Tally,
}

impl LoadMeter {
    /// Notes a burst that was worked on from `start` to `end`, in nanoseconds.
    pub fn record(&mut self, start: u64, end: u64, fullness: f64) {
        self.turn(end);
        self.current.busy += end - start;
        self.current.bursts += 1;
        self.current.fullness += fullness;
    }

    /// From 0 (idle) to 1 (full).
    pub fn util_plus(&mut self, now: u64) -> f64 {
        self.turn(now);
        let Tally { busy, bursts, fullness } = self.previous;
        let util = (busy as f64 / SECOND as f64).min(1.0);
        util * ((1.0 + fullness / bursts.max(1) as f64) / 2.0).min(1.0)
    }

    fn turn(&mut self, now: u64) {
        let second = now / SECOND;
        if second != self.second {
            let ended = std::mem::take(&mut self.current);
            self.previous = if second == self.second + 1 { ended } else { Tally::default() };
            self.second = second;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A thousand bursts in one second, each busy for `busy` microseconds.
    fn meter(busy: u64, fullness: f64) -> LoadMeter {
        let mut meter = LoadMeter::default();
        for start in (0..1000).map(|burst| burst * 1_000_000) {
            meter.record(start, start + busy * 1000 - 1, fullness);
        }
        meter
    }

    #[test]
    fn only_full_bursts_all_the_time_are_a_full_load() {
        for (busy, fullness, expected) in [(1000, 1.0, 1.0), (1000, 0.5, 0.75), (200, 1.0, 0.2), (200, 0.0, 0.1)] {
            assert!((meter(busy, fullness).util_plus(SECOND) - expected).abs() < 0.001);
        }
    }

    #[test]
    fn an_idle_second_has_no_load() {
        assert_eq!(meter(1000, 1.0).util_plus(2 * SECOND), 0.0);
    }
}
