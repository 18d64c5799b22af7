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
    /// What the mappings of the window cover. The first `old_segments` are of the step before.
    segments: Vec<Span>,
    old_segments: usize,
    /// The window's range at some steps. Those are multiples of a power of two, so that lanes keep the same ones.
    track: Vec<(u64, Span)>,
    thinnings: u32,
}

impl Lane {
    /// An acknowledgement has no length.
    pub fn add(&mut self, number: Sequence, length: u16) {
        let start = match self.last {
            Some(last) if !number.is_wide => number.near(last),
            Some(last) if !last.is_wide => {
                self.widen(number.value.wrapping_sub(number.near(last).value));
                number
            }
            _ => number,
        };
        if let Some(last) = self.last.replace(start).filter(|_| self.window().is_some()) {
            self.leaps[0] = self.leaps[0].max(start.since(last).unsigned_abs());
        }
        let span = Span { start, length: length.into() };
        self.current = Some(self.current.map_or(span, |current| current.with(span)));
        if length > 0
            && self.segments[self.old_segments..]
                .last()
                .is_none_or(|last| last.start != start || last.length != span.length)
        {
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

    /// In order, and without retransmissions.
    pub fn segments(&self) -> Vec<Span> {
        let (mut segments, from) = (self.segments.clone(), self.window().map_or(0, |window| window.start.value));
        segments.sort_unstable_by_key(|segment| segment.start.value.wrapping_sub(from));
        segments.dedup_by(|later, kept| later.start.value.wrapping_sub(kept.start.value) < kept.length);
        segments
    }

    pub fn end_step(&mut self, step: u64) {
        if let Some(window) = self.window() {
            self.life = Some(self.life.map_or(window, |life| life.with(window)));
            if self.track.len() == MAX_TRACK {
                self.thinnings += 1;
                self.track.retain(|(step, _)| step.trailing_zeros() >= self.thinnings);
            }
            if step.trailing_zeros() >= self.thinnings && self.track.len() < MAX_TRACK {
                self.track.push((step, window));
            }
        }
        self.segments = self.segments.split_off(self.old_segments);
        (self.previous, self.leaps, self.old_segments) = (self.current.take(), [0, self.leaps[0]], self.segments.len());
    }

    /// How far apart the lanes' ranges were, at some steps at which both were active.
    pub fn gaps(&self, other: &Self) -> impl Iterator<Item = u64> {
        self.track.iter().filter_map(|&(step, span)| {
            let at = other.track.binary_search_by_key(&step, |&(step, _)| step).ok()?;
            Some(span.gap(other.track[at].1))
        })
    }
}
