//! The tour of a WAN: a [`story`] told on two [`Sites`] with three links between them.

mod sites;
mod story;

use anyhow::{Context, Result, ensure};

use super::story::{Step, check};
use super::{Interrupt, Mode, Rules, Screen, find_tools, finish};
use crate::load::Source;
use sites::Sites;

const POLICY: &str = include_str!("../../../../../examples/demo/wan.yaml");

const SETTING: &str = "two gateways and three links of 100 Mbit/s, in throwaway network namespaces";
const DIAGRAM: &str = "
             +--------+-- link1 --+--------+
  client ----| branch |-- link2 --|  far   |---- server
             +--------+-- link3 --+--------+
";

const NEXT: [(&str, &str); 2] = [
    ("Change a rule, and see a step fail", "sudo weir demo wan --policy examples/demo/wan.yaml"),
    ("Hold these figures to their targets, and plot them", "sudo make bench BENCH=wan"),
];

/// Whether every step passed. All that it made is gone when it returns.
pub fn run(given: Option<Source>, json: bool, interrupt: &Interrupt) -> Result<bool> {
    let screen = Screen::new(json);
    let rules = Rules::prepare(given, POLICY)?;
    ensure!(weir_lab::is_root(), "the wan demo needs root, since its gateways run in network namespaces");
    find_tools("wan", &[("ip", "iproute2")])?;
    screen.opening("weir demo wan", SETTING, DIAGRAM, &rules)?;
    let sites = Sites::start(&rules).context("cannot set up the demo")?;
    let mut steps = Vec::new();
    for scene in &story::SCENES {
        interrupt.check()?;
        screen.begin(steps.len() + 1, scene.title)?;
        // A connection that is refused, breaks or stalls is something that a host saw.
        let checks = (scene.act)(&sites).unwrap_or_else(|error| vec![check("client", false, format!("{error:#}"))]);
        interrupt.check()?;
        let step = Step::new(scene.name, checks);
        screen.step(&step)?;
        steps.push(step);
    }
    finish(&screen, Mode::Live, steps, &NEXT)
}
