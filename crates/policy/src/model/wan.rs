//! The `wan` section: a gateway between the switch's hosts and several links.
//!
//! All the links together are one entry of `ports`, so rules see `port: wan` whichever link a packet takes.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use weir_wire::build::Mac;

use super::{Axis, Place, PortId};
use crate::Ranges;

/// The name of the entry of `ports` that the links are behind.
pub const WAN: &str = "wan";
pub const MAX_LINKS: usize = 16;
/// In one list, such as a link's `to`.
pub const MAX_WAN_PREFIXES: usize = 256;
/// The different values of `wan` in all rules.
pub const MAX_HANDOFFS: usize = 256;
pub const MAX_PEERS: usize = 16;
/// The controller id of the packet-ins by which the tables tell the daemon of a router solicitation.
pub const SOLICITATIONS: u16 = 30583;
/// Of one gateway on its hosts' network. One router advertisement has room for them all.
pub const MAX_WAN_ADDRESSES: usize = 32;
pub const MAX_PROBE_TARGETS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wan {
    pub place: Place,
    pub port: PortId,
    /// The gateway's own, each with the length of its subnet. There is at least one, and no subnets overlap.
    pub addresses: Vec<IpNet>,
    /// The VLAN of the hosts.
    pub vlan: Option<u16>,
    /// Sends router advertisements for its IPv6 subnets.
    pub advertises: bool,
    /// In the order of their priority. There is at least one.
    pub links: Vec<Uplink>,
    /// For rules that have none of their own.
    pub handoff: Handoff,
    pub proxy: Option<Proxy>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Uplink {
    pub name: Arc<str>,
    pub place: Place,
    pub carrier: Carrier,
    /// weir's own address on it and its next hop, for IPv4 and IPv6. It has at least one. A tunnel has IPv4 only, by
    /// which it carries both versions. Any other link carries only the versions that it has.
    pub ends: [Option<LinkEnds>; 2],
    /// Its IPv4 ends come from a lease. In a policy they are [`LinkEnds::UNKNOWN`]: see [`Uplink::with_lease`].
    pub dhcp: bool,
    /// Whether IPv4, and IPv6, leave from its own address. Never on a tunnel.
    pub nat: [bool; 2],
    /// The destinations that it leads to. Only the links with the longest prefix that fits compete for a packet.
    pub to: Vec<IpNet>,
    /// The sources that it takes. Empty is all.
    pub from: Vec<IpNet>,
    /// Multipath TCP from or to these keeps to this link. No other link's overlap them.
    pub subnets: Vec<IpNet>,
    /// Its share under `balance`, from 1.
    pub weight: u16,
    /// Of its IP packets. None is the most that its carrier takes.
    pub mtu: Option<u16>,
    pub check: Check,
    pub damping: Damping,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Carrier {
    Interface(String),
    Tunnel(Tunnel),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tunnel {
    /// An address of the machine, of the same IP version as `remote`.
    pub local: IpAddr,
    pub remote: IpAddr,
    /// The VXLAN network identifier. No two tunnels share it.
    pub key: u32,
    pub port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkEnds {
    pub address: IpAddr,
    pub gateway: IpAddr,
}

impl LinkEnds {
    /// Those that a lease is to give.
    pub const UNKNOWN: Self =
        Self { address: IpAddr::V4(Ipv4Addr::UNSPECIFIED), gateway: IpAddr::V4(Ipv4Addr::UNSPECIFIED) };
}

/// How a link is found to work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    pub method: Method,
    pub interval: Duration,
    /// The intervals without an answer after which it is down.
    pub misses: u8,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Method {
    /// With the next hop of its first IP version.
    Bfd,
    /// Pings to these, of which any may answer. There is at least one.
    Probe(Vec<IpAddr>),
}

/// How long a link must work again before it is used: `least` after a lone failure, and up to `most` if it flaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damping {
    pub least: Duration,
    pub most: Duration,
}

/// How a rule's connections choose among the links.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Handoff {
    pub choice: Choice,
    /// Positions in [`Wan::links`], in the order of their priority. Empty is all.
    pub links: Vec<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Choice {
    /// The first link that is up.
    #[default]
    Priority,
    /// By a hash of the connection, in proportion to the weights.
    Balance,
    /// Plain TCP to a peer's hosts goes through the proxy, and all else is balanced. It names no links.
    Proxy,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proxy {
    pub place: Place,
    /// The TCP port on which all the gateways' proxies listen for each other.
    pub port: u16,
    /// There is at least one, and their `nets` do not overlap.
    pub peers: Vec<Peer>,
}

/// Another gateway.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub name: Arc<str>,
    pub place: Place,
    /// Its `wan.address`es. The first is connected to.
    pub addresses: Vec<IpAddr>,
    /// The hosts behind it: those that it connects to, and the only clients that it may speak for.
    pub nets: Vec<IpNet>,
}

impl Wan {
    /// Hosts remember it, so the way in which it is made must never change.
    pub fn mac(&self) -> Mac {
        crate::compile::station([0x0a, 0x77], self.addresses.first().map_or(Ipv4Addr::UNSPECIFIED.into(), IpNet::addr))
    }

    /// Whether any link has NAT.
    pub fn translates(&self) -> bool {
        self.links.iter().any(|link| link.nat.contains(&true))
    }

    /// The addresses of its hosts.
    pub fn subnets(&self) -> Ranges {
        self.addresses.iter().fold(Ranges::default(), |all, net| all.union(&Axis::prefix(net.trunc())))
    }
}

impl Tunnel {
    /// The bytes of Ethernet, VXLAN, UDP and IP around each packet.
    pub fn overhead(&self) -> u16 {
        if self.local.is_ipv6() { 70 } else { 50 }
    }
}

impl Uplink {
    /// A policy's link as it is on a switch. If it has DHCP and no lease, it carries no IPv4.
    pub fn with_lease(&self, lease: Option<LinkEnds>) -> Cow<'_, Self> {
        if !self.dhcp {
            return Cow::Borrowed(self);
        }
        let mut link = Self { ends: [lease, self.ends[1]], ..self.clone() };
        if let (Method::Probe(targets), Some(lease)) = (&mut link.check.method, lease) {
            targets.iter_mut().filter(|target| target.is_unspecified()).for_each(|target| *target = lease.gateway);
        }
        Cow::Owned(link)
    }

    /// The name of the interface that its port is on. weir makes a tunnel's.
    pub fn interface(&self) -> String {
        match &self.carrier {
            Carrier::Interface(name) => name.clone(),
            Carrier::Tunnel(_) => format!("{WAN}-{}", self.name),
        }
    }

    /// The next hop for one IP version, if it carries that.
    pub fn next_hop(&self, is_ipv6: bool) -> Option<LinkEnds> {
        self.ends[usize::from(is_ipv6 && matches!(self.carrier, Carrier::Interface(_)))]
    }

    /// The address from which one IP version leaves, if it is translated.
    pub fn outer_address(&self, is_ipv6: bool) -> Option<IpAddr> {
        self.ends[usize::from(is_ipv6)].filter(|_| self.nat[usize::from(is_ipv6)]).map(|ends| ends.address)
    }

    /// What the low 32 bits of `ct_label` hold in a connection that NAT has tied to it. It is never 0, it changes with the
    /// address, and a restart keeps it.
    pub fn tie(&self, is_ipv6: bool) -> Option<u32> {
        let address = self.outer_address(is_ipv6)?;
        Some(crc32c::crc32c(format!("{} {address}", self.name).as_bytes()).max(1))
    }
}

/// Bits of `ct_label` above the [tie](Uplink::tie). A restart keeps them, so they must not change.
pub mod wan_label {
    pub const TIE: u128 = 0xffff_ffff;
    /// The tie is for its replies, since it came in by that link.
    pub const TIES_REPLIES: u128 = 1 << 32;
    /// It is a subflow of Multipath TCP.
    pub const MULTIPATH: u128 = 1 << 33;
    /// It left without NAT, so it can move to any other such link.
    pub const MOVABLE: u128 = 1 << 34;
    /// The proxy stands in for its server, or for its client.
    pub const PROXY_SERVES: u128 = 1 << 35;
    pub const PROXY_CALLS: u128 = 1 << 36;
}
