//! A virtual address on a learning switch: host 1 connects to host 100, which is host 2.

use std::net::IpAddr;

use weir_engine::*;
use weir_wire::build::{Draft, Mac, mac_for};
use weir_wire::discovery::{Message, probe};
use weir_wire::numbers::{ether, ip};
use weir_wire::{Field, Frame, Meta};

use crate::rig::*;

const VIRTUAL: Mac = [2, 0x77, 0, 0, 0, 100];
const PROBER: Mac = [6, 0x77, 0, 0, 0, 100];
const ROUTER: Mac = [2, 9, 9, 9, 9, 9];
const DENIED: u16 = 666;

fn switch(net: Net, workers: usize) -> Rig {
    let addresses = Some(net.host(2)..=net.host(2));
    switch_with(Nat::Destination(NatRange { addresses, ..NatRange::default() }), workers)
}

fn switch_with(nat: Nat, workers: usize) -> Rig {
    let (nat, discover) = (Some(nat), Action::Discovery);
    let commit = ct(Ct { commit: true, tentative: true, nat, table: Some(2), ..Ct::default() });
    let next_hop = discover(Discovery::NextHop { mac: PROBER, table: 5, domain: 0, is_routed: false });
    let (learn, normal) =
        (discover(Discovery::Learn { domain: 0 }), Action::Normal(Normal { table: 3, ..Normal::default() }));
    let solicitation = |kind| all().with(Field::IpProto, ip::ICMPV6.into()).with(Field::IcmpType, kind);
    let discovery = [all().with(Field::EthType, ether::ARP.into()), solicitation(135), solicitation(136)];
    let mut rules = vec![
        rule(0, 1, all(), [track(1)]),
        rule(1, 1, in_state(from_port(1), ct_state::NEW), [commit]),
        rule(1, 0, all(), [Action::Resubmit(2)]),
        rule(2, 0, all(), [next_hop, normal.clone()]),
        rule(3, 1, all().with(Field::CtTpDst, DENIED.into()), []),
        rule(4, 1, from_port(1), [discover(Discovery::Answer { mac: VIRTUAL, is_router: false })]),
        rule(5, 0, all(), [normal]),
    ];
    let hear = [learn, Action::Resubmit(4), Action::Resubmit(5)];
    rules.extend(discovery.map(|matches| rule(0, 2, matches, hear.clone())));
    rules.extend((1..=3).map(|port| rule(3, 0, all().with(Field::OutPort, port.into()), [Action::Output(port)])));
    let mut rig = Rig::with(Settings { workers, caching: Caching::Always, ..Settings::default() }, rules);
    rig.workers.iter_mut().for_each(|worker| worker.set_ports(Ports::Only(vec![1, 2, 3])));
    rig
}

fn message(frame: &[u8]) -> Option<Message> {
    read(frame, |packet| Message::of(packet.key).filter(|_| !packet.key.is_ip() || packet.checksums_ok()))
}

/// What a host with this address says to a probe.
fn answer(address: IpAddr, mac: Mac) -> Vec<u8> {
    message(&probe(PROBER, address)).unwrap().answer(mac).unwrap()
}

/// Where the frames other than those of discovery go.
fn deliveries(sent: &Sent) -> Vec<(u32, Mac)> {
    let data = sent.iter().filter(|(_, frame)| message(frame).is_none());
    data.map(|(port, frame)| (*port, *frame.first_chunk().unwrap())).collect()
}

fn request(net: Net, port: u16) -> Vec<u8> {
    Draft::udp(net.at(1, 4000), net.at(100, port)).macs(ROUTER, VIRTUAL).finish()
}

#[test]
fn a_question_is_answered_behind_its_own_tag() {
    for net in BOTH {
        let mut question = probe(ROUTER, net.host(100));
        question.splice(12..12, [0x81, 0, 0, 7]);
        let (port, frame) = switch(net, 1).send(1, &question).remove(0);
        assert_eq!((port, &frame[..6], &frame[12..16]), (1, &ROUTER[..], &question[12..16]));
        assert_eq!(message(&frame), Some(Message { address: net.host(100), mac: VIRTUAL, wanted: None }));
    }
}

#[test]
fn the_first_packet_waits_for_its_next_hop() {
    for (net, workers) in BOTH.into_iter().flat_map(|net| [(net, 1), (net, 3)]) {
        let (mut rig, server) = (switch(net, workers), mac_for(net.host(2)));
        let probes = rig.send(1, &request(net, 53));
        assert_eq!(probes, [2, 3].map(|port| (port, probe(PROBER, net.host(2)))));
        assert_eq!((rig.connections().len(), rig.stats().dropped.total()), (0, 0));

        let sent = rig.send(2, &answer(net.host(2), server));
        assert_eq!(deliveries(&sent), [(2, server)]);
        assert_eq!(ends(&sent.last().unwrap().1), (net.at(1, 4000), net.at(2, 53)));
        let reply = rig.send(2, &Draft::udp(net.at(2, 53), net.at(1, 4000)).macs(server, ROUTER).finish());
        assert_eq!((deliveries(&reply), ends(&reply[0].1).0), (vec![(1, ROUTER)], net.at(100, 53)));
        let error = net.too_big(net.host(9), net.host(100), &reply[0].1);
        assert_eq!(deliveries(&rig.send(1, &error.finish())), [(2, server)]);
    }
}

