//! The strategy that asks a model, once for each flow.

use super::passes_threshold;
use crate::memo::Memo;
use crate::model::ModelReader;
use crate::{SharedModel, Sighting};

pub struct Predictor {
    model: ModelReader,
    verdicts: Memo<bool>,
}

impl Predictor {
    pub fn new(model: SharedModel, slots: usize, seed: u64) -> Self {
        Self { model: model.reader(), verdicts: Memo::new(slots, seed) }
    }

    #[inline]
    pub fn wants(&mut self, sighting: &Sighting) -> bool {
        let Some(model) = self.model.load() else { return passes_threshold(sighting) };
        self.verdicts.get(sighting).unwrap_or_else(|| {
            let large = model.predicts_large(&sighting.features);
            self.verdicts.set(sighting, large);
            large
        })
    }
}
