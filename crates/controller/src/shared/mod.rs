//! What all weir switches and engines have in common: detectors' clusters, identities, and who is in quarantine.
//!
//! Each has a [`Part`](crate::Part), and a [`Member`] that is its counterpart on a switch. Times in notes are relative, so
//! clocks need not agree. A switch's notes may be lost, and it goes on by itself without a master.

pub mod clusters;
pub mod identities;
pub mod quarantine;
#[cfg(test)]
mod tests;

use weir_engine::Switch;
use weir_inspect::monitor::spanning::Envoy;

use crate::note::Note;
use crate::{Dpid, Fabric, Kind};

/// What a member needs of the switch that it runs on.
pub trait Premises {
    fn switch(&self) -> &Switch;

    /// On the engine's clock.
    fn now(&self) -> u64;

    /// Sets its time, and [shows](weir_engine::Worker::confer) it to the detectors.
    fn confer(&self, envoy: Envoy) -> Envoy;

    /// False if no master will get it.
    fn tell(&self, note: &Note) -> bool;
}

pub trait Member {
    fn hear(&mut self, note: &Note, premises: &dyn Premises);

    /// Every [`TICK`](crate::TICK).
    fn tick(&mut self, premises: &dyn Premises);
}

pub fn members() -> [Box<dyn Member>; 3] {
    [Box::<clusters::Delegate>::default(), Box::<identities::Informant>::default(), Box::<quarantine::Ward>::default()]
}

/// The weir switches and engines that can be told something.
fn listeners(fabric: &Fabric) -> Vec<Dpid> {
    let listening = fabric.switches.iter().filter(|(_, switch)| switch.is_connected && switch.kind != Kind::Stock);
    listening.map(|(&dpid, _)| dpid).collect()
}

fn listens(fabric: &Fabric, switch: Dpid) -> bool {
    fabric.kind(switch).is_some_and(|kind| kind != Kind::Stock)
}
