//! Learning on the way, and scoring without hindsight: a model learns from flows that have ended, and is judged on
//! flows that start after that.

use std::sync::Arc;

use serde::Serialize;
use utoipa::ToSchema;

use super::table::Policy;
use super::{Limits, Trace, admission};
use crate::{Admission, Algorithm, Decision, FlowId, Model, Record, SharedModel, Sighting, Strategy, WINDOW};

/// The flows are cut into this many parts by their start, and a model is learned before each part but the first.
const PARTS: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct Score {
    pub scored_flows: usize,
    /// Of the flows predicted to be large, the share that were. None if there were no such predictions.
    pub precision: Option<f64>,
    /// Of the large flows, the share that were predicted.
    pub recall: Option<f64>,
    /// The precision of a blind guess.
    pub large_share: Option<f64>,
}

impl Score {
    fn of<'a>(cases: impl Iterator<Item = (&'a Model, &'a Record)>) -> Self {
        let (mut scored_flows, mut predicted, mut large, mut both) = (0, 0, 0, 0);
        for (model, record) in cases {
            let prediction = model.predicts_large(&record.features);
            scored_flows += 1;
            predicted += usize::from(prediction);
            large += usize::from(record.is_large());
            both += usize::from(prediction && record.is_large());
        }
        let share = |part: usize, whole: usize| (whole > 0).then(|| part as f64 / whole as f64);
        Self {
            scored_flows,
            precision: share(both, predicted),
            recall: share(both, large),
            large_share: share(large, scored_flows),
        }
    }
}

/// Scores, on the last third of the flows to start, a model of those that had ended by then.
pub fn holdout(algorithm: Algorithm, records: &[Record]) -> Score {
    let starts = sorted_starts(records);
    let Some(&cut) = starts.get(starts.len() * 2 / 3) else { return Score::default() };
    let Some(model) = Model::train(algorithm, &ended_before(cut, records)) else { return Score::default() };
    Score::of(records.iter().filter(|record| record.start >= cut).map(|record| (&model, record)))
}

fn sorted_starts(records: &[Record]) -> Vec<u64> {
    let mut starts: Vec<_> = records.iter().map(|record| record.start).collect();
    starts.sort_unstable();
    starts
}

fn ended_before(time: u64, records: &[Record]) -> Vec<Record> {
    records.iter().filter(|record| record.end < time).copied().collect()
}

/// An [`Admission`] whose model is swapped as the trace goes on.
pub struct Learner<'a> {
    trace: &'a Trace,
    admission: Admission,
    shared: SharedModel,
    /// Each with the time from which it applies.
    models: Vec<(u64, Arc<Model>)>,
    swapped_in: usize,
}

impl<'a> Learner<'a> {
    pub fn new(trace: &'a Trace, limits: Limits, algorithm: Algorithm) -> Self {
        let starts = sorted_starts(&trace.flows);
        let learn = |part| {
            let &time = starts.get(starts.len() * part / PARTS)?;
            let mut ended = ended_before(time, &trace.flows);
            ended.sort_by_key(|record| record.end);
            Some((time, Model::train(algorithm, &ended[ended.len().saturating_sub(WINDOW)..])?.into()))
        };
        let (models, shared) = ((1..PARTS).filter_map(learn).collect(), SharedModel::default());
        Self { trace, admission: admission(limits, Strategy::Predict, shared.clone()), shared, models, swapped_in: 0 }
    }

    pub fn score(&self) -> Score {
        let model_at = |time| self.models.iter().rfind(|(from, _)| *from <= time).map(|(_, model)| &**model);
        Score::of(self.trace.flows.iter().filter_map(|record| Some((model_at(record.start)?, record))))
    }
}

impl Policy for Learner<'_> {
    fn reach(&mut self, step: usize) {
        while let Some((_, model)) =
            self.models.get(self.swapped_in).filter(|(from, _)| *from <= self.trace.steps[step].time)
        {
            self.shared.set(model.clone());
            self.swapped_in += 1;
        }
    }

    fn see(&mut self, sighting: &Sighting) -> Decision {
        self.admission.see(sighting)
    }

    fn installed(&mut self, flow: FlowId, now: u64) {
        self.admission.installed(flow, now);
    }

    fn used(&mut self, flow: FlowId, bytes: u64, now: u64) {
        self.admission.used(flow, bytes, now);
    }

    fn freed(&mut self, flow: FlowId) {
        self.admission.freed(flow);
    }
}
