//! The fleeting flows of single connections and hosts.

use std::net::IpAddr;

use weir_facts::End;
use weir_openflow::message::FlowMod;
use weir_openflow::message::numbers::flow;
use weir_wire::mac;
use weir_wire::numbers::{VLAN_PRESENT, ip};

use super::layout::{SINGLES, Sheet};
use super::{Connection, Peer};
use crate::{Owner, Page};

pub const SIDES: [End; 2] = [End::Client, End::Server];

/// The cookie of one direction. The lowest bit is the side.
pub fn cookie(owner: Owner, id: u64, side: usize) -> u64 {
    owner.cookie(id << 1 | side as u64)
}

pub fn id_and_side(cookie: u64) -> (u64, usize) {
    ((cookie & !Owner::MASK) >> 1, cookie as usize & 1)
}

/// Deletes the flows whose cookies have these bits.
pub fn deletion(cookie: u64, cookie_mask: u64) -> FlowMod {
    FlowMod { table: SINGLES, cookie, cookie_mask, ..FlowMod::new(flow::DELETE) }
}

/// None if a switch cannot match that.
pub fn flow(priority: u16, matches: &str, actions: &str) -> Option<FlowMod> {
    let mut sheet = Sheet::default();
    sheet.add(SINGLES, priority, matches, actions);
    Page::parse(&sheet.0).ok()?.flows.pop()
}

pub fn address(address: IpAddr, side: &str) -> String {
    if address.is_ipv4() { format!(",ip,nw_{side}={address}") } else { format!(",ipv6,ipv6_{side}={address}") }
}

impl Connection {
    /// What one end sends.
    fn matches(&self, sender: End) -> String {
        let (from, to) = if sender == End::Client { (self.client, self.server) } else { (self.server, self.client) };
        let tag = if self.vlan == 0 { "0".into() } else { format!("{:#x}/0x1fff", VLAN_PRESENT | self.vlan) };
        let end = |peer: Peer, side| {
            let port = if ip::has_ports(self.protocol) { format!(",tp_{side}={}", peer.port) } else { String::new() };
            format!(",dl_{side}={}{}{port}", mac::text(peer.mac), address(peer.address, side))
        };
        format!(",vlan_tci={tag},nw_proto={}{}{}", self.protocol, end(from, "src"), end(to, "dst"))
    }

    /// One for each side. Each tells when it has gone.
    pub(super) fn flows(&self, owner: Owner, id: u64, priority: u16, idle: u16, actions: &str) -> Option<[FlowMod; 2]> {
        let one = |side: usize| {
            let flow = flow(priority, &self.matches(SIDES[side]), actions)?;
            let flags = flow::SEND_REMOVED | flow::RESET_COUNTS;
            Some(FlowMod { cookie: cookie(owner, id, side), idle_timeout: idle, flags, ..flow })
        };
        Some([one(0)?, one(1)?])
    }

    /// The same for all connections that have the same flows.
    pub(super) fn key(&self) -> String {
        let mut both = SIDES.map(|sender| self.matches(sender));
        both.sort_unstable();
        both.concat()
    }
}
