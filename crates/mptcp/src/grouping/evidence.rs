//! What speaks for and against two subflows being of one session, as the logarithm of odds.

use std::ops::AddAssign;

use super::span::Span;

/// The share of collisions that are left within one session, from data that is reinjected in other pieces.
const RECUT_SHARE: f64 = 0.1;
/// Segments come in bursts, and so are not independent. A window counts for no more collisions than this.
const MAX_EXPECTED: f64 = 8.0;
/// However long subflows run, their segments do not outweigh numbers that agree in 64 bits.
const MAX_SECOND_LEVEL: f64 = 15.0;

#[derive(Clone, Copy)]
pub struct Evidence {
    /// For each lane, the least chance with which unrelated ranges would have come so close. Above 1, it
    /// speaks against one session.
    pub chances: [f64; 2],
    /// The fewest subflows among which they met.
    pub crowd: u32,
    pub collisions: Collisions,
}

/// SAMPO's second level: segments that overlap, and are no reinjection.
#[derive(Clone, Copy, Default)]
pub struct Collisions {
    found: f64,
    /// Between unrelated sessions.
    expected: f64,
}

impl Evidence {
    pub const NONE: Self =
        Self { chances: [1.0; 2], crowd: u32::MAX, collisions: Collisions { found: 0.0, expected: 0.0 } };

    pub fn log_odds(&self) -> f64 {
        let Collisions { found, expected } = self.collisions;
        // The ratio of two Poisson distributions.
        let second_level = found * RECUT_SHARE.ln() + expected * (1.0 - RECUT_SHARE);
        let first_level = -self.chances.iter().map(|chance| chance.ln()).sum::<f64>();
        first_level + second_level.clamp(-MAX_SECOND_LEVEL, MAX_SECOND_LEVEL) - f64::from(self.crowd).ln()
    }

    pub fn confidence(&self) -> f64 {
        1.0 / (1.0 + (-self.log_odds()).exp())
    }

    /// As seen from the other end.
    pub fn flipped_if(mut self, is_flipped: bool) -> Self {
        self.chances.rotate_left(is_flipped.into());
        self
    }
}

impl AddAssign for Evidence {
    fn add_assign(&mut self, other: Self) {
        self.chances = [0, 1].map(|lane| self.chances[lane].min(other.chances[lane]));
        self.crowd = self.crowd.min(other.crowd);
        self.collisions.found += other.collisions.found;
        self.collisions.expected += other.collisions.expected;
    }
}

impl Collisions {
    /// Each lane's segments are in order, and apart.
    pub fn between(one: &[Span], other: &[Span]) -> Self {
        let (Some(origin), false) = (one.first(), other.is_empty()) else { return Self::default() };
        let place = |segment: &Span| {
            let start = i128::from(segment.start.since(origin.start));
            (start, start + i128::from(segment.length))
        };
        let [one, other] = [one, other].map(|segments| segments.iter().map(place).collect::<Vec<_>>());
        let from = one.first().max(other.first()).map_or(0, |first| first.0);
        let until = one.last().map(|last| last.1).min(other.last().map(|last| last.1)).unwrap_or(from);
        if until <= from {
            return Self::default();
        }
        let shared = |segments: &[(i128, i128)]| {
            let lengths = segments.iter().map(|&(start, end)| end.min(until) - start.max(from));
            lengths
                .filter(|&length| length > 0)
                .fold((0.0, 0.0), |(count, sum), length| (count + 1.0, sum + length as f64))
        };
        let ((count, bytes), (other_count, other_bytes)) = (shared(&one), shared(&other));
        let expected = (count * other_bytes + other_count * bytes) / (until - from) as f64;

        let (mut found, mut one, mut other) = (0.0, &one[..], &other[..]);
        while let ([left, left_rest @ ..], [right, right_rest @ ..]) = (one, other) {
            let is_reinjection = left.0 == right.0 || left.1 == right.1;
            found += f64::from(left.0 < right.1 && right.0 < left.1 && !is_reinjection);
            if left.1 < right.1 { one = left_rest } else { other = right_rest }
        }
        // Each segment is in two windows.
        let weight = MAX_EXPECTED / expected.max(MAX_EXPECTED) / 2.0;
        Self { found: found * weight, expected: expected * weight }
    }
}
