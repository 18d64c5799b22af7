//! The tour of service chains: a [`story`] told on a [`Campus`] of two switches and four unmodified functions.

mod campus;
mod story;

use anyhow::{Context, Result, ensure};

use super::story::Step;
use super::{Interrupt, Mode, Rules, Screen, find_tools, finish};
use crate::load::Source;
use campus::Campus;

const POLICY: &str = include_str!("../../../../../examples/demo/chain.yaml");

const SETTING: &str = "two switches and four unmodified functions, each in a throwaway network namespace";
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

const TOOLS: [(&str, &str); 3] = [("ip", "iproute2"), ("nft", "nftables"), ("tcpdump", "tcpdump")];

/// Whether every step passed. All that it made is gone when it returns.
pub fn run(given: Option<Source>, json: bool, interrupt: &Interrupt) -> Result<bool> {
    let screen = Screen::new(json);
    let rules = Rules::prepare(given, POLICY)?;
    ensure!(weir_lab::is_root(), "the chain demo needs root, since its functions run in network namespaces");
    find_tools("chain", &TOOLS)?;
    screen.opening("weir demo chain", SETTING, DIAGRAM, &rules)?;
    let campus = Campus::start(&rules, interrupt).context("cannot set up the demo")?;
    let mut steps = Vec::new();
    for scene in &story::SCENES {
        interrupt.check()?;
        screen.begin(steps.len() + 1, scene.title)?;
        let step = Step::new(scene.name, (scene.act)(&campus, &rules)?);
        screen.step(&step)?;
        steps.push(step);
    }
    finish(&screen, Mode::Live, steps, &NEXT)
}
