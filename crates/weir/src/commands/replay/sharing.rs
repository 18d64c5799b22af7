//! How far the rules let several workers play a capture apart.
//!
//! A capture has an order that a network does not: an answer is in it whether or not its question has been switched
//! yet. Where one worker's packets depend on another's, keeping that order would be slower than using one worker.

use weir_engine::{Action, Pipeline, SECOND, port};

/// Why the rules need one worker, if they do. With `looping`, speed counts for more than the detectors' last packet.
pub fn needs_one_worker(pipeline: &Pipeline, track: bool, looping: bool) -> Option<&'static str> {
    let tracks = track
        || pipeline.uses_facts()
        || has_action(pipeline, |action| matches!(action, Action::Ct(_) | Action::Security(_)));
    if tracks && pipeline.changes_tuples() {
        Some("the rules rewrite tracked packets, and their replies must find them as captured")
    } else if has_action(pipeline, |action| matches!(action, Action::Output(port::NORMAL) | Action::Normal(_))) {
        Some("`normal` learns addresses in capture order")
    } else if changes_tables(pipeline) {
        Some("rules time out and are learned in capture order")
    } else if pipeline.uses_identities() {
        Some("names are learned in capture order")
    } else if !looping && merges_counts(pipeline) {
        Some("the detectors are exact only then; with --loop, all workers are used")
    } else {
        None
    }
}

/// How far the workers' clocks may be apart.
pub fn max_skew(pipeline: &Pipeline) -> u64 {
    if merges_counts(pipeline) { SECOND / 100 } else { u64::MAX }
}

pub fn has_action(pipeline: &Pipeline, wanted: impl Fn(&Action) -> bool) -> bool {
    pipeline
        .rules()
        .iter()
        .flat_map(|rule| &rule.actions)
        .chain(pipeline.groups.actions())
        .flat_map(Action::within)
        .any(wanted)
}

/// Whether rules may come or go while the capture plays.
pub fn changes_tables(pipeline: &Pipeline) -> bool {
    learns(pipeline) || pipeline.rules().iter().any(|rule| rule.life.has_timeout())
}

/// Whether packets may ask for that.
pub fn learns(pipeline: &Pipeline) -> bool {
    has_action(pipeline, |action| matches!(action, Action::Learn(_) | Action::FinTimeout { .. }))
}

/// Whether workers pool what their detectors count, which takes some milliseconds.
fn merges_counts(pipeline: &Pipeline) -> bool {
    has_action(pipeline, |action| matches!(action, Action::Security(action) if action.spans_connections()))
}
