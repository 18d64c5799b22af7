//! The strategy that asks a model, once for each flow.

use super::passes_threshold;
use crate::memo::Memo;
use crate::{SharedModel, Sighting};

pub struct Predictor {
    model: SharedModel,
    verdicts: Memo<bool>,
}

impl Predictor {
    pub fn new(model: SharedModel, slots: usize, seed: u64) -> Self {
        Self { model, verdicts: Memo::new(slots, seed) }
    }

    #[inline]
    pub fn wants(&mut self, sighting: &Sighting) -> bool {
        self.verdicts.get(sighting).unwrap_or_else(|| self.ask(sighting))
    }

    fn ask(&mut self, sighting: &Sighting) -> bool {
        let Some(large) = self.model.predicts_large(&sighting.features) else { return passes_threshold(sighting) };
        self.verdicts.set(sighting, large);
        large
    }
}
