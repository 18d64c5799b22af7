//! Knowing packets again, and keeping their order.

use std::net::SocketAddr;

use weir_wire::build::{Draft, arp};
use weir_wire::numbers::tcp;
use weir_wire::{Detour, Meta, Tunnel};

use super::model::{Model, segment, udp};
use super::rig::*;
use crate::Field::*;
use crate::packet::route::OWN_MAC;
use crate::steer::Destination;
use crate::{Body, Instance, MAX_CHAIN, Profile};

#[test]
fn the_longest_chain_takes_as_long_as_one_function() {
    let grower = part(writing(&[Payload]), |_, packet| Some(Model { payload: b"much longer".into(), ..packet }));
    let tagger = part(writing(&[Vlan]), |_, packet| Some(Model { vlan: Some(7), ..packet }));
    let parts = (3..MAX_CHAIN).map(|_| wire()).chain([grower, marker(9), tagger]);
    let mut rig = Rig::new(parts.collect::<Vec<_>>());
    let start = rig.now;
    rig.send(&udp(1, "short"));
    let [left] = &rig.settle()[..] else { panic!() };
    assert_eq!(left.bytes, Model { ttl: 9, vlan: Some(7), ..udp(1, "much longer") }.bytes());
    assert_eq!((left.meta.time - start, rig.chain().merged), (100_000, 1));
}

#[test]
fn a_drop_is_counted_at_its_timeout_and_holds_nothing_up() {
    for stays_sequential in [false, true] {
        let mut rig = Rig::new([wire(), filter("bad"), marker(9)]);
        rig.chains[0].stays_sequential = stays_sequential;
        rig.reload();
        ["one", "bad", "two"].iter().for_each(|text| rig.send(&udp(1, text)));
        rig.wait(MILLISECOND);
        assert_eq!((rig.left.len(), rig.chain().dropped), (2, 0));
        assert_eq!(rig.texts(), ["one", "two"]);
        assert_eq!((rig.chain().dropped, rig.function(1).timed_out), (1, 1));
    }
}

#[test]
fn order_is_restored_behind_branches_that_lose_it() {
    let mut rig = Rig::new([wire(), marker(9)].map(|part| Part { delay: (0, MILLISECOND), ..part }));
    rig.reorders = true;
    let texts: Vec<String> = (0..30).map(|number| number.to_string()).collect();
    texts.iter().for_each(|text| rig.send(&udp(1, text)));
    assert_eq!(rig.texts(), texts);
}

#[test]
fn a_packet_that_cannot_be_merged_keeps_its_place() {
    let mut rig = Rig::new([wire(), wire(), marker(9)]);
    rig.send(&Model { is_damaged: true, ..udp(1, "first") });
    rig.send(&udp(1, "second"));
    assert_eq!(rig.texts(), ["first", "second"]);
    assert_eq!((rig.parts[2].texts(), rig.chain().sequenced), (vec!["first".into(), "second".into()], 1));
}

#[test]
fn look_alikes_behind_a_nat_keep_their_own_exits() {
    let mut rig = Rig::new([nat(), marker(9)]);
    let send = |rig: &mut Rig, client: u8| {
        let packet = Model { macs: udp(0, "").macs, ..udp(client, "same") };
        rig.enter(0, Detour::new(1, false), &packet.bytes(), 10 + u32::from(client));
    };
    for (clients, held) in [([13, 1, 2], 2), ([13, 2, 1], 2)] {
        clients.into_iter().for_each(|client| send(&mut rig, client));
        let left = rig.settle();
        let ways: Vec<_> = left.iter().map(|left| (Model::of(&left.bytes).unwrap().src.port(), left.to)).collect();
        let own = |&client: &u8| (5000 + u16::from(client), Destination::Port(10 + u32::from(client)));
        assert_eq!(ways, clients[1..].iter().map(own).collect::<Vec<_>>());
        // Once their translations are known, they go in together.
        assert_eq!(rig.function(0).held, held);
    }
}

