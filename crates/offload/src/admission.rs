//! The one interface to every strategy.
//!
//! A strategy says which connections it wants. The rules that they share are here: no more entries than slots, no more
//! installs than the rate, and a free slot before an idle entry before a busy one. The caller owns the real table and
//! says what became of it, so an install that fails leaves nothing to undo.

use crate::budget::Budget;
use crate::slots::Slots;
use crate::strategy::{Busiest, Predictor, SamplePlus, Sampler, passes_threshold};
use crate::{Decision, FlowId, SharedModel, Sighting, Strategy};

#[derive(Clone)]
pub struct Config {
    pub strategy: Strategy,
    pub slots: usize,
    /// Installs a second.
    pub rate: f64,
    /// The caller leaves [idle](crate::IDLE) entries in place, to be replaced when their slots are needed.
    pub keep_idle: bool,
    pub model: SharedModel,
    pub seed: u64,
}

pub struct Admission {
    chooser: Chooser,
    slots: Slots,
    budget: Budget,
}

enum Chooser {
    Busiest(Busiest),
    Threshold,
    Sample(Sampler),
    SamplePlus(SamplePlus),
    Predict(Predictor),
}

impl Admission {
    pub fn new(Config { strategy, slots, rate, keep_idle, model, seed }: Config) -> Self {
        let chooser = match strategy {
            Strategy::Default => Chooser::Busiest(Busiest::new(slots, seed)),
            Strategy::Threshold => Chooser::Threshold,
            Strategy::Sample => Chooser::Sample(Sampler::new(seed)),
            Strategy::SamplePlus => Chooser::SamplePlus(SamplePlus::new(slots, seed)),
            Strategy::Predict => Chooser::Predict(Predictor::new(model, slots, seed)),
        };
        Self { chooser, slots: Slots::new(slots, keep_idle), budget: Budget::new(rate) }
    }

    /// Anything but `Stay` counts against the rate, but takes no slot until [`installed`](Self::installed).
    #[inline]
    pub fn see(&mut self, sighting: &Sighting) -> Decision {
        let wanted = match &mut self.chooser {
            Chooser::Busiest(_) => !Busiest::is_tiny(sighting),
            Chooser::Threshold => passes_threshold(sighting),
            Chooser::Sample(sampler) => sampler.picks(sighting.packets),
            Chooser::SamplePlus(sampler) => sampler.wants(sighting, &mut self.slots),
            Chooser::Predict(predictor) => predictor.wants(sighting),
        };
        if wanted { self.place(sighting) } else { Decision::Stay }
    }

    fn place(&mut self, sighting: &Sighting) -> Decision {
        self.slots.advance(sighting.now);
        self.budget.advance(sighting.now);
        let decision = match &mut self.chooser {
            Chooser::Busiest(busiest) => busiest.place(sighting, &mut self.slots, &self.budget),
            _ => self.slots.vacancy(),
        };
        let changes_something = decision != Decision::Stay && decision != Decision::Replace(sighting.flow);
        if changes_something && self.budget.spend() { decision } else { Decision::Stay }
    }

    /// The flow has a slot now. It need not have been seen: a restart adopts entries.
    pub fn installed(&mut self, flow: FlowId, now: u64) {
        self.slots.advance(now);
        let heat = match &self.chooser {
            Chooser::Busiest(busiest) => busiest.heat(flow),
            _ => None,
        };
        self.slots.insert(flow, heat.unwrap_or_default(), now);
    }

    /// The flow's entry has carried `bytes` since the last call.
    pub fn used(&mut self, flow: FlowId, bytes: u64, now: u64) {
        self.slots.advance(now);
        self.slots.credit(flow, bytes, now);
    }

    /// Harmless for a flow without a slot.
    pub fn freed(&mut self, flow: FlowId) {
        if let (Some(heat), Chooser::Busiest(busiest)) = (self.slots.remove(flow), &mut self.chooser) {
            busiest.take_back(flow, heat);
        }
    }
}
