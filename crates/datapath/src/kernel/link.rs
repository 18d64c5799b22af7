//! Network interfaces: what they are like now, and when that changes.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use weir_wire::build::Mac;

use super::netlink::{self, Request, attribute};
use super::socket::Socket;

/// The size of `struct ifinfomsg`.
pub(super) const FIXED: usize = 16;
const IFLA_XDP_ATTACHED: u16 = 2;
const XDP_IN_DRIVER: u8 = 1;
const VETH_INFO_PEER: u16 = 1;
const IFLA_INET6_ADDR_GEN_MODE: u16 = 8;
const ADDR_GEN_MODE_NONE: u8 = 1;
/// The qdiscs that an interface may have without anyone having asked for one.
const DEFAULT_QDISCS: [&[u8]; 6] = [b"noqueue\0", b"noop\0", b"mq\0", b"pfifo_fast\0", b"fq_codel\0", b"fq\0"];

/// An interface as it was when it was looked up.
#[derive(Clone, Copy, Default)]
pub struct Link {
    pub index: u32,
    pub mtu: u32,
    /// The most receive queues that it can have.
    pub queues: u32,
    pub is_ethernet: bool,
    pub is_veth: bool,
    pub is_bridge: bool,
    /// The index of its bridge or bond.
    pub master: Option<u32>,
    /// The index of what it is built on or paired with, if that is in this namespace.
    pub lower: Option<u32>,
    pub group: u32,
    pub is_up: bool,
    pub has_carrier: bool,
    pub is_promiscuous: bool,
    pub has_qdisc: bool,
    pub is_shaped: bool,
    /// Its driver runs an XDP program itself.
    pub has_native_xdp: bool,
    pub mac: Option<Mac>,
    /// The id of another namespace, and the index there of what it is linked to.
    pub far_end: Option<(u32, u32)>,
}

