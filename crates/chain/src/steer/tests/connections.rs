//! Instances, translated replies and reloads.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use weir_wire::build::Draft;
use weir_wire::{Address, Detour, Ranges, Tuple};

use super::model::{Model, SERVER, udp};
use super::rig::*;
use crate::steer::Destination;
use crate::{Failure, plan};

/// Each client, with each instance of a function that has seen its packets.
fn seats(part: &Part) -> BTreeSet<(u8, usize)> {
    let client = |bytes: &[u8]| bytes[..12].chunks(6).find(|mac| mac[4] == 1).unwrap()[5];
    part.seen.iter().map(|(instance, bytes)| (client(bytes), *instance)).collect()
}

#[test]
fn a_translated_reply_goes_back_through_its_instances_before_it_is_judged() {
    let mut rig = Rig::new([wire().on(&[0; 3]), nat().on(&[0; 3]), wire().on(&[0; 3])]);
    let (sieve, to_nat) =
        (rig.switches[0].sieve().unwrap(), Tuple { dst: IpAddr::from(PUBLIC).into(), ..Tuple::default() });
    assert!(sieve.is_empty() && !sieve.may_want(&to_nat));
    (1..12).for_each(|client| rig.send(&udp(client, "request")));
    for (client, request) in (1..).zip(rig.packets()) {
        assert!(sieve.may_want(&to_nat) && rig.claim(0, &request.reversed().bytes()));
        let [left] = &rig.settle()[..] else { panic!() };
        assert_eq!(left.bytes, udp(client, "request").reversed().bytes());
        assert_eq!(
            (left.to, left.meta.in_port, left.meta.passed),
            (Destination::Engine, SERVERS, Detour::new(1, true))
        );
    }
    for seats in rig.parts.iter().map(seats) {
        assert!(seats.len() == 11 && seats.iter().any(|seat| seat.1 != seats.first().unwrap().1));
    }

    let reply = |port| Model { src: (PUBLIC, port).into(), ..udp(1, "") }.reversed().bytes();
    assert!(!rig.claim(0, &reply(5099)));
    let router = Draft::icmp([192, 0, 2, 254].into(), PUBLIC.into(), 11, 0, 0);
    assert!(
        rig.claim(0, &router.payload(&Draft::udp((PUBLIC, 5001).into(), (SERVER, 80).into()).finish()[14..]).finish())
    );
    assert_eq!((rig.settle().len(), rig.chain().sequenced), (1, 1));

    rig.wait(601 * SECOND);
    assert!(!rig.claim(0, &reply(5001)) && sieve.is_empty());
    assert_eq!(rig.switches[0].report().connections, 0);
}

#[test]
fn what_comes_for_a_functions_address_is_claimed_and_gets_the_clients_mac() {
    let address = Ranges::one(Address::from(IpAddr::from(PUBLIC)).bits());
    let mut rig = Rig::new([nat().with(|function| function.addresses = address)]);
    rig.send(&udp(1, ""));
    rig.settle();
    for client in [1, 2] {
        let made_up = Model { src: (PUBLIC, 5000 + client).into(), ..udp(99, "") };
        assert!(rig.claim(0, &made_up.reversed().bytes()));
    }
    let macs: Vec<_> = rig.packets().iter().map(|reply| reply.macs[1]).collect();
    assert_eq!(macs, [1, 99].map(|client| udp(client, "").macs[0]));
}

#[test]
fn replies_are_claimed_if_the_engine_has_translated_before_the_chain() {
    for follows_nat in [false, true] {
        let mut rig = Rig::new([wire()]);
        rig.chains[0].follows_nat = follows_nat;
        rig.reload();
        rig.send(&udp(1, ""));
        rig.settle();
        assert_eq!(rig.claim(0, &udp(1, "").reversed().bytes()), follows_nat);
    }
}

#[test]
fn fragments_go_to_their_connections_instance() {
    let mut rig = Rig::new([wire().on(&[0; 4]), wire()]);
    for client in 1..12 {
        rig.send(&udp(client, "whole"));
        for piece in pieces(&Model { id: client.into(), ..udp(client, &"x".repeat(40)) }.bytes()) {
            rig.enter(0, Detour::new(1, false), &piece, SERVERS);
        }
    }
    assert_eq!((rig.settle().len(), seats(&rig.parts[0]).len()), (33, 11));
    assert_eq!((rig.chain().sequenced, rig.switches[0].report().connections), (22, 11));
}

/// The two halves of an untagged IPv4 datagram with 48 bytes in it.
fn pieces(whole: &[u8]) -> [Vec<u8>; 2] {
    [(0x2000u16, 34..58), (3, 58..82)].map(|(offset, data)| {
        let mut piece = [&whole[..34], &whole[data]].concat();
        piece[16..18].copy_from_slice(&44u16.to_be_bytes());
        piece[20..22].copy_from_slice(&offset.to_be_bytes());
        weir_wire::checksum::seal_ipv4(&mut piece[14..34]);
        piece
    })
}

#[test]
fn a_reload_keeps_instances_order_and_every_packet() {
    let mut rig = Rig::new([wire().on(&[0; 2]).taking(MILLISECOND), marker(8), marker(9)]);
    let changes: [fn(&mut Rig); 5] = [
        |rig| rig.parts[0].servers.extend([0; 3]),
        |rig| rig.chains[0].functions = vec![2, 0],
        |rig| rig.chains[0].stays_sequential = true,
        |rig| rig.parts[0].function.profile = writing(&[crate::Field::Payload]),
        |rig| rig.chains.clear(),
    ];
    for (round, change) in changes.into_iter().enumerate() {
        (1..9).for_each(|client| rig.send(&udp(client, &round.to_string())));
        rig.wait(50_000);
        change(&mut rig);
        rig.reload();
    }
    let packets = rig.packets();
    for client in 1..9 {
        let own = packets.iter().filter(|packet| packet.src == udp(client, "").src);
        assert_eq!(own.map(Model::text).collect::<String>(), "01234");
    }
    assert_eq!((seats(&rig.parts[0]).len(), rig.alarms()), (8, vec![]));
}

#[test]
fn a_chain_that_no_rule_names_claims_nothing() {
    let address = Ranges::one(Address::from(IpAddr::from(PUBLIC)).bits());
    let mut rig = Rig::new([nat().with(|function| function.addresses = address)]);
    rig.send(&udp(1, ""));
    let reply = rig.packets().remove(0).reversed();
    rig.chains[0].is_used = false;
    rig.reload();
    assert!(!rig.claim(0, &reply.bytes()));
    assert!(!rig.claim(0, &Model { dst: (PUBLIC, 22).into(), ..reply }.bytes()));
}

#[test]
fn a_packet_does_not_get_past_a_function_that_a_reload_removes_unless_that_fails_open() {
    for (failure, passed) in [(Failure::Closed, 0), (Failure::Open, 1)] {
        let mut rig = Rig::new([wire(), filter("bad").with(|function| function.on_failure = failure)]);
        rig.chains[0].stays_sequential = true;
        rig.reload();
        rig.send(&udp(1, "bad"));
        let mut renamed = rig.setup(0, plan::widest);
        Arc::make_mut(&mut renamed.catalog).functions[1].name = "renamed".into();
        rig.configure(0, renamed);
        assert_eq!((rig.settle().len(), rig.chain().dropped), (passed, 1 - passed as u64));
    }
}
