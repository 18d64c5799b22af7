//! Counters and token buckets that all workers use without a lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::Traffic;

/// Up to this many workers count without sharing a cache line.
const STRIPES: usize = 8;
const PER_LINE: usize = 4;

#[derive(Default)]
#[repr(align(64))]
struct Line([[AtomicU64; 2]; PER_LINE]);

/// A counter for a whole group or meter, and one for each of its buckets or bands.
pub struct Counters {
    lines: Box<[Line]>,
    parts: usize,
}

impl Counters {
    pub fn new(parts: usize) -> Self {
        Self { lines: (0..(parts + 1).div_ceil(PER_LINE) * STRIPES).map(|_| Line::default()).collect(), parts }
    }

    /// No `part` means the whole.
    #[inline]
    pub fn add(&self, worker: usize, part: Option<usize>, traffic: Traffic) {
        let [packets, bytes] = self.place(worker % STRIPES, part);
        packets.fetch_add(traffic.packets, Relaxed);
        bytes.fetch_add(traffic.bytes, Relaxed);
    }

    pub fn whole(&self) -> Traffic {
        self.sum(None)
    }

    pub fn parts(&self) -> Vec<Traffic> {
        (0..self.parts).map(|part| self.sum(Some(part))).collect()
    }

    fn sum(&self, part: Option<usize>) -> Traffic {
        let mut sum = Traffic::default();
        for [packets, bytes] in (0..STRIPES).map(|stripe| self.place(stripe, part)) {
            sum += Traffic { packets: packets.load(Relaxed), bytes: bytes.load(Relaxed) };
        }
        sum
    }

    fn place(&self, stripe: usize, part: Option<usize>) -> &[AtomicU64; 2] {
        let at = part.map_or(0, |part| part + 1);
        &self.lines[at / PER_LINE * STRIPES + stripe].0[at % PER_LINE]
    }
}

/// Buckets keep time in quarters of a nanosecond, which a short packet needs at 100 Gbit/s.
const TICKS: u64 = 4;
const FRACTION: u32 = 24;

/// A rate and a burst, of packets or of bytes.
#[derive(Clone, Copy)]
pub struct Pace {
    /// The ticks that one unit takes, with [`FRACTION`] bits behind the point.
    interval: u64,
    burst: u64,
}

impl Pace {
    pub fn new(per_second: u64, burst: u64) -> Self {
        let interval = ((crate::SECOND * TICKS) << FRACTION) / per_second.max(1);
        Self { interval, burst: Self { interval, burst: 0 }.ticks(burst) }
    }

    fn ticks(self, units: u64) -> u64 {
        ((u128::from(units) * u128::from(self.interval)) >> FRACTION).try_into().unwrap_or(u64::MAX)
    }
}

/// A token bucket in one word: the time at which it will be full again.
#[derive(Default)]
pub struct TokenBucket(AtomicU64);

impl TokenBucket {
    /// Takes `units` for a frame that stands for `packets`. An offloaded segment passes whole if its first packet would,
    /// and leaves a debt, so the rate holds even where the burst is smaller than a segment.
    pub fn take(&self, pace: Pace, units: u64, packets: u64, now: u64) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |full_at| after(full_at, pace, units, packets, now)).is_ok()
    }

    pub fn would_give(&self, pace: Pace, units: u64, packets: u64, now: u64) -> bool {
        after(self.0.load(Relaxed), pace, units, packets, now).is_some()
    }
}

#[inline]
fn after(full_at: u64, pace: Pace, units: u64, packets: u64, now: u64) -> Option<u64> {
    let (now, cost) = (now.saturating_mul(TICKS), pace.ticks(units));
    let first = if packets > 1 { cost / packets } else { cost };
    (full_at.saturating_sub(now) <= pace.burst.saturating_sub(first)).then(|| full_at.max(now).saturating_add(cost))
}