#[test]
fn retransmissions_go_in_together() {
    let mut seen = 0;
    let every_other = part(Profile { drops: true, stateful: true, ..Profile::default() }, move |_, packet| {
        seen += 1;
        (seen % 2 == 0).then_some(packet)
    });
    let mut rig = Rig::new([every_other, marker(9)]);
    (0..6).for_each(|_| rig.send(&udp(1, "again")));
    assert_eq!(rig.packets(), vec![Model { ttl: 9, ..udp(1, "again") }; 3]);
    assert_eq!((rig.function(0).held, rig.function(0).timed_out), (0, 3));
}

#[test]
fn a_late_packet_is_dropped_and_raises_no_alarm() {
    let mut rig = Rig::new([wire().taking(2 * TIMEOUT), marker(9)]);
    (0..5).for_each(|id| rig.send(&Model { id, ..udp(1, "late") }));
    rig.wait(2 * TIMEOUT - 1);
    // This one is inside when the others come out, and differs from them in one field.
    rig.parts[0].delay = (0, 0);
    rig.send(&Model { id: 5, ..udp(1, "late") });
    assert_eq!(rig.packets(), [Model { id: 5, ttl: 9, ..udp(1, "late") }]);
    assert_eq!((rig.function(0).late, rig.function(0).originated, rig.alarms()), (5, 0, vec![]));
}

#[test]
fn a_flooded_frame_goes_through_once_and_keeps_each_exits_queue_and_tunnel() {
    let opaque = wire().with(|function| function.profile.opaque = true);
    for first in [wire(), opaque] {
        let (mut rig, frame) = (Rig::new([first, marker(9)]), udp(1, "flood").bytes());
        let exits = [5, 6, 7].map(|port| (port, port + 10, Tunnel { id: port, src: 1, dst: 2 }));
        for (port, queue, tunnel) in exits {
            let meta = Meta { detour: Detour::new(1, false), queue, tunnel, ..Meta::default() };
            rig.call(0, |switch, time, out| switch.enter(&frame, &Meta { time, ..meta }, port, out));
        }
        let left: Vec<_> = rig.settle().iter().map(|left| (left.to, left.meta.queue, left.meta.tunnel)).collect();
        assert_eq!(left, exits.map(|(port, queue, tunnel)| (Destination::Port(port), queue, tunnel)));
        assert_eq!(rig.parts[0].texts(), ["flood"]);
    }
}

#[test]
fn chains_share_a_function_and_the_same_packet_keeps_to_its_own() {
    let mut rig = Rig::new([wire(), marker(8), marker(9)]);
    rig.chains = vec![chain(1, vec![0, 1]), chain(2, vec![0, 2])];
    rig.reload();
    [1, 2].into_iter().for_each(|id| rig.enter(0, Detour::new(id, false), &udp(1, "same").bytes(), id.into()));
    let left: Vec<_> = rig.settle().iter().map(|left| (left.to, Model::of(&left.bytes).unwrap().ttl)).collect();
    assert_eq!(left, [(Destination::Port(1), 8), (Destination::Port(2), 9)]);
    rig.enter(0, Detour::new(3, false), &udp(1, "").bytes(), SERVERS);
    assert_eq!((rig.settle().len(), rig.switches[0].report().counters.unknown_chain), (0, 1));
}

#[test]
fn a_reset_goes_back_through_the_earlier_functions_to_the_engine() {
    let rejecter = raw(Profile { drops: true, ..Profile::default() }, |side, bytes| {
        vec![(1 - side, Model::of(bytes).unwrap().reset().bytes())]
    });
    let mut rig = Rig::new([marker(9), rejecter, wire()]);
    rig.send(&segment(1, tcp::SYN, ""));
    let [left] = &rig.settle()[..] else { panic!() };
    assert_eq!(left.bytes, Model { ttl: 9, ..segment(1, 0, "").reset() }.bytes());
    assert_eq!((left.to, left.meta.in_port, left.meta.passed), (Destination::Engine, SERVERS, Detour::new(1, true)));
    assert_eq!((rig.function(1).originated, rig.alarms()), (1, vec![]));
}

