//! `route()`, `tcp_option()` and `answer_echo`.

use std::net::IpAddr;

use weir_engine::*;
use weir_wire::build::{BROADCAST, Draft};
use weir_wire::checksum::{Sum, finish_partial, seal_ipv4};
use weir_wire::fragment::{self, Fragment};
use weir_wire::numbers::ether;
use weir_wire::numbers::tcp::{ACK, SYN};
use weir_wire::{Checksum, Meta};

use crate::rig::*;

const ROUTER: u16 = 254;
const MTU: usize = 1300;
const ROUTE: &str = "route(from=10.0.0.254+fd00::fe,mtu=1300,mss_mtu=1300)";

fn router() -> Rig {
    Rig::of(&format!("actions={ROUTE},2"))
}

/// It edits the link header and translates. `route` stands before all that, or behind it.
fn gateway(routes_first: bool) -> Rig {
    let (before, after) = if routes_first { (ROUTE, "note:00") } else { ("note:00", ROUTE) };
    let edits = "mod_vlan_vid:10,mod_dl_src:2:0:0:0:0:98,mod_dl_dst:2:0:0:0:0:99";
    let rule = |(ip, outer)| format!("{ip},actions={before},{edits},ct(commit,nat(src={outer})),{after},2\n");
    Rig::of(&[("ip", "10.0.0.9"), ("ipv6", "fd00::9")].map(rule).concat())
}

fn headers(net: Net) -> usize {
    if net.v6 { 40 } else { 20 }
}

/// With an IP packet of this length.
fn datagram(net: Net, length: usize) -> Draft {
    let data: Vec<u8> = (0..length - headers(net) - 8).map(|at| at as u8).collect();
    Draft::udp(net.at(1, 1000), net.at(2, 53)).id(7).payload(&data)
}

/// As IPv6 always is.
fn unsplittable(draft: &Draft) -> Vec<u8> {
    let mut frame = draft.finish();
    if let Some(at) = read(&frame, |packet| (!packet.key.is_ipv6()).then_some(usize::from(packet.layout.network))) {
        frame[at + 6] |= 0x40;
        seal_ipv4(&mut frame[at..at + 20]);
    }
    frame
}

/// As it comes from a sender that leaves the checksum, and any cutting into segments, to its NIC.
fn offloaded(mut frame: Vec<u8>, segment_size: u16) -> (Vec<u8>, Meta) {
    let (start, tuple) = read(&frame, |packet| (packet.layout.transport, packet.tuple().unwrap()));
    let (at, offset) = (usize::from(start), if tuple.protocol == 6 { 16 } else { 6 });
    let addresses = &frame[at - if tuple.v6 { 32 } else { 8 }..at];
    let sum = Sum::pseudo_header(addresses, &[], tuple.protocol, frame.len() - at).fold();
    frame[at + usize::from(offset)..][..2].copy_from_slice(&sum.to_be_bytes());
    (frame, Meta { in_port: 1, checksum: Checksum::Partial { start, offset }, segment_size, ..Meta::default() })
}

/// The router's error about a frame, with that frame's link header turned round.
fn error(frame: &[u8], [v4, v6]: [(u8, u8); 2], rest: usize) -> Sent {
    let (tuple, network) = read(frame, |packet| (packet.tuple().unwrap(), usize::from(packet.layout.network)));
    let ((kind, code), longest) = if tuple.v6 { (v6, 1280 - 48) } else { (v4, 576 - 28) };
    let draft = Draft::icmp(Net { v6: tuple.v6 }.host(ROUTER), tuple.src_ip(), kind, code, rest as u32);
    let error = draft.payload(&frame[network..frame.len().min(network + longest)]).finish();
    vec![(1, [&frame[6..12], &frame[..6], &frame[12..network], &error[14..]].concat())]
}

fn expired(frame: &[u8]) -> Sent {
    error(frame, [(11, 0), (3, 0)], 0)
}

fn too_big(frame: &[u8]) -> Sent {
    error(frame, [(3, 4), (2, 0)], MTU)
}

