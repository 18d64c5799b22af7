//! How a frame with its VLAN's tag leaves by ports with hosts.

use weir_openflow::flow::WireAction;
use weir_policy::Port;
use weir_wire::numbers::ether;

use crate::plain::{output, vlan};
use crate::{Dpid, Fabric};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spread {
    pub as_it_is: Vec<u32>,
    pub untagged: Vec<u32>,
}

/// A switch's ports with hosts, each with its entry.
pub fn host_ports(fabric: &Fabric, switch: Dpid) -> impl Iterator<Item = (u32, weir_policy::PortId, &Port)> + Clone {
    fabric.ports_of(switch).filter_map(|(&number, port)| Some((number, port.entry?, fabric.policy.port(port.entry?)?)))
}

pub fn carries(port: &Port, id: u16) -> bool {
    carries_all(port) || port.vlan == Some(id) || port.vlans.as_ref().is_some_and(|tags| tags.contains(id.into()))
}

pub fn carries_all(port: &Port) -> bool {
    port.vlan.is_none() && port.vlans.is_none()
}

impl Spread {
    /// Those of the ports that carry the VLAN.
    pub fn over<'a>(ports: impl Iterator<Item = (u32, &'a Port)>, id: u16) -> Self {
        let mut spread = Self::default();
        for (number, port) in ports.filter(|(_, port)| carries(port, id)) {
            if port.vlan == Some(id) { &mut spread.untagged } else { &mut spread.as_it_is }.push(number);
        }
        spread
    }

    /// They leave the tag on.
    pub fn actions(&self, id: u16) -> Vec<WireAction> {
        let mut actions = Vec::from_iter(self.as_it_is.iter().copied().map(output));
        if !self.untagged.is_empty() {
            actions.push(WireAction::PopVlan);
            actions.extend(self.untagged.iter().copied().map(output));
            actions.extend(tagging(id));
        }
        actions
    }
}

pub fn tagging(id: u16) -> [WireAction; 2] {
    [WireAction::PushVlan(ether::VLAN), WireAction::SetField(vlan(id))]
}
