//! The numbers of what one end of a subflow's session sends: from its mappings, and the other end's acknowledgements.

use super::span::Span;
use crate::Sequence;

const MAX_TRACK: usize = 32;

#[derive(Default)]
pub struct Lane {
    /// The latest number. A short one takes its high half from those before it.
    last: Option<Sequence>,
    /// The ranges of this step, and of the one before.
    current: Option<Span>,
    previous: Option<Span>,
    /// The largest leap from one number to the next, in the same two steps.
    leaps: [u64; 2],
    /// The range of all steps that are over.
    pub life: Option<Span>,
    /// What this step's mappings cover.
    pub segments: Vec<Span>,
    /// The ranges of some steps, spread over the lane's life.
    track: Vec<(u64, Span)>,
    /// All but the last step in the track are at least this far apart.
    stride: u64,
}

impl Lane {
    /// An acknowledgement has no length.
    pub fn add(&mut self, number: Sequence, length: u16) {
        let start = match self.last {
            Some(last) if !number.is_wide => Sequence { value: last.value.wrapping_add_signed(number.since(last)), ..last },
            Some(last) if !last.is_wide => {
                self.widen(number.value.wrapping_sub(last.value.wrapping_add_signed(number.since(last))));
                number
            }
            _ => number,
        };
        if let Some(last) = self.last.replace(start).filter(|_| self.window().is_some()) {
            self.leaps[0] = self.leaps[0].max(start.since(last).unsigned_abs());
        }
        let span = Span { start, length: length.into() };
        self.current = Some(self.current.map_or(span, |current| current.with(span)));
        if length > 0 && self.segments.last().is_none_or(|last| last.start != start || last.length != span.length) {
            self.segments.push(span);
        }
    }

    /// Gives all that was noted the high half that is now known.
    fn widen(&mut self, shift: u64) {
        let single = [&mut self.current, &mut self.previous, &mut self.life].into_iter().flatten();
        for span in single.chain(&mut self.segments).chain(self.track.iter_mut().map(|(_, span)| span)) {
            span.start = Sequence { value: span.start.value.wrapping_add(shift), is_wide: true };
        }
    }

    /// SAMPO's active range.
    pub fn window(&self) -> Option<Span> {
        [self.previous, self.current].into_iter().flatten().reduce(Span::with)
    }

    pub fn largest_leap(&self) -> u64 {
        self.leaps[0].max(self.leaps[1])
    }

    /// Puts the segments in order, and leaves out retransmissions.
    pub fn sort(&mut self) {
        let from = self.current.map_or(0, |current| current.start.value);
        self.segments.sort_unstable_by_key(|segment| segment.start.value.wrapping_sub(from));
        self.segments.dedup_by(|later, kept| later.start.value.wrapping_sub(kept.start.value) < kept.length);
    }

    pub fn end_step(&mut self, step: u64) {
        (self.previous, self.leaps, self.segments) = (self.current.take(), [0, self.leaps[0]], Vec::new());
        let Some(span) = self.previous else { return };
        self.life = Some(self.life.map_or(span, |life| life.with(span)));
        if matches!(self.track[..], [.., (before, _), (last, _)] if last - before < self.stride) {
            self.track.pop();
        }
        if self.track.len() == MAX_TRACK {
            self.track = self.track.iter().step_by(2).copied().collect();
            self.stride = (step - self.track.first().map_or(step, |&(first, _)| first)) * 2 / MAX_TRACK as u64;
        }
        self.track.push((step, span));
    }

    /// How far the lanes were from each other while both were active, or None if they never were. The worst tenth is
    /// left out, since a subflow that is cut off goes on repeating old numbers.
    pub fn distance(&self, other: &Self) -> Option<u64> {
        let mut gaps: Vec<u64> = self.gaps_to(other).chain(other.gaps_to(self)).collect();
        gaps.sort_unstable();
        gaps.get(gaps.len() * 9 / 10).copied()
    }

    /// A session's numbers only grow, so at each step they lie between those of any earlier and any later one.
    fn gaps_to(&self, other: &Self) -> impl Iterator<Item = u64> {
        self.track.iter().filter_map(|&(step, span)| {
            let (earlier, rest) = other.track.split_at(other.track.partition_point(|&(at, _)| at < step));
            let (same, later) = rest.split_at(rest.partition_point(|&(at, _)| at == step));
            match (earlier.last(), same.first(), later.first()) {
                (Some(earlier), _, Some(later)) => Some(span.gap(earlier.1.with(later.1))),
                // Without both, only a distance that no sender covers in a step says anything.
                (_, Some(same), _) => Some(span.gap(same.1)).filter(|&gap| gap > u32::MAX.into()),
                _ => None,
            }
        })
    }
}
