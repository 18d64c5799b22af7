//! Bytes over time, and the measures that are read from them. docs/benchmarks.md defines them.

use std::ops::Range;
use std::time::Instant;

use super::Arrival;

/// A longer time without data is a stall, in seconds. A link's full queue delays data by less.
pub const STALL: f64 = 0.03;
/// Throughput is repaired once it has this share of what the links can give, on average over each multiple of
/// [`STEP`] up to [`HOLD`].
const SHARE: f64 = 0.9;
const STEP: f64 = 0.05;
pub const HOLD: f64 = 0.5;

/// Times in seconds, in order, each with all the bytes up to then.
#[derive(Clone, Debug, Default)]
pub struct Trace(Vec<(f64, u64)>);

impl Trace {
    pub fn of_arrivals(arrivals: &[Arrival], zero: Instant) -> Self {
        Self(arrivals.iter().map(|arrival| (seconds(zero, arrival.time), arrival.total)).collect())
    }

    /// From pieces in any order, each with its time and its length.
    pub fn of_pieces(pieces: impl Iterator<Item = (f64, u64)>) -> Self {
        let (mut points, mut total) = (Vec::from_iter(pieces), 0);
        points.sort_by(|one, other| one.0.total_cmp(&other.0));
        for (_, bytes) in &mut points {
            total += *bytes;
            *bytes = total;
        }
        Self(points)
    }

    pub fn bytes(&self, span: Range<f64>) -> u64 {
        self.total_at(span.end) - self.total_at(span.start)
    }

    pub fn mbits(&self, span: Range<f64>) -> f64 {
        self.bytes(span.clone()) as f64 * 8e-6 / (span.end - span.start)
    }

    /// When so many bytes had come after `start`.
    pub fn time_of(&self, bytes: u64, start: f64) -> Option<f64> {
        let goal = self.total_at(start) + bytes;
        self.0.get(self.0.partition_point(|&(_, total)| total < goal)).map(|&(time, _)| time)
    }

    pub fn longest_pause(&self, span: Range<f64>) -> f64 {
        self.pauses(span).map(|pause| pause.end - pause.start).fold(0.0, f64::max)
    }

    /// When the last stall ended. It is the span's start if there was none, and None if the span ends in one.
    pub fn latency_repaired(&self, span: Range<f64>) -> Option<f64> {
        let stalls = self.pauses(span.clone()).filter(|pause| pause.end - pause.start > STALL);
        Some(stalls.last().map_or(span.start, |stall| stall.end)).filter(|&end| end < span.end)
    }

    /// The first arrival from which data flows at about this rate for [`HOLD`], with no stall.
    pub fn throughput_repaired(&self, span: Range<f64>, mbits: f64) -> Option<f64> {
        let holds = |&start: &f64| {
            let mut ends = (1..=(HOLD / STEP).round() as u32).map(|steps| start + f64::from(steps) * STEP);
            ends.all(|end| self.mbits(start..end) >= SHARE * mbits) && self.longest_pause(start..start + HOLD) <= STALL
        };
        self.times(span.start..span.end - HOLD).find(holds)
    }

    fn total_at(&self, time: f64) -> u64 {
        self.0[..self.count_until(time)].last().map_or(0, |&(_, total)| total)
    }

    fn count_until(&self, time: f64) -> usize {
        self.0.partition_point(|&(at, _)| at <= time)
    }

    fn times(&self, span: Range<f64>) -> impl Iterator<Item = f64> + Clone {
        self.0[self.count_until(span.start)..].iter().map(|&(time, _)| time).take_while(move |&time| time <= span.end)
    }

    fn pauses(&self, span: Range<f64>) -> impl Iterator<Item = Range<f64>> {
        let times = self.times(span.clone());
        std::iter::once(span.start).chain(times.clone()).zip(times.chain([span.end])).map(|(start, end)| start..end)
    }
}

/// Negative if `time` is the earlier one.
pub(super) fn seconds(zero: Instant, time: Instant) -> f64 {
    time.saturating_duration_since(zero).as_secs_f64() - zero.saturating_duration_since(time).as_secs_f64()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For two seconds, with a piece each millisecond in which the rate is not 0.
    fn trace(mbits: impl Fn(u32) -> u64) -> Trace {
        let pieces = (1..=2000).map(|millisecond| (f64::from(millisecond) / 1e3, 125 * mbits(millisecond)));
        Trace::of_pieces(pieces.filter(|&(_, bytes)| bytes > 0))
    }

    #[test]
    fn a_steady_stream_needs_no_repair() {
        let steady = trace(|_| 100);
        assert_eq!(steady.mbits(0.0..1.0).round(), 100.0);
        assert_eq!(steady.time_of(125_000, 1.0), Some(1.01));
        assert_eq!(steady.latency_repaired(0.0..2.0), Some(0.0));
        assert_eq!(steady.throughput_repaired(0.0..2.0, 100.0), Some(0.001));
    }

    #[test]
    fn latency_is_repaired_before_a_slow_stream_is() {
        let slow = trace(|time| match time {
            10..200 => 0,
            200..600 => 10,
            _ => 100,
        });
        assert_eq!(slow.latency_repaired(0.0..2.0), Some(0.2));
        assert!(slow.throughput_repaired(0.0..2.0, 100.0).is_some_and(|time| (0.59..=0.6).contains(&time)));
        assert_eq!(slow.throughput_repaired(0.0..2.0, 200.0), None);
    }

    #[test]
    fn a_burst_does_not_hide_a_second_stall() {
        let twice = trace(|time| match time {
            ..100 | 300..400 => 0,
            100 => 50_000,
            _ => 100,
        });
        assert_eq!(twice.latency_repaired(0.0..2.0), Some(0.4));
        assert_eq!(twice.throughput_repaired(0.0..2.0, 100.0), Some(0.4));
    }

    #[test]
    fn a_stream_that_stops_is_never_repaired() {
        let stopped = trace(|time| if time <= 250 { 100 } else { 0 });
        assert_eq!(stopped.longest_pause(0.0..2.0), 1.75);
        assert_eq!(stopped.latency_repaired(0.0..2.0), None);
        assert_eq!(stopped.throughput_repaired(0.0..2.0, 100.0), None);
    }
}