/// The UDP packets that these fragments carry.
fn joined(sent: &Sent) -> Vec<Vec<u8>> {
    let mut wholes: Vec<Vec<u8>> = Vec::new();
    for (port, frame) in sent {
        read(frame, |packet| {
            assert!(*port == 2 && packet.datagram().len() <= MTU && packet.header_checksum_ok());
            let piece = Fragment::of(&packet);
            let (offset, data) = piece.map_or((0, &packet.datagram()[20..]), |piece| (piece.offset, piece.data));
            wholes.extend((offset == 0).then(Vec::new));
            assert_eq!(wholes.last().unwrap().len(), offset);
            wholes.last_mut().unwrap().extend(data);
        });
    }
    wholes
}

#[test]
fn a_packet_that_fits_loses_one_hop_and_other_frames_nothing() {
    let mut rig = router();
    for net in BOTH {
        let full = datagram(net, MTU).vlan(ether::VLAN, 5);
        assert_eq!(rig.send(1, &unsplittable(&full.clone().ttl(2))), [(2, unsplittable(&full.ttl(1)))]);
    }
    let other = weir_wire::build::ethernet([2; 6], [4; 6], 0x88b5, &[0; 1400]);
    assert_eq!(rig.send(1, &other), [(2, other)]);
}

#[test]
fn errors_fit_the_packet_as_it_came_with_or_without_a_shortcut() {
    for (net, routes_first, tag) in [(V4, true, None), (V4, false, Some(5)), (BOTH[1], false, None)] {
        let mut rig = gateway(routes_first);
        let framed = |draft: Draft| unsplittable(&tag.iter().fold(draft, |it, &tag| it.vlan(ether::VLAN, tag)));
        let [fits, long, old] = [datagram(net, MTU), datagram(net, MTU + 1), datagram(net, 99).ttl(1)].map(framed);
        for round in 0..8 {
            assert_eq!(ends(&rig.pass_frame(1, &fits).unwrap()).0.ip(), net.host(9));
            let hits = rig.stats().cache_hits;
            assert_eq!(rig.send(1, &long), too_big(&long));
            assert!(round < 7 || rig.stats().cache_hits > hits);
            assert_eq!(rig.send(1, &old), expired(&old));
        }
        let ping = framed(Draft::echo_request(net.host(1), net.host(2), 5).ttl(1));
        assert_eq!(rig.send(1, &ping), expired(&ping));
        assert_eq!(rig.stats().dropped.iter().collect::<Vec<_>>(), [("ttl_expired", 9), ("too_big", 8)]);
    }
}

#[test]
fn an_error_undoes_every_translation_of_a_reply_too() {
    let mut rig = Rig::of(&format!(
        "in_port=2,ip,actions=ct(commit,nat(dst=10.0.0.8)),ct(commit,zone=1,nat(src=10.0.0.9:77)),1
        in_port=1,ip,actions=ct(zone=1,nat),ct(nat),{ROUTE},2"
    ));
    let asked = rig.pass(2, &Draft::echo_request(V4.host(1), V4.host(2), 5)).unwrap();
    let id = read(&asked, |packet| packet.icmp_id());
    let reply = Draft::echo_reply(V4.host(8), V4.host(9), id);
    assert_eq!(ends(&rig.pass(1, &reply).unwrap()).1.ip(), V4.host(1));
    let old = reply.ttl(1).finish();
    assert_eq!(rig.send(1, &old), expired(&old));
}

#[test]
fn without_an_address_of_its_own_an_error_comes_from_the_destination() {
    let mut rig = Rig::of("actions=route(from=fd00::fe),2");
    let sources = BOTH.map(|net| ends(&rig.pass(1, &datagram(net, 99).ttl(1)).unwrap()).0.ip());
    assert_eq!(sources, [V4.host(2), BOTH[1].host(ROUTER)]);
}

