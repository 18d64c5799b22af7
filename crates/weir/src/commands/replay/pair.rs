//! One capture through two sets of rules, each on a switch of its own.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use weir_engine::{Decision, Event, Pipeline, Settings, Switch};

use super::SEED;
use super::crew::Crew;
use super::files::{Captures, Progress};
use super::intake::Intake;
use super::sharing;
use super::store::{Shift, Store};

/// Gives `visit` each decision, with the position of the pipeline that made it. Every dropped packet has its own.
pub fn side_by_side(
    capture: &Path,
    pipelines: &[Arc<Pipeline>; 2],
    mut visit: impl FnMut(usize, Decision),
) -> Result<()> {
    let switch = || Switch::new(Settings { seed: SEED, decisions: true, fold_alerts: false, ..Settings::default() });
    let switches = [switch(), switch()];
    let crew = |side: usize| Crew::new(&switches[side], &pipelines[side], 1, false);
    let mut crews = [crew(0)?, crew(1)?];
    let (mut captures, mut intake) =
        (Captures::open(&[capture.into()])?, Intake::new(switches[0].clone(), None, false));
    let mut store = Arc::new(Store::new(1, sharing::max_skew(&pipelines[0])));
    let mut hand_over = |side, crew: &mut Crew| {
        for event in crew.lanes().iter_mut().flat_map(|lane| lane.outbox.events.drain(..)) {
            if let Event::Decision(decision) = event {
                visit(side, *decision);
            }
        }
    };
    loop {
        let filling = Arc::make_mut(&mut store);
        filling.clear();
        match captures.read(false, |record| intake.add(record, filling))? {
            Progress::Done => break,
            Progress::EndOfFile => intake.end_file(filling),
            _ => {}
        }
        for slice in 0..store.slices().len() {
            for (side, crew) in crews.iter_mut().enumerate() {
                crew.play(&store, slice, Shift::default())?;
                hand_over(side, crew);
            }
        }
    }
    for (side, crew) in crews.iter_mut().enumerate() {
        let mut is_finished = false;
        while !is_finished {
            is_finished = crew.finish();
            hand_over(side, crew);
        }
    }
    captures.bar().finish_and_clear();
    intake.timeline.warn();
    Ok(())
}
