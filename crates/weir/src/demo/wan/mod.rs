//! The tour of a WAN: a [`story`] told on two [`Sites`] with three links between them.

mod sites;
mod story;

use anyhow::{Context, Result};

use super::{Interrupt, Mode, Tour, finish, step};
use crate::load::Source;
use sites::Sites;

const TOUR: Tour = Tour {
    name: "wan",
    policy: include_str!("../../../../../examples/demo/wan.yaml"),
    setting: "two gateways and three links of 100 Mbit/s, in throwaway network namespaces",
    diagram: DIAGRAM,
    in_namespaces: "gateways",
    tools: &[("ip", "iproute2")],
};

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
    let (screen, rules) = TOUR.open(given, json)?;
    let sites = Sites::start(&rules).context("cannot set up the demo")?;
    // A connection that is refused, breaks or stalls is something that a host saw.
    let seen = |error| vec![step::check("client", false, format!("{error:#}"))];
    let steps = step::play(&story::SCENES, &screen, interrupt, |act| Ok(act(&sites).unwrap_or_else(seen)))?;
    finish(&screen, Mode::Live, steps, &NEXT)
}