#[test]
fn errors_broadcasts_and_damaged_packets_get_no_error() {
    let mut rig = router();
    for net in BOTH {
        let group: IpAddr = if net.v6 { "ff0e::1" } else { "224.0.1.1" }.parse().unwrap();
        let drafts = [
            net.too_big(net.host(1), net.host(2), &Draft::udp(net.at(2, 1), net.at(1, 1)).finish()),
            datagram(net, 99).macs([2; 6], BROADCAST),
            Draft::udp(net.at(1, 1), (group, 1).into()),
        ];
        let mut damaged = datagram(net, 99).ttl(1).finish();
        damaged[90] ^= 1;
        for frame in drafts.map(|draft| draft.ttl(1).finish()).into_iter().chain([damaged]) {
            assert_eq!(rig.pass_frame(1, &frame), Err("ttl_expired"));
        }
    }
}

#[test]
fn neither_one_source_nor_rejections_use_up_the_errors() {
    let mut rig = Rig::of(&format!("priority=2,tcp,actions=reject\npriority=1,actions={ROUTE},2"));
    let mut answers = |draft: Draft, times| (0..times).map(|_| rig.send(1, &draft.finish()).len()).sum::<usize>();
    let from = |host| Draft::udp(V4.at(host, 1), V4.at(2, 2)).ttl(1);
    assert!(answers(Draft::tcp(V4.at(1, 1), V4.at(2, 2)), 1100) < 1100);
    assert_eq!(answers(from(1), 300), 200);
    // Some of these share an allowance with the first.
    let others: usize = (3..1000).map(|host| answers(from(host), 1)).sum();
    assert!((800..810).contains(&others), "{others}");
}

#[test]
fn ipv4_that_allows_it_leaves_in_fragments_with_its_checksum_finished() {
    let translated = |draft: &Draft| {
        let sent = Rig::of("ip,actions=ct(commit,nat(src=10.0.0.9)),2").pass(1, draft).unwrap();
        vec![sent[34..].to_vec()]
    };
    let long = datagram(V4, 3000);
    for routes_first in [true, false] {
        let mut rig = gateway(routes_first);
        for _ in 0..6 {
            let sent = rig.send(1, &long.finish());
            assert_eq!((sent.len(), joined(&sent)), (3, translated(&long)));
        }
        let (frame, meta) = offloaded(long.finish(), 0);
        assert_eq!(joined(&rig.deliver(0, &frame, meta)), translated(&long));
        assert_eq!(rig.stats().forwarded, 7);
    }
    let mut damaged = long.finish();
    damaged[24] ^= 1;
    assert_eq!(router().pass_frame(1, &damaged), Err("bad_checksum"));
}

#[test]
fn an_offloaded_frame_is_as_long_as_its_segments() {
    for net in BOTH {
        let segment = Draft::tcp(net.at(1, 1), net.at(2, 2)).flags(ACK).payload(&[1; 9000]);
        let most = (MTU - headers(net) - 20) as u16;
        let (frame, meta) = offloaded(unsplittable(&segment), most);
        assert_eq!(router().deliver(0, &frame, meta), [(2, offloaded(unsplittable(&segment.ttl(63)), most).0)]);
        assert_eq!(router().deliver(0, &frame, Meta { segment_size: most + 1, ..meta }), too_big(&frame));
    }
    let data: Vec<u8> = (0..3000).map(|at| (at / 7) as u8).collect();
    let udp = |data: &[u8]| Draft::udp(V4.at(1, 1), V4.at(2, 2)).payload(data).finish();
    let ((frame, meta), mut rig) = (offloaded(udp(&data), 1400), router());
    let each: Vec<_> = data.chunks(1400).map(|data| udp(data)[34..].to_vec()).collect();
    assert_eq!((joined(&rig.deliver(0, &frame, meta)), rig.stats().forwarded), (each, 3));
}