#[test]
fn a_functions_own_chatter_goes_nowhere() {
    let opaque = wire().with(|function| function.profile.opaque = true);
    let mut rig = Rig::new([wire(), wire(), opaque]);
    rig.send(&udp(1, "one"));
    let own = [2, 9, 9, 9, 9, 9];
    let mdns =
        Draft::udp(([10, 9, 9, 9], 5353).into(), ([224, 0, 0, 251], 5353).into()).macs(own, [1, 0, 0x5e, 0, 0, 251]);
    for function in [0, 2] {
        rig.receive(0, Rig::port(function, 0), &arp(1, (own, [10, 9, 9, 9].into()), ([0; 6], [10, 0, 0, 1].into())));
        rig.receive(0, Rig::port(function, 0), &mdns.finish());
        rig.wait(150_000);
    }
    assert_eq!((rig.texts(), rig.alarms()), (vec!["one".into()], vec![]));
    assert_eq!([0, 2].map(|at| rig.function(at).strays), [2, 2]);
}

#[test]
fn a_tunnel_is_followed_in_both_directions() {
    let ends: [SocketAddr; 2] = [(PUBLIC, 500).into(), ([203, 0, 113, 1], 500).into()];
    let tunnel = raw(Profile { opaque: true, ..Profile::default() }, move |side, bytes| {
        let packet = Model::of(bytes).unwrap();
        let outer = Model { src: ends[0], dst: ends[1], payload: bytes.to_vec(), ..packet.clone() };
        vec![(side, if side == 0 { outer.bytes() } else { packet.payload })]
    });
    let mut rig = Rig::new([marker(8), tunnel, wire(), marker(9)]);
    [1, 2].into_iter().for_each(|client| rig.send(&udp(client, "inner")));
    let outer = rig.packets();
    let inner: Vec<_> = outer.iter().map(|outer| (outer.ttl, Model::of(&outer.payload).unwrap())).collect();
    assert_eq!(inner, [1, 2].map(|client| (9, Model { ttl: 8, ..udp(client, "inner") })));
    assert_eq!(rig.chain().merged, 2);

    // The tunnel's last packet was the second client's.
    let reply = udp(1, "reply").reversed();
    assert!(rig.claim(0, &Model { payload: reply.bytes(), ..outer[1].clone().reversed() }.bytes()));
    let [left] = &rig.settle()[..] else { panic!() };
    assert_eq!((left.to, left.meta.in_port), (Destination::Engine, SERVERS));
    assert_eq!(left.bytes, Model { ttl: 8, ..reply }.bytes());
}

#[test]
fn a_function_that_routes_looks_like_a_wire() {
    let macs = [[2, 0, 0, 0, 7, 0], [2, 0, 0, 0, 7, 1]];
    let router = raw(Profile::default(), move |side, bytes| {
        let packet = Model::of(bytes).filter(|packet| packet.macs[1] == macs[side] && packet.vlan.is_none());
        let forward =
            |packet: Model| (side, Model { macs: [macs[1 - side], OWN_MAC], ttl: packet.ttl - 1, ..packet }.bytes());
        packet.map(forward).into_iter().collect()
    });
    let body = Body::Outside(vec![Instance { macs: Some(macs), ..Instance::default() }]);
    let mut rig = Rig::new([router.with(|function| function.body = body), wire()]);
    let packet = Model { vlan: Some(7), ttl: 1, ..udp(1, "routed") };
    rig.send(&packet);
    rig.receive(0, Rig::port(0, 0), &arp(1, (macs[1], [10, 9, 9, 9].into()), ([0; 6], [10, 9, 9, 1].into())));
    assert_eq!((rig.packets(), rig.alarms()), (vec![packet], vec![]));
    let answer = arp(2, (OWN_MAC, [10, 9, 9, 1].into()), (macs[1], [10, 9, 9, 9].into()));
    assert!(rig.parts[0].seen.iter().any(|(_, bytes)| bytes.starts_with(&answer)));
}
