//! Linux's own VXLAN interfaces, each to one remote end.

use std::io;
use std::net::IpAddr;

use weir_wire::build::Mac;

use super::link::{FIXED, Link, describe_all};
use super::neighbour;
use super::netlink::{self, Request, attribute, octets};

/// From `linux/if_link.h`.
const KEY: u16 = 1;
const UNDERLAY: u16 = 3;
const LEARNING: u16 = 7;
const PORT: u16 = 15;
/// For IPv4 and IPv6.
const LOCAL: [u16; 2] = [4, 17];
const REMOTE: [u16; 2] = [2, 16];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TunnelDevice {
    pub name: String,
    pub local: IpAddr,
    pub remote: IpAddr,
    pub key: u32,
    pub port: u16,
    /// The index of the interface by which its packets leave and must come in.
    pub underlay: u32,
    pub mac: Mac,
    pub mtu: u32,
}

impl TunnelDevice {
    /// Those in a link group.
    pub fn all(group: u32) -> io::Result<Vec<(Self, Link)>> {
        let replies = describe_all()?;
        Ok(replies.iter().filter_map(|reply| Self::parse(reply)).filter(|(_, link)| link.group == group).collect())
    }

    /// Linux asks for a lost next hop only once a second. This has it ask now, for the tunnel of this name.
    pub fn seek_next_hop(name: &str) -> io::Result<()> {
        let replies = Request::new(libc::RTM_GETLINK, 0, &[0; FIXED]).with_text(libc::IFLA_IFNAME, name).send()?;
        let (tunnel, _) = replies.first().and_then(|reply| Self::parse(reply)).ok_or(io::ErrorKind::NotFound)?;
        neighbour::ask_again(tunnel.underlay, tunnel.local, tunnel.remote)
    }

    pub(super) fn parse(reply: &[u8]) -> Option<(Self, Link)> {
        let (link, attributes) = (Link::parse(reply)?, reply.get(FIXED..)?);
        let info = netlink::find(attributes, libc::IFLA_LINKINFO)?;
        let is_vxlan = netlink::find(info, libc::IFLA_INFO_KIND) == Some(b"vxlan\0");
        let options = netlink::find(info, libc::IFLA_INFO_DATA).filter(|_| is_vxlan)?;
        let address = |[ipv4, ipv6]: [u16; 2]| match netlink::find(options, ipv4) {
            Some(bytes) => Some(IpAddr::from(*bytes.first_chunk::<4>()?)),
            None => Some(IpAddr::from(*netlink::find(options, ipv6)?.first_chunk::<16>()?)),
        };
        let name = netlink::find(attributes, libc::IFLA_IFNAME)?.strip_suffix(&[0])?;
        let device = Self {
            name: String::from_utf8(name.to_vec()).ok()?,
            local: address(LOCAL)?,
            remote: address(REMOTE)?,
            key: netlink::word(netlink::find(options, KEY)?, 0)?,
            port: u16::from_be_bytes(*netlink::find(options, PORT)?.first_chunk()?),
            underlay: netlink::word(netlink::find(options, UNDERLAY)?, 0)?,
            mac: link.mac?,
            mtu: link.mtu,
        };
        Some((device, link))
    }

    /// Whether an interface can go from one to the other without being made again.
    pub fn is_like(&self, other: &Self) -> bool {
        Self { mtu: other.mtu, ..self.clone() } == *other
    }

    /// It is down, and the machine answers no ARP on it.
    pub fn create(&self, group: u32) -> io::Result<()> {
        let address =
            |kinds: [u16; 2], address: IpAddr| attribute(kinds[usize::from(address.is_ipv6())], &octets(address));
        let options = [
            attribute(KEY, &self.key.to_ne_bytes()),
            address(LOCAL, self.local),
            address(REMOTE, self.remote),
            attribute(UNDERLAY, &self.underlay.to_ne_bytes()),
            attribute(PORT, &self.port.to_be_bytes()),
            attribute(LEARNING, &[0]),
        ];
        let info = [netlink::text(libc::IFLA_INFO_KIND, "vxlan"), attribute(libc::IFLA_INFO_DATA, &options.concat())];
        let fixed = super::link::fixed(0, libc::IFF_NOARP, true);
        let request = Request::new(libc::RTM_NEWLINK, libc::NLM_F_CREATE | libc::NLM_F_EXCL, &fixed)
            .with_text(libc::IFLA_IFNAME, &self.name)
            .with(libc::IFLA_ADDRESS, &self.mac)
            .with(libc::IFLA_MTU, &self.mtu.to_ne_bytes())
            .with(libc::IFLA_GROUP, &group.to_ne_bytes());
        request.with(libc::IFLA_LINKINFO, &info.concat()).send().map(drop)
    }
}