#[test]
fn fragments_are_cut_again_if_that_is_allowed() {
    let pieces = |frame: &[u8], size| -> Sent {
        let mut rig = router();
        fragment::split(frame, size, 7).iter().flat_map(|piece| rig.send(1, piece)).collect()
    };
    let long = datagram(V4, 3000).finish();
    assert_eq!(joined(&pieces(&long, 1480)), [&long[34..]]);
    for (net, most) in [(V4, 1280), (BOTH[1], 1248)] {
        let frame = unsplittable(&datagram(net, 3000));
        assert_eq!(pieces(&frame, most).iter().map(|(port, _)| *port).collect::<Vec<_>>(), [2; 3]);
        assert_eq!(pieces(&frame, most + 8), too_big(&frame));
    }
}

#[test]
fn the_mss_is_lowered_wherever_it_stands_and_never_raised() {
    for (net, flags, before) in [(V4, SYN, &[][..]), (V4, SYN | ACK, &[1]), (BOTH[1], SYN, &[3, 3, 7])] {
        let most = (MTU - headers(net) - 20) as u16;
        let segment = |flags, mss: u16, ttl| {
            let options = [before, &[2, 4], &mss.to_be_bytes(), &[4, 2]].concat();
            Draft::tcp(net.at(1, 1), net.at(2, 2)).tcp_options(&options).flags(flags).ttl(ttl).finish()
        };
        let mut rig = router();
        assert_eq!(rig.pass_frame(1, &segment(flags, 1460, 64)), Ok(segment(flags, most, 63)));
        assert_eq!(rig.pass_frame(1, &segment(flags, 900, 64)), Ok(segment(flags, 900, 63)));
        assert_eq!(rig.pass_frame(1, &segment(ACK, 1460, 64)), Ok(segment(ACK, 1460, 63)));

        let (frame, meta) = offloaded(segment(flags, 1460, 64), 0);
        let (_, mut sent) = rig.deliver(0, &frame, meta).remove(0);
        finish_partial(&mut sent, 14 + headers(net), 16);
        assert_eq!(sent, segment(flags, most, 63));
    }
}

#[test]
fn a_faster_tier_is_told_the_hops_and_the_least_mtu() {
    let mut rig = Rig::of(&format!("ip,actions=ct(commit),route(mtu=1400),{ROUTE},route,2"));
    let packet = datagram(V4, 99);
    rig.ports(1, &packet);
    let route = rig.workers[0].route(0, Side::First, &envelope(1, &packet)).unwrap();
    assert_eq!((route.hops, route.mtu, route.leaves.ttl), (3, Some(MTU as u16), 61));
}

#[test]
fn a_trace_tells_of_the_clamp_and_of_the_error() {
    let mut rig = router();
    let syn = Draft::tcp(V4.at(1, 1), V4.at(2, 2)).tcp_options(&[2, 4, 9, 9]);
    let notes = rig.workers[0].trace(&syn.finish(), 1, None).notes;
    assert!(notes.contains(&Note::Routed { ttl: 63, mss: Some(1260), fragmented_to: None }));
    let long = unsplittable(&datagram(V4, 1500));
    let (trace, (port, frame)) = (rig.workers[0].trace(&long, 1, None), too_big(&long).remove(0));
    assert!(trace.verdict == Verdict::Dropped(Reason::TooBig) && trace.notes.contains(&Note::Answered { port, frame }));
}

#[test]
fn an_option_is_looked_for_in_each_packet() {
    let text = "tcp,actions=ct(commit),set_field:3->reg1,tcp_option(30->reg1[1]),resubmit(,1)
        table=1,reg1=3,actions=3
        table=1,reg1=1,actions=2";
    let mut rig = Rig::with(Settings { caching: Caching::Always, ..Settings::default() }, flows(text));
    let segment = |options: &[u8]| Draft::tcp(V4.at(1, 1), V4.at(2, 2)).tcp_options(options).flags(ACK);
    for _ in 0..4 {
        assert_eq!(rig.ports(1, &segment(&[1, 30, 4, 1, 1])), [3]);
        // Within another option, cut off, and behind the end of the list.
        for options in [&[8, 6, 30, 4, 1, 1][..], &[30, 9, 1, 1], &[0, 30, 2]] {
            assert_eq!(rig.ports(1, &segment(options)), [2]);
        }
    }
    assert!(rig.workers[0].route(0, Side::First, &envelope(1, &segment(&[]))).is_none());
}

