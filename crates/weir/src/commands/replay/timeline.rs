//! Turns the stamps of a capture into a clock that the engine can run on, and back.
//!
//! The engine's clock never goes back. If it simply took the latest stamp, one stamp from the far future would end
//! every connection and then stop time, and so would a second file that is older than the first. So a stamp that
//! jumps is judged by the one after it. If that one is back on the old clock, the stamp was wild and is ignored. If
//! not, the capture's clock has really moved, and a new *stretch* begins, with its own offset to the engine's.

use std::collections::VecDeque;

use weir_capture::MAX_TIME;
use weir_engine::SECOND;

use crate::output::note;

/// Captures from several queues or interfaces are a little out of order. The clock waits for such packets.
const DISORDER: u64 = 10 * SECOND;
const DISORDER_BETWEEN_FILES: u64 = SECOND / 100;
const USUAL_PAUSE: u64 = 60 * SECOND;
/// Longer than any timeout, so cutting a pause to this changes nothing.
const LONGEST_PAUSE: u64 = 30 * 86_400 * SECOND;
/// In 2096, which leaves the engine years to run.
const LATEST_START: u64 = 4_000_000_000 * SECOND;
const MAX_STRETCHES: usize = 1 << 16;

#[derive(Clone, Copy, Default)]
struct Stretch {
    /// The engine's time at its beginning.
    from: u64,
    /// The engine's time less the capture's.
    offset: i128,
}

#[derive(Default)]
pub struct Timeline {
    stretches: VecDeque<Stretch>,
    start: u64,
    /// The earliest and the latest stamp of all, wild ones aside.
    stamps: Option<(u64, u64)>,
    /// The latest stamp of this stretch, and its time.
    latest: u64,
    now: u64,
    between_files: bool,
    wild: u64,
    setbacks: u64,
}

impl Timeline {
    /// The engine's time for a stamp, or None if it jumps and is for [`Timeline::place_jump`].
    #[inline]
    pub fn place(&mut self, stamp: u64) -> Option<u64> {
        if self.stretches.is_empty() {
            self.start = stamp.min(LATEST_START);
            self.begin_stretch(0, stamp, self.start);
        }
        let disorder = if std::mem::take(&mut self.between_files) { DISORDER_BETWEEN_FILES } else { DISORDER };
        (self.latest.saturating_sub(disorder)..=self.latest + USUAL_PAUSE).contains(&stamp).then(|| self.follow(stamp))
    }

    /// `next` is the stamp after it in the same file.
    pub fn place_jump(&mut self, stamp: u64, next: Option<u64>) -> u64 {
        if next.is_some_and(|next| next.abs_diff(self.latest) < next.abs_diff(stamp)) {
            self.wild += 1;
            return self.now;
        }
        if stamp < self.latest {
            self.setbacks += 1;
            self.begin_stretch(self.now + 1, stamp, self.now + 1);
        } else if stamp - self.latest > LONGEST_PAUSE {
            self.begin_stretch(self.now + 1, stamp, self.now + LONGEST_PAUSE);
        }
        self.follow(stamp)
    }

    pub fn end_file(&mut self) {
        self.between_files = true;
    }

    /// What the capture's clock showed at a time of the engine's.
    pub fn stamp_at(&self, time: u64) -> u64 {
        let at = self.stretches.partition_point(|stretch| stretch.from <= time).saturating_sub(1);
        let offset = self.stretches.get(at).map_or(0, |stretch| stretch.offset);
        (i128::from(time) - offset).clamp(0, MAX_TIME.into()) as u64
    }

    pub fn now(&self) -> u64 {
        self.now
    }

    pub fn stamps(&self) -> Option<(u64, u64)> {
        self.stamps
    }

    /// How far the engine's clock has run.
    pub fn span(&self) -> u64 {
        self.now - self.start
    }

    /// Says what had to be mended.
    pub fn warn(&self) {
        let cases = [
            (self.wild, "a wild timestamp was replaced by the one before it"),
            (self.setbacks, "the timestamps went back, and the packets were played as if they followed at once"),
        ];
        for (count, what) in cases {
            match count {
                0 => {}
                1 => note(format_args!("warning: {what}")),
                _ => note(format_args!("warning: {count} times, {what}")),
            }
        }
    }

    #[inline]
    fn follow(&mut self, stamp: u64) -> u64 {
        let stretch = self.stretches.back().copied().unwrap_or_default();
        let time = ((i128::from(stamp) + stretch.offset).max(stretch.from.into())).min(MAX_TIME.into()) as u64;
        (self.latest, self.now) = (self.latest.max(stamp), self.now.max(time));
        self.stamps = Some(self.stamps.map_or((stamp, stamp), |(first, last)| (first.min(stamp), last.max(stamp))));
        time
    }

    fn begin_stretch(&mut self, from: u64, stamp: u64, time: u64) {
        if self.stretches.len() == MAX_STRETCHES {
            self.stretches.pop_front();
        }
        self.stretches.push_back(Stretch { from, offset: i128::from(time) - i128::from(stamp) });
        self.latest = stamp;
    }
}
