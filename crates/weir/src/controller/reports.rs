//! What the controller's parts add to the status.

use weir_controller::discovery::Discovery;
use weir_controller::engines;
use weir_controller::hosts::Hosts;
use weir_controller::judge::Judge;
use weir_controller::stock::Stock;
use weir_controller::{Controller, Dpid};

use crate::control::{Drops, EngineWork, Findings};

pub fn findings(controller: &Controller, now: u64) -> Findings {
    let (fabric, stock) = (controller.fabric(), controller.part::<Stock>());
    let counts = |counts: Option<&std::collections::BTreeMap<&str, u64>>| -> Drops {
        counts.into_iter().flatten().map(|(reason, &count)| (reason.to_string(), count)).collect()
    };
    Findings {
        refused_probes: counts(controller.part::<Discovery>().map(Discovery::rejected)),
        refused_hosts: counts(controller.part::<Hosts>().map(Hosts::refused)),
        stock: stock.map(|stock| stock.status(fabric)),
        guard: stock.map(|stock| stock.guard().status(fabric, now)),
    }
}

pub fn warnings(controller: &Controller, switch: Dpid) -> Vec<String> {
    controller.part::<Judge>().map(|judge| judge.warnings(switch)).unwrap_or_default()
}

pub fn engines(controller: &Controller, switch: Dpid) -> Option<EngineWork> {
    let engines::Status { engines: names, bypassed, slots, refused, bypassed_bytes, blocked, detained, overflows } =
        controller.part::<engines::Engines>()?.status(controller.fabric(), switch)?;
    Some(EngineWork { names, bypassed, slots, bypassed_bytes, refused, blocked, detained, overflows })
}
