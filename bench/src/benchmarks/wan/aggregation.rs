//! One connection over three links.

use std::time::Duration;

use anyhow::Result;
use weir_lab::wan::Kind;
use weir_lab::wan::trial::steady_rate;

use super::take_turns;
use super::testbed::{MBITS, Mechanism, Setup};
use crate::report::{Figure, Series, Target};
use crate::rig::Rig;

const LINKS: u8 = 3;
const LENGTH: Duration = Duration::from_millis(2500);
/// The peer is first.
const MECHANISMS: [Mechanism; 3] = [Mechanism::Linux, Mechanism::Aware, Mechanism::Proxy];

pub fn run(rig: &Rig) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for (kind, links) in [(Kind::Direct, "direct links"), (Kind::Tunnel, "tunnels")] {
        let start = |mechanism| Setup { kind, ..Setup::of(mechanism) }.start(rig, LINKS.into());
        let testbeds = MECHANISMS.into_iter().map(start).collect::<Result<Vec<_>>>()?;
        let rates = take_turns(rig, &testbeds, |testbed| {
            let download = testbed.download()?;
            let rate = steady_rate(&download, LENGTH);
            download.finish().map(|_| rate)
        })?;
        testbeds.iter().try_for_each(|testbed| testbed.note_false_alarms(1..=LINKS))?;
        let sum = Series::new("The sum of the links", vec![f64::from(MBITS * u32::from(LINKS)); rates[0].len()]);
        let linux = Series::new(Mechanism::Linux.name(), rates[0].clone());
        for (mechanism, rates) in MECHANISMS.into_iter().zip(rates).skip(1) {
            let title = format!("{}: one connection over {LINKS} {links}", mechanism.name());
            figures.push(Figure::new(&title, "Mbit/s", rates.clone(), sum.clone(), Target::RatioAtLeast(0.9)));
            figures.push(Figure::new(title, "Mbit/s", rates, linux.clone(), Target::None));
        }
    }
    Ok(figures)
}
