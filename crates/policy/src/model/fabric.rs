//! The section `fabric`, which `weir controller` enforces.

use std::sync::Arc;

use wildmatch::WildMatch;

use super::{Link, Place, Policy, PortId};

pub const MAX_SWITCHES: usize = 1_024;

#[derive(Clone, Debug, Default)]
pub struct Fabric {
    pub place: Place,
    /// The switches, and then the engines.
    pub members: Vec<Member>,
}

#[derive(Clone, Debug, Default)]
pub struct Member {
    pub name: Arc<str>,
    pub place: Place,
    pub dpid: u64,
    /// How many flows a stock switch may hold for single connections.
    pub table_size: Option<u32>,
    pub engine: Option<EngineMode>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EngineMode {
    /// Connections pass through it until they have settled.
    Active,
    /// It sees copies.
    Passive,
}

impl Fabric {
    pub fn member(&self, dpid: u64) -> Option<&Member> {
        self.members.iter().find(|member| member.dpid == dpid)
    }
}

impl Policy {
    /// The entry of `ports` for an interface of a fabric's switch: the one that has its very name, or else the first
    /// whose pattern fits.
    pub fn entry_at(&self, dpid: u64, interface: &str) -> Option<PortId> {
        let here = self.numbered_ports().filter(|(_, port)| port.switches.contains(&dpid));
        let mut names = here.filter_map(|(id, port)| match &port.link {
            Link::Interface(name) => Some((id, name)),
            _ => None,
        });
        let exact = names.clone().find(|(_, name)| *name == interface);
        exact.or_else(|| names.find(|(_, name)| WildMatch::new(name).matches(interface))).map(|(id, _)| id)
    }
}
