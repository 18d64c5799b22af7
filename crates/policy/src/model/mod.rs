//! A policy as it was written, with every name resolved.

mod chains;
mod condition;
mod control;
mod expectation;
mod fabric;
mod guard;
mod port;
mod portal;
mod rule;
mod sets;
mod translation;
mod values;
mod wan;

use std::net::IpAddr;
use std::sync::Arc;

use weir_engine::Origin;

pub use chains::{MAX_CHAINS, MAX_FUNCTIONS, MAX_INSTANCES};
pub use condition::{Axis, Condition, MINUTES_IN_WEEK, Test};
pub use control::{Control, ControlMember, MAX_CONTROL_ADDRESSES, MAX_CONTROL_MEMBERS};
pub use expectation::Expectation;
pub use fabric::{EngineMode, Fabric, MAX_MIRRORS, MAX_SWITCHES, Member};
pub use guard::Guard;
pub use port::{Host, Link, Port, PortId};
pub(crate) use portal::OFFER;
pub use portal::{MAX_OFFERS, Offer, Portal};
pub use rule::{Action, Clause, Inspector, Profile, Rule};
pub use sets::NamedFile;
pub use translation::{Balancer, Change, MAX_TRANSLATIONS, MAX_VIRTUAL_ADDRESSES, Translation};
pub use wan::*;

use crate::Ranges;

/// One priority stands for each.
pub const MAX_POLICY_RULES: usize = 60_000;
/// In seconds.
pub const MAX_DNS_GRACE: u32 = 86_400;
pub const MAX_POLICY_PORTS: usize = 2_000;

/// Where something is in the file, from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub line: u32,
    pub column: u32,
}

impl Place {
    pub fn of_line(line: u32) -> Self {
        Self { line, column: 1 }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub file: Arc<str>,
    /// `mode: audit`: what would be dropped is reported, and passes.
    pub audit: bool,
    /// A name from the tz database. None is the machine's own zone.
    pub timezone: Option<String>,
    pub resolvers: Vec<IpAddr>,
    /// The seconds by which their answers outlast the TTL, if the file says.
    pub dns_grace: Option<u32>,
    /// The Ethernet types that pass besides IP and ARP. Frames with a length in place of a type count as 0x05ff.
    pub non_ip: Ranges,
    /// The file of statistical classes, relative to the policy.
    pub classes: Option<(String, Place)>,
    /// What that file holds, once it has been read. A controller passes it on.
    pub classes_text: Option<Arc<str>>,
    pub fabric: Option<Fabric>,
    /// The machine itself is among them, if the file names it.
    pub ports: Vec<Port>,
    pub wires: Vec<[PortId; 2]>,
    pub groups: Vec<Definition>,
    pub services: Vec<Definition>,
    pub profiles: Vec<Profile>,
    /// Balancers come first. Of the entries that change one end, the first that matches applies.
    pub translations: Vec<Translation>,
    pub catalog: Arc<weir_chain::Catalog>,
    pub portal: Option<Portal>,
    pub wan: Option<Wan>,
    pub rules: Vec<Rule>,
    pub expectations: Vec<Expectation>,
}

/// A group or a service. A group's condition is about the client.
#[derive(Clone, Debug)]
pub struct Definition {
    pub name: Arc<str>,
    pub place: Place,
    pub condition: Arc<Condition>,
    /// Something else in the file names it.
    pub is_used: bool,
}

impl Policy {
    pub fn origin(&self, place: Place) -> Origin {
        Origin { file: self.file.clone(), line: place.line }
    }

    pub fn port(&self, id: PortId) -> Option<&Port> {
        self.ports.get(usize::from(id.0).checked_sub(1)?)
    }

    pub fn numbered_ports(&self) -> impl Iterator<Item = (PortId, &Port)> + Clone {
        self.ports.iter().enumerate().map(|(at, port)| (PortId(at as u16 + 1), port))
    }

    /// Whether its verdicts depend on where packets come in or leave.
    pub fn asks_about_ports(&self) -> bool {
        self.ports.iter().any(|port| port.net.is_some() || port.mac.is_some())
            || self.asks(|test| matches!(test, Test::In(Axis::Port(_), _)))
    }

    /// Whether any rule has such a test.
    pub fn asks(&self, is_it: impl Fn(&Test) -> bool) -> bool {
        self.rules.iter().any(|rule| rule.asks(&is_it))
    }

    pub fn asks_about(&self, axis: Axis) -> bool {
        self.asks(|test| matches!(test, Test::In(own, _) if *own == axis))
    }

    /// The other end of the wire that a port is on.
    pub fn wired_to(&self, id: PortId) -> Option<PortId> {
        self.wires.iter().find_map(|&[one, other]| (one == id).then_some(other).or((other == id).then_some(one)))
    }
}
