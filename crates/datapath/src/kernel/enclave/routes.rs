//! An enclave's addresses, routes and rules.
//!
//! ```text
//! iif hosts       lookup 100   local default dev lo
//! from an own     lookup 101   default via NEXT_HOP dev peers
//! all else        lookup main  default via NEXT_HOP dev hosts
//! ```

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use libc::{NLM_F_CREATE, NLM_F_REPLACE};
use weir_wire::build::Mac;

use super::{INNER, LOOPBACK};
use crate::kernel::netlink::{Request, attribute, octets};

/// Tables. Their rules have the same numbers as priorities.
const DELIVERY: u8 = 100;
const TO_PEERS: u8 = 101;

/// Nothing has these addresses. They stand for the switch, so that all destinations share one static neighbour.
const NEXT_HOPS: (Ipv4Addr, Ipv6Addr) = (Ipv4Addr::new(169, 254, 0, 1), Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1));

/// Of TCP's retransmissions between gateways, in place of 200 ms. A subflow whose link has died waits that long before it
/// tries the next link. It is more than Linux delays an acknowledgement.
const LEAST_TIMEOUT_MS: u32 = 50;

const RTAX_LOCK: u16 = 1;
const RTAX_RTO_MIN: u16 = 13;
const FRA_SRC: u16 = 2;
const FRA_IIFNAME: u16 = 3;
const FRA_PRIORITY: u16 = 6;
const FR_ACT_TO_TBL: u8 = 1;
const RTNH_F_ONLINK: u32 = 4;

/// `ends` are *hosts* and *peers*, and `macs` the switch's on each.
pub fn lay(family: i32, ends: [u32; 2], macs: [Mac; 2]) -> io::Result<()> {
    let next_hop = octets(if family == libc::AF_INET { NEXT_HOPS.0.into() } else { NEXT_HOPS.1.into() });
    for ((end, mac), table) in ends.into_iter().zip(macs).zip([libc::RT_TABLE_MAIN, TO_PEERS]) {
        let neighbour = [&[family as u8, 0, 0, 0][..], &end.to_ne_bytes(), &libc::NUD_PERMANENT.to_ne_bytes(), &[0; 2]];
        Request::new(libc::RTM_NEWNEIGH, NLM_F_CREATE, &neighbour.concat())
            .with(libc::NDA_DST, &next_hop)
            .with(libc::NDA_LLADDR, &mac)
            .send()?;
        let route = default_route(family, table, libc::RTN_UNICAST, end).with(libc::RTA_GATEWAY, &next_hop);
        if table == TO_PEERS { route.with(libc::RTA_METRICS, &prompt_retransmission()) } else { route }.send()?;
    }
    default_route(family, DELIVERY, libc::RTN_LOCAL, LOOPBACK).send()?;
    rule(libc::RTM_NEWRULE, NLM_F_CREATE, family, 0, DELIVERY).with_text(FRA_IIFNAME, INNER[0]).send().map(drop)
}

pub fn own(address: IpAddr, peers: u32) -> io::Result<()> {
    // The rule is first, so that nothing from the address ever leaves towards the hosts.
    source_rule(libc::RTM_NEWRULE, NLM_F_CREATE, address).send()?;
    address_on(libc::RTM_NEWADDR, NLM_F_CREATE | NLM_F_REPLACE, address, peers).send().map(drop)
}

pub fn disown(address: IpAddr, peers: u32) -> io::Result<()> {
    address_on(libc::RTM_DELADDR, 0, address, peers).send()?;
    source_rule(libc::RTM_DELRULE, 0, address).send().map(drop)
}

/// The metric counts only if it is locked.
fn prompt_retransmission() -> Vec<u8> {
    let metrics = [(RTAX_LOCK, 1 << RTAX_RTO_MIN), (RTAX_RTO_MIN, LEAST_TIMEOUT_MS)];
    metrics.map(|(kind, value)| attribute(kind, &value.to_ne_bytes())).concat()
}

/// A request that begins with `struct rtmsg`.
fn default_route(family: i32, table: u8, kind: u8, interface: u32) -> Request {
    let (scope, flags) = match kind {
        libc::RTN_LOCAL => (libc::RT_SCOPE_HOST, 0),
        _ => (libc::RT_SCOPE_UNIVERSE, RTNH_F_ONLINK),
    };
    let fixed = [&[family as u8, 0, 0, 0, table, libc::RTPROT_STATIC, scope, kind][..], &flags.to_ne_bytes()].concat();
    Request::new(libc::RTM_NEWROUTE, NLM_F_CREATE, &fixed).with(libc::RTA_OIF, &interface.to_ne_bytes())
}

/// A request that begins with `struct fib_rule_hdr`.
fn rule(kind: u16, flags: i32, family: i32, source_bits: u8, table: u8) -> Request {
    let fixed = [family as u8, 0, source_bits, 0, table, 0, 0, FR_ACT_TO_TBL, 0, 0, 0, 0];
    Request::new(kind, flags, &fixed).with(FRA_PRIORITY, &u32::from(table).to_ne_bytes())
}

fn source_rule(kind: u16, flags: i32, address: IpAddr) -> Request {
    let (family, bits) = family_and_bits(address);
    rule(kind, flags, family, bits, TO_PEERS).with(FRA_SRC, &octets(address))
}

/// A request that begins with `struct ifaddrmsg`.
fn address_on(kind: u16, flags: i32, address: IpAddr, interface: u32) -> Request {
    let (family, bits) = family_and_bits(address);
    let fixed = [[family as u8, bits, libc::IFA_F_NODAD as u8, libc::RT_SCOPE_UNIVERSE], interface.to_ne_bytes()];
    Request::new(kind, flags, fixed.as_flattened()).with(libc::IFA_LOCAL, &octets(address))
}

fn family_and_bits(address: IpAddr) -> (i32, u8) {
    if address.is_ipv4() { (libc::AF_INET, 32) } else { (libc::AF_INET6, 128) }
}
