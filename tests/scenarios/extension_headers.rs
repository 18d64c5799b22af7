//! Rules must see the real upper protocol behind IPv6 extension headers, and behind IPv4 options.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};

use anyhow::{Context, Result};
use weir_lab::frame::tuple_of;
use weir_lab::traffic::{Datagrams, WORDS, expect};
use weir_lab::{RawSocket, needs_root, wait_until};
use weir_wire::MAX_EXTENSION_HEADERS;
use weir_wire::build::Draft;
use weir_wire::checksum::Sum;
use weir_wire::numbers::ip::{DESTINATION_OPTIONS, HOP_BY_HOP, TCP, UDP};

use crate::family::{Family, IPV6};
use crate::rig::{CLIENT, Path, Rig, SERVER, sources};
use crate::switch::wait_for_status;
use crate::tier::Tier;

const DENIED: u16 = 23;
const ALLOWED: u16 = 80;
const IGMP: u8 = 2;
const LISTENER_QUERY: u8 = 130;

on_both_tiers!(a_listener_query_matches_its_own_rule, a_denied_port_stays_denied, options_cannot_pass_for_ports);

/// With default deny, a switch that takes the options for the protocol cuts multicast off.
fn a_listener_query_matches_its_own_rule(family: Family, tier: Tier) -> Result<()> {
    let rig = Rig::on(tier)?;
    let _weir = rig.start("icmp6,icmp_type=130,actions=flood\nip,nw_proto=2,actions=flood", "")?;
    let path = Path::new(&rig.client, &rig.server)?;
    let [query, other] = if family.v6 {
        let ends = (Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1), Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1));
        let message = |kind| Draft::icmp(ends.0.into(), ends.1.into(), kind, 0, 0).payload(&[0; 16]);
        [LISTENER_QUERY, 128].map(|kind| message(kind).extension(HOP_BY_HOP, &[5, 2, 0, 0, 1, 0]))
    } else {
        let mut query = [0x11, 1, 0, 0, 0, 0, 0, 0];
        let sum = Sum::of(&query).checksum();
        query[2..4].copy_from_slice(&sum.to_be_bytes());
        let (from, to): (_, IpAddr) = (family.address(CLIENT), Ipv4Addr::new(224, 0, 0, 1).into());
        [Draft::ip(from, to, IGMP).payload(&query), Draft::echo_request(from, to, 1)]
            .map(|message| message.ip_options(&[0x94, 4, 0, 0]))
    }
    .map(|message| path.frame(message.ttl(1)));

    let arrived = path.send(&[other.clone(), query.clone()])?;
    assert!(arrived.contains(&query) && !arrived.contains(&other));
    // The kernel shows that it took the query: it counts it, or falls back to the querier's version.
    let (file, sign) = if family.v6 { ("snmp6", "Icmp6InGroupMembQueries 1") } else { ("igmp", "eth0 : 1 V2") };
    wait_until("the server's kernel has taken the query", || {
        let text = rig.server.run(&format!("cat /proc/net/{file}")).unwrap_or_default();
        text.split_whitespace().collect::<Vec<_>>().join(" ").contains(sign)
    })
}

/// With default allow, a switch that stops at the options lets the segment past the deny.
fn a_denied_port_stays_denied(family: Family, tier: Tier) -> Result<()> {
    let rig = Rig::on(tier)?;
    let weir = rig.start(&deny_one_port(family), "")?;
    let _servers = [DENIED, ALLOWED].map(|port| rig.server.enter(|| TcpListener::bind(family.socket(SERVER, port))));
    let (path, answers) = (Path::new(&rig.client, &rig.server)?, RawSocket::open(&rig.client, "eth0")?);
    let [denied, allowed] = [DENIED, ALLOWED].map(|port| path.frame(syn(family, port, 1)));

    let arrived = path.send(&[denied.clone(), allowed.clone()])?;
    assert!(arrived.contains(&allowed) && !arrived.contains(&denied));
    let answer = answers.receive(|frame| tuple_of(frame).is_some_and(|tuple| tuple.protocol == TCP))?;
    assert_eq!(tuple_of(&answer).context("not IP")?.src_port, ALLOWED);
    wait_for_status(&weir, "/drops/rule", 1)
}

/// The options' first bytes are the ports of a settled connection, for whoever looks at a fixed offset.
fn options_cannot_pass_for_ports(family: Family, tier: Tier) -> Result<()> {
    // For IPv6, "UDP follows" and four bytes of padding. For IPv4, an experimental option of eight bytes.
    let (from, to) = (if family.v6 { 0x1100 } else { 0x9e08 }, 0x0104);
    let rig = Rig::on(tier)?;
    let weir = rig.start(&rig.nat(family, &[&format!("{},tp_dst={to}", family.udp)])?, "")?;
    let flow = Datagrams::open(&rig.client, &rig.server, from, family.socket(SERVER, to))?;
    tier.settle(&weir, &flow)?;
    let path = Path::new(&rig.client, &rig.server)?;
    let send = |port| {
        let datagram = Draft::udp(family.socket(CLIENT, from), family.socket(SERVER, port)).payload(WORDS);
        let datagram = if family.v6 {
            datagram.extension(DESTINATION_OPTIONS, &[1, 4, 0, 0, 0, 0])
        } else {
            datagram.ip_options(&[0x9e, 8, 1, 4, 0, 0, 0, 0])
        };
        anyhow::Ok(sources(&path.send(&[path.frame(datagram)])?, UDP).len())
    };
    assert_eq!((send(DENIED)?, send(to)?), (0, 1));
    // The socket takes it only if the translation and the sums are right.
    expect(flow.ends()[1], 0, WORDS)?;
    tier.settle(&weir, &flow)
}

#[test]
fn an_overlong_chain_gets_a_named_drop() -> Result<()> {
    needs_root!();
    [Tier::Engine, Tier::Kernel].into_iter().try_for_each(drops_overlong_chains)
}

fn drops_overlong_chains(tier: Tier) -> Result<()> {
    let rig = Rig::on(tier)?;
    let weir = rig.start(&deny_one_port(IPV6), "")?;
    let path = Path::new(&rig.client, &rig.server)?;
    let lengths = [MAX_EXTENSION_HEADERS, MAX_EXTENSION_HEADERS + 1, 150];
    let arrived = path.send(&lengths.map(|headers| path.frame(syn(IPV6, DENIED, headers))))?;
    assert_eq!(sources(&arrived, TCP).len() + sources(&arrived, DESTINATION_OPTIONS).len(), 0);
    wait_for_status(&weir, "/drops/rule", 1)?;
    wait_for_status(&weir, "/drops/header_chain", 2)?;

    let longest = path.frame(syn(IPV6, ALLOWED, MAX_EXTENSION_HEADERS));
    assert!(path.send(std::slice::from_ref(&longest))?.contains(&longest));
    Ok(())
}

fn deny_one_port(Family { tcp, .. }: Family) -> String {
    format!("priority=2,{tcp},tp_dst={DENIED},actions=drop\npriority=1,actions=flood")
}

/// A SYN behind options that only pad.
fn syn(family: Family, port: u16, headers: usize) -> Draft {
    let syn = Draft::tcp(family.socket(CLIENT, 40_000), family.socket(SERVER, port));
    if family.v6 {
        (0..headers).fold(syn, |syn, _| syn.extension(DESTINATION_OPTIONS, &[1, 4, 0, 0, 0, 0]))
    } else {
        syn.ip_options(&[1; 8])
    }
}
