//! Ranges of data sequence numbers, and an index that finds those that overlap.
//!
//! The numbers lie on a circle of 2^32 or 2^64, so a range that wraps around is like any other.

use crate::Sequence;

/// A range is compared with no more of those that begin inside it, which keeps the work linear.
const MAX_NEIGHBOURS: usize = 32;

#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start: Sequence,
    pub length: u64,
}

fn mask(is_wide: bool) -> u64 {
    if is_wide { u64::MAX } else { u32::MAX.into() }
}

impl Span {
    pub fn widened(self, margin: u64) -> Self {
        let start = Sequence { value: self.start.value.wrapping_sub(margin), ..self.start };
        Self { start, length: self.length.saturating_add(margin.saturating_mul(2)) }
    }

    /// The shortest range that holds both. They are of one lane, whose numbers have been given their high halves.
    pub fn with(self, other: Self) -> Self {
        let ahead = other.start.value.wrapping_sub(self.start.value) as i64;
        let (first, second) = if ahead < 0 { (other, self) } else { (self, other) };
        let start = Sequence { is_wide: self.start.is_wide && other.start.is_wide, ..first.start };
        Self { start, length: first.length.max(second.length.saturating_add(ahead.unsigned_abs())) }
    }

    /// Zero if they overlap.
    pub fn gap(self, other: Self) -> u64 {
        let mask = mask(self.start.is_wide && other.start.is_wide);
        let beyond =
            |from: Self, to: Self| (to.start.value.wrapping_sub(from.start.value) & mask).saturating_sub(from.length);
        beyond(self, other).min(beyond(other, self))
    }

    /// How many numbers there are, by as many bits as both have.
    pub fn space(self, other: Self) -> f64 {
        mask(self.start.is_wide && other.start.is_wide) as f64
    }

    /// The chance that ranges of unrelated sessions come as close as these.
    pub fn chance(self, other: Self) -> f64 {
        (self.length as f64 + other.length as f64 + 2.0 * self.gap(other) as f64 + 1.0) / self.space(other)
    }
}

/// The positions of the ranges that overlap, the lower first, and each pair once.
pub fn overlapping(spans: &[Span]) -> Vec<(u32, u32)> {
    let mut pairs = Vec::new();
    let of_width = |is_wide| spans.iter().zip(0..).filter(move |(span, _)| span.start.is_wide == is_wide);
    for (outer, inner) in [(true, true), (true, false), (false, true), (false, false)] {
        let mask = mask(outer && inner);
        let mut starts: Vec<(u64, u32)> = of_width(inner).map(|(span, at)| (span.start.value & mask, at)).collect();
        starts.sort_unstable();
        for (span, at) in of_width(outer) {
            let from = span.start.value & mask;
            let (before, after) = starts.split_at(starts.partition_point(|&(start, _)| start < from));
            let inside =
                after.iter().chain(before).take_while(|(start, _)| start.wrapping_sub(from) & mask <= span.length);
            let others = inside.filter(|&&(_, other)| other != at).take(MAX_NEIGHBOURS);
            pairs.extend(others.map(|&(_, other)| (at.min(other), at.max(other))));
        }
    }
    pairs.sort_unstable();
    pairs.dedup();
    pairs
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_index_finds_what_comparing_all_pairs_does(
            ranges in prop::collection::vec((-200..200i64, 0..2u64, any::<bool>(), 0..60u64), 0..MAX_NEIGHBOURS)
        ) {
            let span = |&(low, high, is_wide, length): &(i64, u64, bool, u64)| {
                Span { start: Sequence { value: (high << 32).wrapping_add_signed(low), is_wide }, length }
            };
            let spans: Vec<Span> = ranges.iter().map(span).collect();
            let all = (0..spans.len() as u32).flat_map(|one| (one + 1..spans.len() as u32).map(move |other| (one, other)));
            let expected: Vec<_> = all.filter(|&(one, other)| spans[one as usize].gap(spans[other as usize]) == 0).collect();
            prop_assert_eq!(overlapping(&spans), expected);
        }
    }
}
