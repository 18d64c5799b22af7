//! Where a policy is enforced.

use std::net::{IpAddr, Ipv4Addr};

use weir_facts::End;
use weir_wire::build::Mac;

use crate::{Axis, Carrier, Edge, LinkEnds, Policy, PortId, Ranges, Wan};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Site {
    /// A switch with these ports. Any other passes nothing.
    Switch(Vec<Attachment>),
    /// A capture has no ports. Its clients are taken to be behind this one, and its servers' is unknown.
    Capture(PortId),
    /// For trying traffic out: a port for each end in each entry of `ports`, known or not. Nothing is inspected.
    Paper,
    /// Any weir switch of a fabric, or any engine. Its ports and hosts have flows of their own.
    Fabric(Edge),
}

impl Site {
    /// For looking at a policy apart from any machine: each entry of `ports` is one port, numbered from 1.
    pub fn as_written(policy: &Policy) -> Self {
        let attach = |(port, _): (PortId, _)| Attachment::new(port.0.into(), port);
        match policy.ports.len() {
            0 => Self::Capture(PortId::UNKNOWN),
            _ => {
                let mut all: Vec<_> = policy.numbered_ports().map(attach).collect();
                policy.wan.iter().for_each(|wan| seat_gateway(wan, &mut all));
                Self::Switch(all)
            }
        }
    }

    pub(crate) fn edge(&self) -> Option<&Edge> {
        if let Self::Fabric(edge) = self { Some(edge) } else { None }
    }

    pub(crate) fn first_table(&self) -> u8 {
        self.edge().map_or(0, |edge| edge.first)
    }

    /// The number that an entry of `ports` has [on paper](Site::Paper). Both ends may be behind one entry.
    pub(crate) fn paper_number(port: PortId, end: End) -> u32 {
        1 + 2 * u32::from(port.0) + u32::from(end == End::Server)
    }

    pub(crate) fn attachments(&self, policy: &Policy) -> Vec<Attachment> {
        let on_paper =
            |port| [End::Client, End::Server].map(|end| Attachment::new(Self::paper_number(port, end), port));
        match self {
            Self::Switch(attachments) => attachments.clone(),
            Self::Capture(_) | Self::Fabric(_) => Vec::new(),
            Self::Paper => {
                let ports = policy.numbered_ports().map(|(id, _)| id);
                ports.chain([PortId::UNKNOWN, PortId::OTHER]).flat_map(on_paper).collect()
            }
        }
    }

    /// The values that an axis can have here.
    pub(crate) fn domain(&self, axis: Axis) -> Ranges {
        match (self, axis) {
            (Self::Switch(_), Axis::Port(_)) | (Self::Fabric(_), Axis::Port(End::Client)) => {
                axis.domain().without(&Ranges::one(PortId::UNKNOWN.0.into()))
            }
            (Self::Capture(port), Axis::Port(End::Client)) => Ranges::one(port.0.into()),
            (Self::Capture(_), Axis::Port(End::Server)) => Ranges::one(PortId::UNKNOWN.0.into()),
            _ => axis.domain(),
        }
    }
}

/// Without a switch all links are taken to work. No provider leases these addresses (RFC 7335).
const ASSUMED_LEASE: LinkEnds =
    LinkEnds { address: IpAddr::V4(Ipv4Addr::new(192, 0, 0, 2)), gateway: IpAddr::V4(Ipv4Addr::new(192, 0, 0, 1)) };

/// The first link has the number of the entry `wan`. The other links and the proxy come behind all entries.
fn seat_gateway(wan: &Wan, all: &mut Vec<Attachment>) {
    let mac = wan.mac();
    let links = wan.links.iter().enumerate().map(|(index, link)| {
        let usual = match link.carrier {
            Carrier::Interface(_) => 1500,
            Carrier::Tunnel(tunnel) => 1500 - tunnel.overhead(),
        };
        Role::Link { index, mac, mtu: link.mtu.unwrap_or(usual), lease: link.dhcp.then_some(ASSUMED_LEASE) }
    });
    let proxy = wan.proxy.iter().flat_map(|_| [Role::ProxyHosts(mac), Role::ProxyPeers(mac)]);
    let numbers = [wan.port.0.into()].into_iter().chain(all.len() as u32 + 1..);
    all.retain(|one| one.port != wan.port);
    let seat = |(role, number)| Attachment { role: Some(role), ..Attachment::new(number, wan.port) };
    all.extend(links.chain(proxy).zip(numbers).map(seat));
}

/// A port of a switch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attachment {
    /// As flows name it.
    pub number: u32,
    pub port: PortId,
    pub segment: Segment,
    /// A VLAN for this interface alone, in place of its entry's `vlan` and `vlans`.
    pub vlans: Option<(Option<u16>, Ranges)>,
    /// On the machine's own port, its addresses. Any other is one that it routes for, and is behind [`PortId::OTHER`].
    pub own: Option<Ranges>,
    /// Set on the ports of the entry `wan`.
    pub role: Option<Role>,
}

/// What a port is to the [gateway](crate::Wan).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// With its position in [`Wan::links`](crate::Wan::links), weir's MAC address on it, the longest IP packet,
    /// and what DHCP has given it.
    Link { index: usize, mac: Mac, mtu: u16, lease: Option<LinkEnds> },
    /// The proxy's side towards hosts, and the MAC address that it has there.
    ProxyHosts(Mac),
    /// Its side towards other gateways.
    ProxyPeers(Mac),
}

/// Frames pass only between ports of one segment. Each Linux bridge has its own, and all other ports are in the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Segment {
    pub number: u8,
    /// Where its connections are tracked, since two bridges may use the same addresses.
    pub zone: u16,
}

impl Segment {
    /// Numbers change as bridges come and go. Connections outlast that, and restarts, so the zone goes by the name.
    pub fn of_bridge(number: u8, name: &str) -> Self {
        Self { number, zone: 1 + (crc32c::crc32c(name.as_bytes()) % u32::from(u16::MAX)) as u16 }
    }
}

impl Attachment {
    pub fn new(number: u32, port: PortId) -> Self {
        Self { number, port, segment: Segment::default(), vlans: None, own: None, role: None }
    }

    /// The VLAN of its untagged frames, and the tags that it carries. None if it carries all as it is.
    pub fn carried(&self, policy: &Policy) -> Option<(Option<u16>, Ranges)> {
        let port = policy.port(self.port).filter(|port| port.vlan.is_some() || port.vlans.is_some());
        self.vlans.clone().or(port.map(|port| (port.vlan, port.vlans.clone().unwrap_or_default())))
    }

    /// The entry of `ports` that an address behind it belongs to.
    pub fn entry_of(&self, address: IpAddr) -> PortId {
        if self.own.as_ref().is_none_or(|own| own.contains(Axis::address(address))) { self.port } else { PortId::OTHER }
    }

    /// The name of the gateway's link that it is.
    pub fn link_name(&self, policy: &Policy) -> Option<String> {
        let Some(Role::Link { index, .. }) = self.role else { return None };
        Some(policy.wan.as_ref()?.links.get(index)?.name.to_string())
    }
}
