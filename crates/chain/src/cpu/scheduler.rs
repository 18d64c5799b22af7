//! The min-max cache scheduler (Durner, algorithm 4), extended to loads that change.
//!
//! It knows nothing of the parties but their loads. All begin by sharing the cache. In each step the busiest gets one
//! more way to itself, and in the end the allocation with the lowest peak stays. The paper does that once, and only ever
//! takes from the shared ways. Here:
//!
//! - A way comes from whoever is idlest, be that the sharers or a party that got it in an earlier search.
//! - No allocation is tried twice, and a search ends after a few steps without a gain. So a party that cache does not
//!   help cannot starve the others on the way.
//! - A party's first grant is one way more than it fills, where the paper rounds down and so at first makes it worse.
//! - When the loads have shifted, a new search starts from the present allocation. Each also tries plain sharing.
//! - An idle party gives all its ways back at once.
//!
//! Load that moves during a search can make the wrong allocation look best. Its loads are then not found again, which
//! counts as a shift.

use super::Limits;

/// Below this load a party needs no help.
const IDLE: f64 = 0.2;
/// A smaller gain is taken for noise.
const GAIN: f64 = 0.003;
/// The steps without a gain that end a search.
const PATIENCE: u32 = 7;
/// A change in any load by this much, for so many steps, is a shift.
const SHIFT: f64 = 0.05;
const SHIFT_STEPS: u32 = 2;
/// The most allocations in one search.
const MAX_TRIED: usize = 64;

/// One party in one step, once the last change has taken effect.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    /// From 0 to 1.
    pub load: f64,
    /// In ways, how much of the cache it fills, if the hardware tells.
    pub occupancy: Option<f64>,
}

/// The ways that each party has to itself. Those with 0 share the rest.
type Allocation = Vec<u32>;

pub struct Scheduler {
    limits: Limits,
    /// The hardware has only so many classes. A party without one can only share.
    may_own: Vec<bool>,
    own: Allocation,
    /// The best of the last search, with its loads.
    best: (Allocation, Vec<f64>),
    phase: Phase,
}

enum Phase {
    Searching { tried: Vec<Allocation>, fruitless: u32 },
    Resting { shifted: u32 },
}

impl Scheduler {
    pub fn new(limits: Limits, may_own: Vec<bool>) -> Self {
        let own = vec![0; may_own.len()];
        Self { limits, may_own, best: (own.clone(), Vec::new()), own, phase: Phase::search() }
    }

    /// The ways that each party has to itself.
    pub fn own(&self) -> &[u32] {
        &self.own
    }

    pub fn is_resting(&self) -> bool {
        matches!(self.phase, Phase::Resting { .. })
    }

    /// Takes a reading of each party under the present allocation, and moves on to the next.
    pub fn step(&mut self, readings: &[Reading]) {
        if readings.len() != self.own.len() {
            return;
        }
        let loads: Vec<_> = readings.iter().map(|reading| reading.load).collect();
        let active: Allocation =
            self.own.iter().zip(&loads).map(|(&own, &load)| if load < IDLE { 0 } else { own }).collect();
        if let Phase::Resting { shifted } = &mut self.phase {
            let has_moved = |(&now, &then): (&f64, &f64)| (now - then).abs() > SHIFT && now.max(then) >= IDLE;
            *shifted = if loads.iter().zip(&self.best.1).any(has_moved) { *shifted + 1 } else { 0 };
            if *shifted >= SHIFT_STEPS {
                (self.phase, self.own) = (Phase::search(), active);
            }
            return;
        }
        let moves = if peak(&loads) < IDLE { Vec::new() } else { self.moves(readings) };
        let Phase::Searching { tried, fruitless } = &mut self.phase else { return };
        let sharing = vec![0; loads.len()];
        // Ways are withheld from the rest of the machine only for a gain.
        let margin = if self.own == sharing { -GAIN } else { GAIN };
        if tried.is_empty() || peak(&loads) < peak(&self.best.1) - margin {
            (self.best, *fruitless) = ((self.own.clone(), loads), 0);
        } else {
            *fruitless += 1;
        }
        tried.push(self.own.clone());
        let goes_on = *fruitless < PATIENCE && tried.len() < MAX_TRIED;
        match moves.into_iter().filter(|_| goes_on).chain([sharing]).find(|next| !tried.contains(next)) {
            Some(next) => self.own = next,
            None => (self.own, self.phase) = (self.best.0.clone(), Phase::Resting { shifted: 0 }),
        }
    }

    /// The allocations that give the busiest party more, the most promising first.
    fn moves(&self, readings: &[Reading]) -> Vec<Allocation> {
        let Limits { ways, spare, least } = self.limits;
        let mut parties: Vec<_> = (0..readings.len()).collect();
        parties.sort_by(|&one, &other| readings[one].load.total_cmp(&readings[other].load));
        let Some(busiest) = parties.pop() else { return Vec::new() };
        let (owners, sharers): (Vec<_>, Vec<_>) = parties.into_iter().partition(|&party| self.own[party] > 0);
        // None stands for the shared ways, which are as busy as the busiest that uses them.
        let mut donors: Vec<_> = owners.into_iter().map(Some).collect();
        let shared_load = sharers.last().map_or(0.0, |&party| readings[party].load);
        donors.insert(donors.iter().flatten().filter(|&&party| readings[party].load < shared_load).count(), None);
        // One that has needed a way in this search would only ask for it back.
        let start = match &self.phase {
            Phase::Searching { tried, .. } => tried.first().unwrap_or(&self.own),
            Phase::Resting { .. } => &self.own,
        };
        donors.sort_by_key(|donor| donor.is_some_and(|party| self.own[party] > start[party]));
        let shared = ways - self.own.iter().sum::<u32>();
        let wanted = match (self.own[busiest], readings[busiest].occupancy) {
            (0, Some(filled)) => filled.min(ways.into()) as u32 + 1,
            (0, None) => (shared / (sharers.len() as u32 + 1) + 1).min(spare - (ways - shared)),
            (own, _) => own + 1,
        };
        let mut moves = Vec::new();
        for donor in donors {
            let mut next = self.own.clone();
            if let Some(donor) = donor {
                next[donor] = if next[donor] > least { next[donor] - 1 } else { 0 };
            }
            let mut granted = next.clone();
            granted[busiest] = wanted.max(least);
            moves.extend((self.may_own[busiest] && granted.iter().sum::<u32>() <= spare).then_some(granted));
            // A sharer also gains by a way that becomes shared.
            moves.extend((next[busiest] == 0 && donor.is_some()).then_some(next));
        }
        moves
    }
}

impl Phase {
    fn search() -> Self {
        Self::Searching { tried: Vec::new(), fruitless: 0 }
    }
}

fn peak(loads: &[f64]) -> f64 {
    loads.iter().copied().fold(0.0, f64::max)
}
