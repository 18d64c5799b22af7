//! Scores the strategies on recorded traffic.
//!
//! A [`Trace`] is played through a model of a [`table`], which treats an [`Admission`] as a switch does: it shows
//! the packets of flows without a slot, and reports the counters of the others every 50 ms.

mod oracle;
mod prediction;
mod table;
mod trace;

use serde::Serialize;
use utoipa::ToSchema;

use crate::{Admission, Algorithm, Config, SharedModel, Strategy};
pub use prediction::{Score, holdout};
pub use trace::{MAX_FLOWS, MAX_STEPS, Recorder, TooLong, Trace};

/// Any fixed number: the same trace gives the same results.
const SEED: u64 = 0x736c_6f74;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub slots: usize,
    /// From a decision until the entry carries packets. The slot is taken meanwhile.
    pub delay: u64,
    /// Installs a second.
    pub rate: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct Outcome {
    pub byte_share: f64,
    pub mean_slots: f64,
    pub peak_slots: usize,
    pub installs: u64,
    pub evictions: u64,
}

/// `Predict` has no model here; see [`predict`].
pub fn strategy(trace: &Trace, limits: Limits, strategy: Strategy) -> Outcome {
    table::play(trace, limits, &mut admission(limits, strategy, SharedModel::default()))
}

/// Plays `Predict` with models that are learned on the way, and scores their predictions.
pub fn predict(trace: &Trace, limits: Limits, algorithm: Algorithm) -> (Outcome, Score) {
    let mut learner = prediction::Learner::new(trace, limits, algorithm);
    (table::play(trace, limits, &mut learner), learner.score())
}

/// What knowing every flow's future achieves.
pub fn oracle(trace: &Trace, limits: Limits) -> Outcome {
    let outcomes =
        oracle::HORIZONS.map(|horizon| table::play(trace, limits, &mut oracle::Oracle::new(trace, limits, horizon)));
    outcomes.into_iter().max_by(|a, b| a.byte_share.total_cmp(&b.byte_share)).unwrap_or_default()
}

fn admission(Limits { slots, rate, .. }: Limits, strategy: Strategy, model: SharedModel) -> Admission {
    Admission::new(Config { strategy, slots, rate, keep_idle: false, model, seed: SEED })
}