#[test]
fn a_packet_that_has_waited_is_not_overtaken_in_the_batch_of_its_answer() {
    let mut rig = switch(V4, 1);
    rig.send(1, &request(V4, 1));
    let arrivals = [(2, answer(V4.host(2), mac_for(V4.host(2)))), (1, request(V4, 2))];
    let mut storage = [Vec::new(), Vec::new()];
    let frame = |((in_port, bytes), storage): (&(u32, Vec<u8>), _)| {
        Frame::copy_into(storage, bytes, Meta { time: rig.now, in_port: *in_port, ..Meta::default() })
    };
    let mut batch: Vec<_> = arrivals.iter().zip(&mut storage).map(frame).collect();
    rig.workers[0].process(&mut batch, &mut rig.outbox);
    let data = rig.outbox.parcels(&batch).filter(|parcel| message(parcel.bytes).is_none());
    assert_eq!(data.map(|parcel| ends(parcel.bytes).1.port()).collect::<Vec<_>>(), [1, 2]);
}

#[test]
fn replies_go_where_the_clients_packets_come_from() {
    for net in BOTH {
        let mut rig = switch_with(masquerade(net.host(100)), 1);
        let reply = Draft::udp(net.at(2, 53), net.at(100, 4000)).macs(mac_for(net.host(2)), VIRTUAL).finish();
        for router in [ROUTER, [2, 8, 8, 8, 8, 8]] {
            rig.send(1, &Draft::udp(net.at(1, 4000), net.at(2, 53)).macs(router, mac_for(net.host(2))).finish());
            let sent = rig.send(2, &reply);
            assert_eq!(deliveries(&sent), [(1, router)]);
            assert_eq!(rig.fate(1, &net.too_big(net.host(9), net.host(2), &sent[0].1)), "passed");
            assert_eq!(deliveries(&rig.send(2, &reply)), [(1, router)], "whoever sent the error is not the client");
        }
    }
}

#[test]
fn a_shortcut_follows_a_neighbour_to_its_new_address_and_port() {
    for net in BOTH {
        let (mut rig, old, new) = (switch(net, 1), [2, 0, 0, 0, 0, 2], [2, 0, 0, 0, 0, 3]);
        for (port, mac) in [(2, old), (3, new), (3, old)] {
            rig.send(port, &answer(net.host(2), mac));
            assert_eq!(deliveries(&rig.send(1, &request(net, 53))), [(port, mac)]);
            (0..2).for_each(|_| _ = rig.send(1, &request(net, 53)));
            let before = rig.stats();
            assert_eq!(deliveries(&rig.send(1, &request(net, 53))), [(port, mac)]);
            assert_eq!(rig.stats().cache_hits - before.cache_hits, 1, "one shortcut, in place of lookups");
        }
        // A neighbour that has been silent is asked for again, and meanwhile still used.
        rig.wait(29);
        assert_eq!(rig.send(1, &request(net, 53)).len(), 1);
        rig.wait(20);
        let sent = rig.send(1, &request(net, 53));
        assert_eq!((sent.len(), deliveries(&sent)), (3, vec![(3, old)]));
    }
}

#[test]
fn a_silent_neighbour_gets_one_probe_a_second_and_every_packet_is_counted() {
    let mut rig = switch(V4, 1);
    let sent: usize = (0..100).map(|port| rig.send(1, &request(V4, port)).len()).sum();
    assert_eq!((sent, rig.stats().dropped.get(Reason::NoNeighbour)), (2, 36));
    rig.wait(2);
    assert_eq!((rig.stats().dropped.get(Reason::NoNeighbour), rig.stats().dropped.total()), (100, 100));
    assert_eq!(deliveries(&rig.send(2, &answer(V4.host(2), ROUTER))), []);
}

#[test]
fn a_tentative_connection_lasts_only_if_its_packet_is_sent() {
    let mut rig = switch(V4, 1);
    rig.send(2, &answer(V4.host(2), mac_for(V4.host(2))));
    assert_eq!((rig.pass_frame(1, &request(V4, DENIED)), rig.connections().len()), (Err("rule"), 0));
    assert_eq!((rig.pass_frame(1, &request(V4, 53)).is_ok(), rig.connections().len()), (true, 1));
}

#[test]
fn a_later_copy_may_give_a_tentative_connection_its_mapping() {
    let commit = |nat| ct(Ct { commit: true, tentative: true, nat, ..Ct::default() });
    let actions = [commit(None), Action::Output(2), commit(Some(masquerade(V4.host(100)))), Action::Output(3)];
    let sent = Rig::new(vec![rule(0, 0, all(), actions)]).send(1, &Draft::udp(V4.at(1, 4000), V4.at(2, 53)).finish());
    assert_eq!(sent.iter().map(|(_, frame)| ends(frame).0).collect::<Vec<_>>(), [V4.at(1, 4000), V4.at(100, 4000)]);
}

#[test]
fn a_probe_leaves_the_stack_of_its_packet_alone() {
    let mut rig = switch(V4, 1);
    let mut rules = rig.workers[0].pipeline().rules().to_vec();
    let slice = weir_wire::Slice::whole(Field::IpTtl);
    for rule in rules.iter_mut().filter(|rule| rule.table == 2) {
        rule.actions.splice(0..0, [Action::Push(slice), set(Field::IpTtl, 1)]);
        rule.actions.insert(3, Action::Pop(slice));
    }
    rig.reload(rules);
    rig.send(2, &answer(V4.host(2), mac_for(V4.host(2))));
    let mut probes = 0;
    for _ in 0..60 {
        let (asked, data): (Sent, Sent) =
            rig.send(1, &request(V4, 80)).into_iter().partition(|it| message(&it.1).is_some());
        probes += asked.len();
        assert!(data.iter().all(|(_, frame)| read(frame, |packet| packet.key.get(Field::IpTtl)) > 1));
        rig.wait(11);
    }
    assert!(probes > 0);
}