#[test]
fn a_ping_is_answered_as_it_came_and_nothing_else_is() {
    let edits = "mod_vlan_vid:10,mod_dl_dst:2:0:0:0:0:99";
    let mut rig = Rig::of(&format!(
        "ip,actions={edits},ct(commit,nat(dst=10.0.0.7)),answer_echo
        ipv6,actions={edits},ct(commit,nat(dst=fd00::7)),answer_echo"
    ));
    for (net, request, reply) in [(V4, 8, 0), (BOTH[1], 128, 129)] {
        let echo = |from, to, kind| {
            Draft::icmp(net.host(from), net.host(to), kind, 0, 0x50006).vlan(ether::VLAN, 5).payload(&[9; 99])
        };
        let (ping, pong) = (echo(1, 2, request), echo(2, 1, reply));
        assert_eq!(rig.send(1, &ping.finish()), [(1, pong.finish())]);
        let pieces = |draft: &Draft| fragment::split(&draft.clone().id(3).finish(), 64, 3);
        let answers = pieces(&ping).into_iter().flat_map(|piece| rig.send(1, &piece)).map(|(_, frame)| frame);
        assert_eq!(answers.collect::<Vec<_>>(), pieces(&pong));

        let mut damaged = ping.finish();
        damaged[90] ^= 1;
        let others = [echo(1, 2, reply), ping.macs([2; 6], BROADCAST), datagram(net, 99)];
        for frame in others.iter().map(Draft::finish).chain([damaged]) {
            assert_eq!(rig.send(1, &frame), []);
        }
    }
    assert_eq!(rig.stats().forwarded, 6);
}

#[test]
fn only_a_router_says_that_it_is_one() {
    let question = weir_wire::discovery::probe([2; 6], BOTH[1].host(ROUTER));
    let flags = ["", ",router"].map(|flag| {
        let mut rig = Rig::of(&format!("actions=answer_neighbour(mac=2:0:0:0:0:1{flag})"));
        let answer = rig.pass_frame(1, &question).unwrap();
        assert!(read(&answer, |packet| packet.checksums_ok()));
        answer[14 + 40 + 4]
    });
    assert_eq!(flags, [0x60, 0xe0]);
}

#[test]
fn the_example_in_the_manual_routes_both_ways() {
    let (_, section) = include_str!("../../../../docs/flows.md").split_once("\n## Routing\n").unwrap();
    let mut rig = Rig::of(section.split("```").nth(1).unwrap());
    let (host, gateway) = ([2, 0, 0, 0, 0, 7], [2, 0, 0, 0, 0, 1]);
    let (client, server) = (V4.at(7, 1000), "192.0.2.1:53".parse().unwrap());
    let question = weir_wire::build::arp(1, (host, [10, 0, 0, 7].into()), ([0; 6], [10, 0, 0, 1].into()));
    assert_eq!(rig.pass_frame(2, &question).unwrap()[6..12], gateway);
    assert_eq!(rig.ports(2, &Draft::echo_request(client.ip(), V4.host(1), 1).macs(host, gateway)), [2]);
    let out = Draft::udp(client, server).macs(host, gateway);
    let [link @ (3 | 4)] = rig.ports(2, &out)[..] else { panic!("it has left by no link") };
    let back = Draft::udp(server, client).macs([2; 6], [2, 0, 0, 0, 0, 2]);
    assert_eq!(rig.send(link, &back.finish()), [(2, back.macs(gateway, host).ttl(63).finish())]);
    rig.workers[0].set_ports(Ports::Only(vec![1, 2]));
    assert_eq!((rig.ports(2, &out), rig.stats().dropped.get(Reason::NoLink)), (vec![2], 1));
}
