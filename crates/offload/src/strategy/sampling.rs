//! Strategies that look at a random few of the packets, which mostly belong to large flows.

use fastrand::Rng;

use crate::memo::Memo;
use crate::slots::Slots;
use crate::{IDLE, SECOND, Sighting};

const ONE_IN: f64 = 50.0;
/// Sample+ grows choosier once less than this share of the table is left.
const NEARLY_FULL: f64 = 0.1;
/// The time constant of its average of new flows.
const MEMORY: f64 = SECOND as f64;

/// Picks each packet with the same chance. It draws the gap to the next pick, so the packets between cost a subtraction.
pub struct Sampler {
    random: Rng,
    gap: u64,
}

impl Sampler {
    pub fn new(seed: u64) -> Self {
        let mut sampler = Self { random: Rng::with_seed(seed), gap: 0 };
        sampler.draw_gap();
        sampler
    }

    /// Whether any of the next `packets` is picked.
    #[inline]
    pub fn picks(&mut self, packets: u64) -> bool {
        let picked = packets > self.gap;
        if picked {
            self.draw_gap();
        } else {
            self.gap -= packets;
        }
        picked
    }

    fn draw_gap(&mut self) {
        self.gap = ((1.0 - self.random.f64()).ln() / (1.0 - 1.0 / ONE_IN).ln()) as u64;
    }
}

/// Durner's Sample+. A sampled flow is taken with the chance that would just fill the table, times the number of its
/// samples so far.
pub struct SamplePlus {
    sampler: Sampler,
    samples: Memo<u32>,
    new_flows: Rate,
}

impl SamplePlus {
    pub fn new(slots: usize, seed: u64) -> Self {
        Self { sampler: Sampler::new(seed), samples: Memo::new(slots, seed), new_flows: Rate::default() }
    }

    #[inline]
    pub fn wants(&mut self, sighting: &Sighting, slots: &mut Slots) -> bool {
        self.sampler.picks(sighting.packets) && self.judge(sighting, slots)
    }

    fn judge(&mut self, sighting: &Sighting, slots: &mut Slots) -> bool {
        let samples = self.samples.get(sighting).unwrap_or(0).saturating_add(1);
        self.samples.set(sighting, samples);
        let per_nanosecond = self.new_flows.count(u32::from(samples == 1), sighting.now);
        slots.advance(sighting.now);
        let room = (slots.capacity() as f64).min(slots.available() as f64 / NEARLY_FULL);
        // An entry stays for at least the idle time, so this many new flows compete for the room.
        let rivals = per_nanosecond * IDLE as f64;
        self.sampler.random.f64() * rivals < room * f64::from(samples)
    }
}

/// A moving average in which events and time fade alike, so that it is not biased low at the start.
#[derive(Default)]
struct Rate {
    events: f64,
    nanoseconds: f64,
    last: Option<u64>,
}

impl Rate {
    /// Gives the events a nanosecond, or 0 before any time has passed.
    fn count(&mut self, events: u32, now: u64) -> f64 {
        let last = self.last.unwrap_or(now);
        let kept = (-(now.saturating_sub(last) as f64) / MEMORY).exp();
        self.events = self.events * kept + f64::from(events);
        self.nanoseconds = self.nanoseconds * kept + MEMORY * (1.0 - kept);
        self.last = Some(last.max(now));
        if self.nanoseconds > 0.0 { self.events / self.nanoseconds } else { 0.0 }
    }
}
