//! The tour of a fabric: a [`story`] told on a [`Campus`] of weir switches, Open vSwitch, three controllers and etcd.

mod campus;
mod story;
mod takeover;

use anyhow::{Context, Result, ensure};

use super::story::Step;
use super::{Interrupt, Mode, Rules, Screen, find_tools, finish};
use crate::load::Source;
use campus::Campus;

const POLICY: &str = include_str!("../../../../../examples/demo/fabric.yaml");

const SETTING: &str = "six switches, three controllers and etcd, in throwaway network namespaces";
const DIAGRAM: &str = "
                [spine1: weir]        [spine2: Open vSwitch]       c1  c2  c3
                 each leaf has a link to each spine                   etcd

  [leaf1: weir]   [leaf2: weir]   [leaf3: Open vSwitch]   [leaf4: Open vSwitch]
   laptop          web             backup                  db, clerk
   intruder        helper          [engine: weir]          kiosk
";

const NEXT: [(&str, &str); 2] = [
    ("Change a rule, and see a step fail", "sudo weir demo fabric --policy examples/demo/fabric.yaml"),
    ("Choose a threshold for the flood guard", "weir controller tune --help"),
];

const TOOLS: [(&str, &str); 4] =
    [("ip", "iproute2"), ("ethtool", "ethtool"), ("ovs-vswitchd", "openvswitch-switch"), ("etcd", "etcd-server")];

/// Whether every step passed. All that it made is gone when it returns.
pub fn run(given: Option<Source>, json: bool, interrupt: &Interrupt) -> Result<bool> {
    let screen = Screen::new(json);
    let rules = Rules::prepare(given, POLICY)?;
    ensure!(weir_lab::is_root(), "the fabric demo needs root, since its switches run in network namespaces");
    find_tools("fabric", &TOOLS)?;
    screen.opening("weir demo fabric", SETTING, DIAGRAM, &rules)?;
    let campus = Campus::start(&rules, interrupt).context("cannot set up the demo")?;
    let mut steps = Vec::new();
    for scene in &story::SCENES {
        interrupt.check()?;
        screen.begin(steps.len() + 1, scene.title)?;
        let step = Step::new(scene.name, (scene.act)(&campus)?);
        screen.step(&step)?;
        steps.push(step);
    }
    finish(&screen, Mode::Live, steps, &NEXT)
}
