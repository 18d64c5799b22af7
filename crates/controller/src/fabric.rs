//! What is known of the network.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_policy::{EngineMode, Member, Policy, PortId};
use weir_wire::build::Mac;

/// A switch's datapath id.
pub type Dpid = u64;

#[derive(Clone, Debug, Default)]
pub struct Fabric {
    /// With the portal's grants in it.
    pub policy: Arc<Policy>,
    /// Those of the policy that have ever connected. One that has lost its controller still forwards, and so stays.
    pub switches: BTreeMap<Dpid, Switch>,
    /// The links that work, between switches and to engines. Each is here from both ends.
    pub links: BTreeMap<Jack, Jack>,
    pub hosts: BTreeMap<Mac, Host>,
    pub revisions: Revisions,
}

/// Whoever changes a part of the fabric raises its number, and the programs are then written again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Revisions {
    pub policy: u64,
    /// Their ports too.
    pub switches: u64,
    pub links: u64,
    pub hosts: u64,
}

/// One port of one switch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Jack {
    pub switch: Dpid,
    pub port: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Switch {
    pub name: Arc<str>,
    pub kind: Kind,
    /// This controller is its master, and has read its tables.
    pub is_connected: bool,
    pub ports: BTreeMap<u32, Port>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// It enforces the policy by itself.
    Weir,
    /// It is sent nothing but OpenFlow 1.3.
    Stock,
    /// A weir that judges for the stock switches that it is cabled to. Nothing is routed through it.
    Engine(EngineMode),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Port {
    pub name: String,
    pub mac: Mac,
    pub is_up: bool,
    /// The entry of the policy's `ports` that names it. Such a port has hosts, and is never a link.
    pub entry: Option<PortId>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    pub at: Jack,
    /// The latest few that it has sent from. They are for people to read: no verdict rests on them.
    pub addresses: BTreeSet<IpAddr>,
}

impl Jack {
    /// Every port that a switch may have, for ordered maps.
    pub fn all_of(switch: Dpid) -> RangeInclusive<Self> {
        Self { switch, port: 0 }..=Self { switch, port: u32::MAX }
    }
}

impl Fabric {
    /// What the policy says of a switch, whether that has connected or not.
    pub fn member(&self, switch: Dpid) -> Option<&Member> {
        self.policy.fabric.as_ref()?.member(switch)
    }

    pub fn is_connected(&self, switch: Dpid) -> bool {
        self.switches.get(&switch).is_some_and(|switch| switch.is_connected)
    }

    pub fn ports_of(&self, switch: Dpid) -> impl Iterator<Item = (&u32, &Port)> + Clone {
        self.switches.get(&switch).into_iter().flat_map(|switch| &switch.ports)
    }

    pub fn port(&self, jack: Jack) -> Option<&Port> {
        self.switches.get(&jack.switch)?.ports.get(&jack.port)
    }

    pub fn kind(&self, switch: Dpid) -> Option<Kind> {
        self.switches.get(&switch).map(|switch| switch.kind)
    }

    /// A switch's links: its own port, and the far end.
    pub fn links_of(&self, switch: Dpid) -> impl Iterator<Item = (u32, Jack)> + Clone {
        self.links.range(Jack::all_of(switch)).map(|(own, &far)| (own.port, far))
    }

    /// Its links to other switches.
    pub fn trunks_of(&self, switch: Dpid) -> impl Iterator<Item = (u32, Jack)> + Clone {
        let forwards = |switch| matches!(self.kind(switch), Some(Kind::Weir | Kind::Stock));
        self.links_of(switch).filter(move |(_, far)| forwards(switch) && forwards(far.switch))
    }

    /// Its links to engines.
    pub fn engines_of(&self, switch: Dpid) -> impl Iterator<Item = (u32, Jack, EngineMode)> + Clone {
        self.links_of(switch).filter_map(|(port, far)| match self.kind(far.switch)? {
            Kind::Engine(mode) => Some((port, far, mode)),
            _ => None,
        })
    }

    /// Whether the rules' profiles and facts can be applied to what its hosts send and receive.
    pub fn inspects(&self, switch: Dpid) -> bool {
        match self.kind(switch) {
            Some(Kind::Weir) => true,
            Some(Kind::Stock) => self.engines_of(switch).next().is_some(),
            _ => false,
        }
    }
}
