//! The preferred one of two links dies silently under a download, and comes back.
//!
//! Each turn has a lab of its own, since damping would remember the turn before.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use weir_lab::wan::trial::Outage;
use weir_lab::wan::{Kind, STALL};

use super::testbed::{Mechanism, Setup};
use super::{plot, take_turns};
use crate::report::{Figure, Series, Target};
use crate::rig::{Rig, side_by_side};

const SHORT: Duration = Duration::from_millis(1500);
/// By then, TCP that backs off tries only every 13 s.
const LONG: Duration = Duration::from_secs(15);
const REPAIRED: Target = Target::AtMost(0.3);
const BACK_IN_USE: Target = Target::AtMost(0.4);

/// The peer is last.
const SETUPS: [Setup; 7] = [
    Setup::of(Mechanism::Handoff),
    Setup { kind: Kind::Direct, ..Setup::of(Mechanism::Handoff) },
    Setup { bfd: 100, ..Setup::of(Mechanism::Handoff) },
    Setup::of(Mechanism::Aware),
    Setup::of(Mechanism::AwareAndPrompt),
    Setup::of(Mechanism::Proxy),
    Setup::of(Mechanism::Linux),
];
const RETURNING: [Mechanism; 3] = [Mechanism::Handoff, Mechanism::Aware, Mechanism::Proxy];

pub struct Measure {
    pub name: &'static str,
    read: fn(&Outage) -> Option<f64>,
    /// For handoff with the usual BFD.
    target: Target,
    /// For handoff with BFD at 100 ms, in the paper's table 3.2.
    published: f64,
}

pub const MEASURES: [Measure; 4] = [
    Measure { name: "throughput, on failure", read: |it| it.failure().throughput, target: REPAIRED, published: 0.63 },
    Measure { name: "latency, on failure", read: |it| it.failure().latency, target: REPAIRED, published: 0.56 },
    Measure {
        name: "throughput, on recovery",
        read: |it| it.recovery().throughput,
        target: Target::None,
        published: 0.42,
    },
    Measure { name: "latency, on recovery", read: |it| it.recovery().latency, target: Target::None, published: 0.0 },
];

impl Measure {
    pub fn samples(&self, outages: &[Outage]) -> Vec<f64> {
        samples(outages, self.read)
    }
}

pub fn run(rig: &Rig, plot: &Path) -> Result<Vec<Figure>> {
    let outages = take_turns(rig, &SETUPS, |&setup| stage(rig, setup, SHORT))?;
    let named = Vec::from_iter(SETUPS.iter().zip(&outages).map(|(setup, outages)| (setup.name(), &outages[..])));
    std::fs::write(plot, plot::draw(&named)).with_context(|| format!("cannot write {}", plot.display()))?;
    eprintln!("wan: the plot is {}", plot.display());

    let (linux, mut figures) = (&outages[SETUPS.len() - 1], Vec::new());
    let beside_linux = |title: String, ours: &[Outage], read: fn(&Outage) -> Option<f64>, target| {
        Figure::new(title, "s", samples(ours, read), Series::new(Mechanism::Linux.name(), samples(linux, read)), target)
    };
    for (setup, ours) in SETUPS.into_iter().zip(&outages).take(SETUPS.len() - 1) {
        let (name, is_handoff) = (setup.name(), setup.mechanism == Mechanism::Handoff);
        let if_usual = |target| if setup.bfd == Setup::USUAL_BFD { target } else { Target::None };
        for measure in &MEASURES {
            let title = format!("{name}: repair of {}", measure.name);
            figures.push(if is_handoff {
                let paper = Series::new("Zhang's, with BFD at 100 ms", vec![measure.published; ours.len()]);
                Figure::new(title, "s", measure.samples(ours), paper, if_usual(measure.target))
            } else {
                beside_linux(title, ours, measure.read, Target::None)
            });
        }
        if !is_handoff {
            let title = format!("{name}: longest pause of the other subflow");
            figures.push(beside_linux(title, ours, Outage::longest_pause, Target::AtMost(STALL)));
        }
        figures.push(beside_linux(back_in_use(&name, SHORT), ours, Outage::back_in_use, if_usual(BACK_IN_USE)));
    }
    Ok(figures)
}

/// Once, and two at a time, since it is mostly waiting. More would compete for two cores.
pub fn after_long_outage(rig: &Rig) -> Result<Vec<Figure>> {
    let mechanisms = [&RETURNING[..], &[Mechanism::Linux]].concat();
    let pair = |pair: &[Mechanism]| Vec::from_iter(side_by_side(pair.iter(), |&one| stage(rig, Setup::of(one), LONG)));
    let outages = mechanisms.chunks(2).flat_map(pair);
    let times = outages.map(|outage| Ok(samples(&[outage?], Outage::back_in_use))).collect::<Result<Vec<_>>>()?;
    let linux = Series::new(Mechanism::Linux.name(), times[RETURNING.len()].clone());
    let figure = |(mechanism, time): (Mechanism, _)| {
        Figure::new(back_in_use(&mechanism.name(), LONG), "s", time, linux.clone(), BACK_IN_USE)
    };
    Ok(RETURNING.into_iter().zip(times).map(figure).collect())
}

fn stage(rig: &Rig, setup: Setup, length: Duration) -> Result<Outage> {
    let testbed = setup.start(rig, 2)?;
    let meanwhile = |_: &_| if length == LONG { testbed.wan.forget_neighbours(1) } else { Ok(()) };
    let outage =
        Outage::stage(&testbed.wan, 1, testbed.download()?, length, meanwhile).with_context(|| setup.name())?;
    testbed.note_false_alarms([2]).map(|()| outage)
}

fn back_in_use(name: &str, outage: Duration) -> String {
    format!("{name}: link back in use, after {} s down", outage.as_secs_f64())
}

/// What never happened took for ever.
fn samples(outages: &[Outage], read: fn(&Outage) -> Option<f64>) -> Vec<f64> {
    outages.iter().map(|outage| read(outage).unwrap_or(f64::INFINITY)).collect()
}
