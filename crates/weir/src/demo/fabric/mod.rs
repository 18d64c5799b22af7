//! The tour of a fabric: a [`story`] told on a [`Campus`] of weir switches, Open vSwitch, three controllers and etcd.

mod campus;
mod story;
mod takeover;

use anyhow::{Context, Result};

use super::{Interrupt, Mode, Tour, finish, step};
use crate::load::Source;
use campus::Campus;

const TOUR: Tour = Tour {
    name: "fabric",
    policy: include_str!("../../../../../examples/demo/fabric.yaml"),
    setting: "six switches, three controllers and etcd, in throwaway network namespaces",
    diagram: DIAGRAM,
    in_namespaces: "switches",
    tools: &[
        ("ip", "iproute2"),
        ("ethtool", "ethtool"),
        ("ovs-vswitchd", "openvswitch-switch"),
        ("etcd", "etcd-server"),
    ],
};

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

/// Whether every step passed. All that it made is gone when it returns.
pub fn run(given: Option<Source>, json: bool, interrupt: &Interrupt) -> Result<bool> {
    let (screen, rules) = TOUR.open(given, json)?;
    let campus = Campus::start(&rules, interrupt).context("cannot set up the demo")?;
    let steps = step::play(&story::SCENES, &screen, interrupt, |act| act(&campus))?;
    finish(&screen, Mode::Live, steps, &NEXT)
}