impl Link {
    pub fn find(name: &str) -> io::Result<Option<Self>> {
        match Request::new(libc::RTM_GETLINK, 0, &[0; FIXED]).with_text(libc::IFLA_IFNAME, name).send() {
            Ok(replies) => {
                replies.first().and_then(|reply| Self::parse(reply)).map(Some).ok_or_else(netlink::malformed)
            }
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Every interface of this namespace, with its name.
    pub fn all() -> io::Result<Vec<(String, Self)>> {
        let named = |reply: &Vec<u8>| {
            let name = netlink::find(reply.get(FIXED..)?, libc::IFLA_IFNAME)?.strip_suffix(&[0])?;
            Some((String::from_utf8(name.to_vec()).ok()?, Self::parse(reply)?))
        };
        Ok(describe_all()?.iter().filter_map(named).collect())
    }

    /// The other end of a veth, if that is in another namespace.
    pub fn peer(&self) -> Option<Self> {
        let (namespace, index) = self.far_end.filter(|_| self.is_veth)?;
        let request = Request::new(libc::RTM_GETLINK, 0, [0, index, 0, 0].map(u32::to_ne_bytes).as_flattened());
        Self::parse(request.with(libc::IFLA_TARGET_NETNSID, &namespace.to_ne_bytes()).send().ok()?.first()?)
    }

    pub(super) fn parse(reply: &[u8]) -> Option<Self> {
        let (fixed, attributes) = reply.split_first_chunk::<FIXED>()?;
        let number = |kind| netlink::word(netlink::find(attributes, kind)?, 0);
        let flags = netlink::word(fixed, 8)? as i32;
        let driver =
            netlink::find(attributes, libc::IFLA_LINKINFO).and_then(|info| netlink::find(info, libc::IFLA_INFO_KIND));
        let qdisc = netlink::find(attributes, libc::IFLA_QDISC).unwrap_or(DEFAULT_QDISCS[0]);
        let xdp = netlink::find(attributes, libc::IFLA_XDP).and_then(|xdp| netlink::find(xdp, IFLA_XDP_ATTACHED));
        Some(Self {
            index: netlink::word(fixed, 4)?,
            mtu: number(libc::IFLA_MTU)?,
            queues: number(libc::IFLA_NUM_RX_QUEUES).unwrap_or(1),
            is_ethernet: u16::from_ne_bytes([fixed[2], fixed[3]]) == libc::ARPHRD_ETHER,
            is_veth: driver == Some(b"veth\0"),
            is_bridge: driver == Some(b"bridge\0"),
            master: number(libc::IFLA_MASTER),
            lower: number(libc::IFLA_LINK).filter(|_| number(libc::IFLA_LINK_NETNSID).is_none()),
            group: number(libc::IFLA_GROUP).unwrap_or(0),
            is_up: flags & libc::IFF_UP != 0,
            has_carrier: flags & libc::IFF_LOWER_UP != 0,
            is_promiscuous: flags & libc::IFF_PROMISC != 0,
            has_qdisc: qdisc != DEFAULT_QDISCS[0],
            is_shaped: !DEFAULT_QDISCS.contains(&qdisc),
            has_native_xdp: xdp == Some(&[XDP_IN_DRIVER]),
            mac: netlink::find(attributes, libc::IFLA_ADDRESS).and_then(|address| address.try_into().ok()),
            far_end: number(libc::IFLA_LINK_NETNSID).zip(number(libc::IFLA_LINK)),
        })
    }

    pub fn set_flag(index: u32, flag: i32, is_set: bool) -> io::Result<()> {
        Request::new(libc::RTM_NEWLINK, 0, &fixed(index, flag, is_set)).send().map(drop)
    }

    pub fn set_mtu(index: u32, mtu: u32) -> io::Result<()> {
        let request = Request::new(libc::RTM_NEWLINK, 0, &fixed(index, 0, false));
        request.with(libc::IFLA_MTU, &mtu.to_ne_bytes()).send().map(drop)
    }

    /// Its ends are down, answer no ARP, and take frames of any length.
    pub fn add_silent_veth(names: [&str; 2], group: u32) -> io::Result<()> {
        let [near, far] = names.map(|name| {
            let numbers = [(libc::IFLA_GROUP, group), (libc::IFLA_MTU, u16::MAX.into())];
            let numbers = numbers.map(|(kind, number)| attribute(kind, &number.to_ne_bytes())).concat();
            [fixed(0, libc::IFF_NOARP, true), netlink::text(libc::IFLA_IFNAME, name), numbers].concat()
        });
        Self::add_veth(&near, &far)
    }

    /// Each end is a `struct ifinfomsg` and its attributes.
    pub(super) fn add_veth(near: &[u8], far: &[u8]) -> io::Result<()> {
        let peer = attribute(libc::IFLA_INFO_DATA, &attribute(VETH_INFO_PEER, far));
        let info = [netlink::text(libc::IFLA_INFO_KIND, "veth"), peer].concat();
        let request = Request::new(libc::RTM_NEWLINK, libc::NLM_F_CREATE | libc::NLM_F_EXCL, near);
        request.with(libc::IFLA_LINKINFO, &info).send().map(drop)
    }

    /// It gives itself no IPv6 address.
    pub fn set_up_silently(index: u32) -> io::Result<()> {
        let mode = attribute(libc::AF_INET6 as u16, &attribute(IFLA_INET6_ADDR_GEN_MODE, &[ADDR_GEN_MODE_NONE]));
        // This fails in a kernel without IPv6.
        let _ = Request::new(libc::RTM_NEWLINK, 0, &fixed(index, 0, false)).with(libc::IFLA_AF_SPEC, &mode).send();
        Self::set_flag(index, libc::IFF_UP, true)
    }

    pub fn delete(index: u32) -> io::Result<()> {
        Request::new(libc::RTM_DELLINK, 0, &fixed(index, 0, false)).send().map(drop)
    }
}

/// The name of an interface that weir makes for something. Later daemons look for it, so this must never change.
pub fn own_name(prefix: &str, owner: &str) -> String {
    match format!("{prefix}{owner}") {
        name if name.len() < libc::IFNAMSIZ => name,
        _ => format!("{prefix}{:08x}", crc32c::crc32c(owner.as_bytes())),
    }
}

/// The link group of such interfaces, from the hash of the switch's name. Never 0, and positive as `ip` reads it.
pub fn own_group(switch: u32) -> u32 {
    switch >> 2 | 1 << 30
}

/// The kernel's reply about each interface of this namespace.
pub(super) fn describe_all() -> io::Result<Vec<Vec<u8>>> {
    Request::new(libc::RTM_GETLINK, libc::NLM_F_DUMP, &[0; FIXED]).send()
}

/// A `struct ifinfomsg` that sets or clears a flag.
pub(super) fn fixed(index: u32, flag: i32, is_set: bool) -> Vec<u8> {
    [0, index, flag as u32 * u32::from(is_set), flag as u32].map(u32::to_ne_bytes).concat()
}

/// Readable whenever any interface, qdisc or tc filter has changed.
///
/// The notices are thrown away unread and each port looks its interface up again, so a lost notice does no harm.
pub struct LinkMonitor(Socket);

impl LinkMonitor {
    pub fn new() -> io::Result<Self> {
        Self::of(libc::NETLINK_ROUTE, libc::RTMGRP_LINK | libc::RTMGRP_TC)
    }

    /// For other notices.
    pub(super) fn of(protocol: i32, groups: i32) -> io::Result<Self> {
        Socket::for_notices(protocol, groups as u32).map(Self)
    }

    pub fn drain(&self) {
        while self.0.receive(&mut []).is_ok() {}
    }
}

impl AsFd for LinkMonitor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
