//! Packets that functions make leave only by the port, and with the tag, that the engine has allowed.

use std::net::SocketAddr;

use weir_wire::numbers::tcp;
use weir_wire::{Detour, Meta};

use super::model::{Model, segment, udp};
use super::rig::*;
use crate::Profile;
use crate::steer::Destination::{self, Engine, Port};

fn opaque() -> Part {
    wire().with(|function| function.profile.opaque = true)
}

fn exits(rig: &mut Rig) -> Vec<(Destination, Model)> {
    rig.settle().iter().map(|left| (left.to, Model::of(&left.bytes).unwrap())).collect()
}

#[test]
fn a_connection_that_crosses_the_switch_twice_keeps_each_crossings_chain_and_exit() {
    let to_router = udp(1, "before");
    let routed = Model { macs: udp(2, "").macs, ..udp(1, "behind") };
    for second in [vec![0], vec![2]] {
        let mut rig = Rig::new([opaque(), marker(9), wire()]);
        rig.chains = vec![chain(1, vec![0, 1]), chain(2, second)];
        rig.reload();
        for _ in 0..2 {
            rig.enter(0, Detour::new(1, false), &to_router.bytes(), 5);
            rig.enter(0, Detour::new(2, false), &routed.bytes(), 6);
            assert_eq!(exits(&mut rig), [(Port(6), routed.clone()), (Port(5), Model { ttl: 9, ..to_router.clone() })]);
        }
    }
}

#[test]
fn a_flood_keeps_each_ports_tag() {
    for first in [wire(), opaque()] {
        let (mut rig, plain) = (Rig::new([first]), udp(1, "flood"));
        let tagged = Model { vlan: Some(7), ..plain.clone() };
        let copies = [(5, &plain), (6, &tagged), (7, &plain), (8, &tagged)];
        copies.iter().for_each(|(port, copy)| rig.enter(0, Detour::new(1, false), &copy.bytes(), *port));
        assert_eq!(exits(&mut rig), [0, 2, 1, 3].map(|at| (Port(copies[at].0), copies[at].1.clone())));
        assert_eq!(rig.function(0).sent, 2);
    }
}

#[test]
fn a_reset_with_the_servers_tag_does_not_leave_by_the_clients_port() {
    let rejecter = raw(Profile { drops: true, ..Profile::default() }, |side, bytes| match Model::of(bytes).unwrap() {
        bad if bad.text() == "bad" => vec![(1 - side, bad.reset().bytes())],
        _ => vec![(side, bytes.to_vec())],
    });
    let mut rig = Rig::new([rejecter]);
    let request = |text| Model { vlan: Some(7), ..segment(1, tcp::ACK, text) };
    let reply = segment(1, tcp::ACK, "reply").reversed();
    for _ in 0..2 {
        rig.send(&request("good"));
        rig.enter(0, Detour::new(1, true), &reply.bytes(), CLIENTS);
        assert_eq!(exits(&mut rig), [(Port(SERVERS), request("good")), (Port(CLIENTS), reply.clone())]);
        rig.send(&request("bad"));
        let [left] = &rig.settle()[..] else { panic!() };
        assert_eq!((left.to, left.meta.in_port, &left.bytes), (Engine, SERVERS, &request("bad").reset().bytes()));
    }
}

#[test]
fn what_a_tunnel_unwraps_is_judged_although_other_replies_pass_it_by() {
    let ends: [SocketAddr; 2] = [(PUBLIC, 500).into(), ([203, 0, 113, 1], 500).into()];
    let tunnel = raw(Profile { opaque: true, ..Profile::default() }, move |side, bytes| {
        let packet = Model::of(bytes).unwrap();
        match &packet.payload[..] {
            b"secret" => vec![(side, Model { src: ends[0], dst: ends[1], payload: bytes.to_vec(), ..packet }.bytes())],
            b"lost" => Vec::new(),
            _ if packet.dst == ends[0] => vec![(side, packet.payload)],
            _ => vec![(side, bytes.to_vec())],
        }
    });
    let mut rig = Rig::new([tunnel]);
    [udp(1, "secret"), udp(2, "plain")].iter().for_each(|packet| rig.send(packet));
    let outer = rig.packets().remove(0);
    rig.enter(0, Detour::new(1, true), &udp(2, "lost").reversed().bytes(), CLIENTS);
    let unasked = Model { dst: ([10, 0, 0, 2], 22).into(), ..udp(2, "unasked").reversed() };
    assert!(rig.claim(0, &Model { payload: unasked.bytes(), ..outer.reversed() }.bytes()));
    let [left] = &rig.settle()[..] else { panic!() };
    let passed = Meta { time: left.meta.time, in_port: SERVERS, passed: Detour::new(1, true), ..Meta::default() };
    assert_eq!((left.to, left.meta, &left.bytes), (Engine, passed, &unasked.bytes()));
}
