//! All the interfaces of this network namespace, and how its bridges join them.

use std::collections::HashMap;
use std::io;
use std::ops::RangeInclusive;
use std::os::fd::AsFd;

use weir_wire::build::Mac;

use super::address::{Address, addresses};
use super::doorbell::Doorbell;
use super::link::{FIXED, Link, LinkMonitor, describe_all};
use super::netlink::{self, Request, find};
use super::poll::Poller;

const IFLA_BR_VLAN_FILTERING: u16 = 7;
const IFLA_BR_VLAN_PROTOCOL: u16 = 8;
const IFLA_BRPORT_STATE: u16 = 1;
const BR_STATE_BLOCKING: u8 = 4;
const IFLA_BRIDGE_VLAN_INFO: u16 = 2;
const RTEXT_FILTER_BRVLAN_COMPRESSED: u32 = 4;
const VLAN_IS_NATIVE: u16 = 2;
const VLAN_IS_UNTAGGED: u16 = 4;
const VLAN_BEGINS_RANGE: u16 = 8;

/// An interface as a survey found it.
#[derive(Clone, Debug, Default)]
pub struct Found {
    /// Bytes that are not UTF-8 are replaced.
    pub name: String,
    pub index: u32,
    /// Such as `veth`, `tun` or `bridge`. A NIC has none.
    pub driver: Option<String>,
    pub is_ethernet: bool,
    pub is_up: bool,
    /// As `ip link` shows it, where 0 is `default`.
    pub group: u32,
    pub mac: Option<Mac>,
    pub mtu: u32,
    pub addresses: Vec<Address>,
    /// The index of what it is built on, as a VLAN or a macvlan is.
    pub lower: Option<u32>,
    /// The index of its bridge, bond or the like.
    pub master: Option<u32>,
    /// The bridge that it is a member of.
    pub bridge: Option<String>,
    /// That bridge's spanning tree blocks it.
    pub is_blocked: bool,
    /// It is a bridge that filters by 802.1ad tags.
    pub filters_service_tags: bool,
    /// Set for a bridge that filters by VLAN, and for its members.
    pub vlans: Option<Vec<BridgeVlans>>,
}

#[derive(Clone, Debug)]
pub struct BridgeVlans {
    pub ids: RangeInclusive<u16>,
    /// Untagged frames that come in belong to it.
    pub is_native: bool,
    /// Its frames leave without a tag.
    pub is_untagged: bool,
}

impl Found {
    pub fn is_bridge(&self) -> bool {
        self.driver.as_deref() == Some("bridge")
    }
}

/// In the order of their names.
pub fn survey() -> io::Result<Vec<Found>> {
    let mut all: Vec<_> = describe_all()?.iter().filter_map(|reply| parse(reply)).collect();
    let bridges: HashMap<_, _> = all.iter().filter(|one| one.is_bridge()).map(|one| (one.index, one.clone())).collect();
    let mut vlans = if bridges.values().any(|bridge| bridge.vlans.is_some()) { vlans()? } else { HashMap::new() };
    let mut by_interface: HashMap<_, Vec<_>> = HashMap::new();
    addresses()?.into_iter().for_each(|address| by_interface.entry(address.index).or_default().push(address));
    for one in &mut all {
        one.addresses = by_interface.remove(&one.index).unwrap_or_default();
        let bridge = one.master.and_then(|master| bridges.get(&master));
        one.bridge = bridge.map(|bridge| bridge.name.clone());
        if bridge.unwrap_or(one).vlans.is_some() {
            one.vlans = Some(vlans.remove(&one.index).unwrap_or_default());
        }
    }
    all.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(all)
}

