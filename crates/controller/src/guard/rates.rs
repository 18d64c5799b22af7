//! How often a threshold errs, if each host begins its connections at random times and at a steady rate.
//!
//! A sender's count in a window is then Poisson-distributed. Its terms are built outwards from the likeliest, each from its
//! neighbour, and each tail is summed from its own end. So nothing overflows, and a tiny probability keeps its digits.

use serde::Serialize;
use utoipa::ToSchema;

/// Of a sender's packet-ins in one window.
pub const MAX_MEAN: f64 = 1e7;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
pub struct Rates {
    pub threshold: u32,
    /// The highest count that an honest host has in a window, on average.
    pub expected_max: f64,
    /// That some honest host reaches the threshold in a window.
    pub false_positive: f64,
    /// That a flooder stays below it in a window.
    pub false_negative: f64,
}

pub struct Model {
    hosts: f64,
    honest: Poisson,
    flooder: Poisson,
}

struct Poisson {
    /// The least count that is possible at all in an `f64`.
    first: u32,
    /// For each count from there: the chance of less, and of as much or more.
    tails: Vec<(f64, f64)>,
}

impl Model {
    /// The means are for one window. None unless both are above 0 and at most [`MAX_MEAN`].
    pub fn new(hosts: u32, honest: f64, flooder: f64) -> Option<Self> {
        Some(Self { hosts: hosts.into(), honest: Poisson::new(honest)?, flooder: Poisson::new(flooder)? })
    }

    pub fn at(&self, threshold: u32) -> Rates {
        let sure = self.honest.first;
        let likely: f64 = (sure + 1..self.honest.end()).map(|count| self.false_positive(count)).sum();
        Rates {
            threshold,
            expected_max: f64::from(sure) + likely,
            false_positive: self.false_positive(threshold),
            false_negative: self.flooder.tails(threshold).0,
        }
    }

    /// The threshold, from `least`, at which the two chances have their least sum.
    pub fn best(&self, least: u32) -> u32 {
        let (honest_end, flooder_first) = (self.honest.end(), self.flooder.first);
        if honest_end <= flooder_first {
            return honest_end.midpoint(flooder_first).max(least);
        }
        let errors = |threshold| self.false_positive(threshold) + self.flooder.tails(threshold).0;
        let candidates = (self.honest.first.max(least)..=honest_end.max(least)).map(|it| (errors(it), it));
        candidates.min_by(|one, other| one.0.total_cmp(&other.0)).map_or(least, |(_, threshold)| threshold)
    }

    /// The lowest threshold, from `least`, with no more false positives than that.
    pub fn lowest_within(&self, false_positive: f64, least: u32) -> u32 {
        let from = self.honest.first.max(least);
        (from..self.honest.end())
            .find(|&it| self.false_positive(it) <= false_positive)
            .unwrap_or(self.honest.end().max(least))
    }

    fn false_positive(&self, threshold: u32) -> f64 {
        let (below, above) = self.honest.tails(threshold);
        let log_below = if above < 0.5 { (-above).ln_1p() } else { below.ln() };
        (self.hosts * log_below).exp_m1().abs()
    }
}

impl Poisson {
    fn new(mean: f64) -> Option<Self> {
        if !(mean > 0.0 && mean <= MAX_MEAN) {
            return None;
        }
        let (mode, is_normal) = (mean as u32, |weight: &f64| weight.is_normal());
        let scale = |weight: &mut f64, factor: f64| {
            *weight *= factor;
            Some(*weight)
        };
        let lower = (1..=mode).rev().map(|count| f64::from(count) / mean).scan(1.0, scale).take_while(is_normal);
        let upper = (mode + 1..).map(|count| mean / f64::from(count)).scan(1.0, scale).take_while(is_normal);
        let mut weights = Vec::from_iter(lower);
        let first = mode - weights.len() as u32;
        weights.reverse();
        weights.extend([1.0].into_iter().chain(upper));

        let (total, mut tails) = (weights.iter().sum::<f64>(), vec![(0.0, 0.0); weights.len()]);
        let (mut below, mut above) = (0.0, 0.0);
        for (at, back) in (0..weights.len()).zip((0..weights.len()).rev()) {
            tails[at].0 = below / total;
            below += weights[at];
            above += weights[back];
            tails[back].1 = above / total;
        }
        Some(Self { first, tails })
    }

    /// The first count that is too high to be possible.
    fn end(&self) -> u32 {
        self.first + self.tails.len() as u32
    }

    fn tails(&self, count: u32) -> (f64, f64) {
        self.tails.get(count.saturating_sub(self.first) as usize).copied().unwrap_or((1.0, 0.0))
    }
}
