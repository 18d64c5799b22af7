//! The machine's management as plain sets, which the kernel can look up while no daemon runs.
//!
//! They are worked out from the same conditions that [`Policy::decide`] reads, so the two cannot differ.

use weir_facts::End;

use crate::{Axis, Host, Link, Policy, PortId, Ranges, Rule};

/// The name of the rule that `host.management` stands for. It is the first.
pub const MANAGEMENT: &str = "management";

/// What may reach the machine from one entry of `ports` without passing the switch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Admission {
    /// The addresses that may manage it from there.
    pub managers: Ranges,
    /// The addresses and MAC addresses that belong there.
    pub sources: Ranges,
    pub macs: Ranges,
    pub may_serve_dhcp: bool,
    pub may_route: bool,
}

impl Policy {
    pub fn host(&self) -> Option<(PortId, &Host)> {
        self.numbered_ports()
            .find_map(|(id, port)| if let Link::Host(host) = &port.link { Some((id, host)) } else { None })
    }

    /// The rule that `host.management` stands for. Without that key, a rule of the file may have its name.
    pub(crate) fn management(&self) -> Option<&Rule> {
        let (_, host) = self.host()?;
        self.rules.first().filter(|_| host.managed.as_ref().is_some_and(|services| !services.is_empty()))
    }

    /// For each of these ports, none if nobody manages the machine from there.
    pub fn admissions(&self, ports: impl IntoIterator<Item = PortId>) -> Vec<(PortId, Admission)> {
        let Some(from) = self.management().and_then(|rule| rule.clauses.first()) else { return Vec::new() };
        let spoofing = self.spoofing();
        let admission = |id| {
            let genuine = |axis: Axis| axis.domain().without(&spoofing.values(axis, id, false));
            let sources = genuine(Axis::Address(End::Client));
            let managers = from.condition.values(Axis::Address(End::Client), id, false).intersection(&sources);
            let may = |is_marked: fn(&crate::Port) -> bool| {
                self.port(id).is_some_and(is_marked) || !self.ports.iter().any(is_marked)
            };
            let (may_serve_dhcp, may_route) = (may(|port| port.dhcp_server), may(|port| port.router));
            let macs = genuine(Axis::Mac(End::Client));
            (!managers.is_empty()).then_some((id, Admission { managers, sources, macs, may_serve_dhcp, may_route }))
        };
        ports.into_iter().filter_map(admission).collect()
    }
}