pub(super) fn parse(reply: &[u8]) -> Option<Found> {
    let (link, attributes) = (Link::parse(reply)?, reply.get(FIXED..)?);
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes.strip_suffix(&[0]).unwrap_or(bytes)).into_owned();
    let info = find(attributes, libc::IFLA_LINKINFO).unwrap_or_default();
    let of_bridge =
        |driver, data, kind| find(find(info, data).filter(|_| find(info, driver) == Some(b"bridge\0"))?, kind);
    let as_bridge = |kind| of_bridge(libc::IFLA_INFO_KIND, libc::IFLA_INFO_DATA, kind);
    let state = of_bridge(libc::IFLA_INFO_SLAVE_KIND, libc::IFLA_INFO_SLAVE_DATA, IFLA_BRPORT_STATE);
    let filters = as_bridge(IFLA_BR_VLAN_FILTERING) == Some(&[1]);
    Some(Found {
        name: text(find(attributes, libc::IFLA_IFNAME)?),
        index: link.index,
        driver: find(info, libc::IFLA_INFO_KIND).map(text),
        is_ethernet: link.is_ethernet,
        is_up: link.is_up,
        group: link.group,
        mac: link.mac,
        mtu: link.mtu,
        addresses: Vec::new(),
        lower: link.lower.filter(|_| !link.is_veth),
        master: link.master,
        bridge: None,
        is_blocked: state == Some(&[BR_STATE_BLOCKING]),
        filters_service_tags: filters && as_bridge(IFLA_BR_VLAN_PROTOCOL) == Some(&[0x88, 0xa8]),
        vlans: filters.then(Vec::new),
    })
}

/// By the index of a bridge or a member.
fn vlans() -> io::Result<HashMap<u32, Vec<BridgeVlans>>> {
    let mut fixed = [0; FIXED];
    fixed[0] = libc::AF_BRIDGE as u8;
    let request = Request::new(libc::RTM_GETLINK, libc::NLM_F_DUMP, &fixed);
    let replies = request.with(libc::IFLA_EXT_MASK, &RTEXT_FILTER_BRVLAN_COMPRESSED.to_ne_bytes()).send()?;
    let read =
        |reply: &Vec<u8>| Some((netlink::word(reply, 4)?, vlan_ranges(find(reply.get(FIXED..)?, libc::IFLA_AF_SPEC)?)));
    // A NIC with a switch of its own answers too, after the bridge.
    Ok(replies.iter().rev().filter_map(read).collect())
}

pub(super) fn vlan_ranges(attributes: &[u8]) -> Vec<BridgeVlans> {
    let (mut ranges, mut first) = (Vec::new(), None);
    for value in netlink::each(attributes, IFLA_BRIDGE_VLAN_INFO) {
        let &[flags_0, flags_1, id_0, id_1] = value else { continue };
        let (flags, id) = (u16::from_ne_bytes([flags_0, flags_1]), u16::from_ne_bytes([id_0, id_1]));
        if flags & VLAN_BEGINS_RANGE != 0 {
            first = Some(id);
            continue;
        }
        let (is_native, is_untagged) = (flags & VLAN_IS_NATIVE != 0, flags & VLAN_IS_UNTAGGED != 0);
        ranges.push(BridgeVlans { ids: first.take().unwrap_or(id)..=id, is_native, is_untagged });
    }
    ranges
}

/// Notices when a survey might find something else, an address has come or gone, or a [fence](super::fence) or a
/// [guard](super::guard) might have been deleted.
pub struct Lookout(Vec<LinkMonitor>);

impl Lookout {
    pub fn new() -> io::Result<Self> {
        let links = LinkMonitor::of(
            libc::NETLINK_ROUTE,
            libc::RTMGRP_LINK | libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR,
        )?;
        // A kernel without nftables has no fence either.
        let tables = LinkMonitor::of(libc::NETLINK_NETFILTER, 1 << (libc::NFNLGRP_NFTABLES - 1)).ok();
        Ok(Self([links].into_iter().chain(tables).collect()))
    }

    /// Returns once something has changed since it last returned, or the bell has rung.
    pub fn wait(&self, bell: &Doorbell) {
        Poller::default().wait(self.0.iter().map(AsFd::as_fd).chain([bell.as_fd()]), None);
        bell.silence();
        self.0.iter().for_each(LinkMonitor::drain);
    }
}
