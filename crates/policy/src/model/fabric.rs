//! The section `fabric`, which `weir controller` enforces.

use std::sync::Arc;

use weir_chain::Instance;
use wildmatch::WildMatch;

use super::{Link, Place, Policy, PortId};

pub const MAX_SWITCHES: usize = 1_024;
/// The functions at one switch.
pub const MAX_MIRRORS: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct Fabric {
    pub place: Place,
    /// The switches, and then the engines.
    pub members: Vec<Member>,
    pub control: Option<super::Control>,
    pub guard: super::Guard,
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
    /// The functions that hang on a switch's ports, each by its position in the catalog.
    pub fn mirrors_at(&self, dpid: u64) -> impl Iterator<Item = (usize, &Instance)> {
        let all = self.catalog.functions.iter().enumerate();
        all.filter_map(move |(at, it)| Some((at, it.instances().iter().find(|one| one.switch == Some(dpid))?)))
    }

    /// The entry of `ports` for an interface of a fabric's switch: the one that has its very name, or else the first
    /// whose pattern fits. A function's interface has none.
    pub fn entry_at(&self, dpid: u64, interface: &str) -> Option<PortId> {
        if self.mirrors_at(dpid).any(|(_, instance)| instance.interfaces.iter().any(|own| own == interface)) {
            return None;
        }
        let here = self.numbered_ports().filter(|(_, port)| port.switches.contains(&dpid));
        let mut names = here.filter_map(|(id, port)| match &port.link {
            Link::Interface(name) => Some((id, name)),
            _ => None,
        });
        let exact = names.clone().find(|(_, name)| *name == interface);
        exact.or_else(|| names.find(|(_, name)| WildMatch::new(name).matches(interface))).map(|(id, _)| id)
    }
}
