//! The tour of service chains: a [`story`] told on a [`Campus`] of two switches and four unmodified functions.

mod campus;
mod story;

use anyhow::{Context, Result};

use super::{Interrupt, Mode, Tour, finish, step};
use crate::load::Source;
use campus::Campus;

const TOUR: Tour = Tour {
    name: "chain",
    policy: include_str!("../../../../../examples/demo/chain.yaml"),
    setting: "two switches and four unmodified functions, each in a throwaway network namespace",
    diagram: DIAGRAM,
    in_namespaces: "functions",
    tools: &[("ip", "iproute2"), ("nft", "nftables"), ("tcpdump", "tcpdump")],
};

const DIAGRAM: &str = "
  laptop ---[    east    ]=== VXLAN ===[    west    ]--- web
              ||      ||                 ||      ||
              fw    tcpdump              ids     nat
          (nftables)                   (weir) (nftables)
";

const NEXT: [(&str, &str); 2] = [
    ("Change the chain, and see a step fail", "sudo weir demo chain --policy examples/demo/chain.yaml"),
    ("Plan larger chains, with reasons", "weir chain plan examples/chains.yaml"),
];

/// Whether every step passed. All that it made is gone when it returns.
pub fn run(given: Option<Source>, json: bool, interrupt: &Interrupt) -> Result<bool> {
    let (screen, rules) = TOUR.open(given, json)?;
    let campus = Campus::start(&rules, interrupt).context("cannot set up the demo")?;
    let steps = step::play(&story::SCENES, &screen, interrupt, |act| act(&campus, &rules))?;
    finish(&screen, Mode::Live, steps, &NEXT)
}
