//! A download over two links, of which the preferred one is up for a second and down for the next.

use std::time::{Duration, Instant};

use anyhow::Result;
use weir_lab::wan::trial::{flap, rates};

use super::take_turns;
use super::testbed::{Mechanism, Setup};
use crate::report::{Figure, Series, Target};
use crate::rig::{Rig, side_by_side};

const PERIOD: Duration = Duration::from_secs(1);
const HALF: u64 = 40_000_000;
const MECHANISMS: [Mechanism; 3] = [Mechanism::Handoff, Mechanism::Aware, Mechanism::Proxy];
/// Once damping keeps the link out, both sides do the same, and differ by this much either way.
const NO_SLOWER: Target = Target::RatioAtLeast(0.99);

pub fn run(rig: &Rig) -> Result<Vec<Figure>> {
    let outcomes = take_turns(rig, &MECHANISMS, |&mechanism| {
        side_by_side([true, false].into_iter(), |flaps| download(rig, mechanism, flaps)).collect::<Result<Vec<_>>>()
    })?;
    let mut figures = Vec::new();
    for (mechanism, rounds) in MECHANISMS.into_iter().zip(outcomes) {
        for (nth, part) in ["all of a download", "its second half"].into_iter().enumerate() {
            let [flapping, alone] = [0, 1].map(|side: usize| rounds.iter().map(|round| round[side][nth]).collect());
            let title = format!("{}: a link flaps, {part}", mechanism.name());
            figures.push(Figure::new(
                title,
                "Mbit/s",
                flapping,
                Series::new("The healthy link alone", alone),
                NO_SLOWER,
            ));
        }
    }
    Ok(figures)
}

/// The rate of the whole, and of the second half.
fn download(rig: &Rig, mechanism: Mechanism, flaps: bool) -> Result<[f64; 2]> {
    let testbed = Setup::of(mechanism).start(rig, if flaps { 2 } else { 1 })?;
    let download = testbed.download()?;
    let halves = if flaps {
        flap(testbed.wan.link(1), PERIOD, &download, &[HALF; 2])?.0
    } else {
        let start = Instant::now();
        download.wait_for_more(2 * HALF)?;
        rates(&download, start, &[HALF; 2])
    };
    download.finish()?;
    testbed.note_false_alarms([if flaps { 2 } else { 1 }])?;
    Ok([2.0 / (halves[0].recip() + halves[1].recip()), halves[1]])
}
