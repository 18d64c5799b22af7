//! A connection table under pressure.

use std::net::SocketAddr;

use weir_engine::*;
use weir_wire::build::Draft;
use weir_wire::numbers::tcp::{ACK, RST, SYN};

use crate::rig::*;

fn small(workers: usize) -> Rig {
    Rig::with(Settings { max_connections: 1000, workers, ..Settings::default() }, firewall(None))
}

fn limits(rig: &Rig) -> Vec<Option<std::net::IpAddr>> {
    rig.outbox
        .events
        .iter()
        .filter_map(|event| if let Event::Limit(limit) = event { Some(limit.source) } else { None })
        .collect()
}

#[test]
fn one_source_uses_up_only_its_own_quota() {
    for (net, workers) in BOTH.into_iter().zip([1, 2]) {
        let (mut rig, server) = (small(workers), net.at(2, 80));
        rig.handshake(net.at(1, 1), server);
        (0..10_000).for_each(|port| _ = rig.send(1, &Draft::tcp(net.at(66, port), server).finish()));
        rig.handshake(net.at(1, 2), server);
        assert_eq!(rig.fate(2, &Draft::tcp(server, net.at(1, 1)).flags(ACK).seq(5001).ack(1001)), "passed");
        assert_eq!((rig.stats().dropped.get(Reason::SourceQuota), limits(&rig)), (9750, vec![Some(net.host(66))]));
        rig.wait(62);
        rig.handshake(net.at(66, 1), server);
    }
}

#[test]
fn forged_sources_do_not_push_out_real_connections() {
    let (mut rig, server) = (small(1), V4.at(2, 80));
    for round in 0..100 {
        (0..200).for_each(|host| _ = rig.send(1, &Draft::tcp(V4.at(100 + round * 200 + host, 9), server).finish()));
        rig.handshake(V4.at(1, round), server);
    }
    let connections = rig.connections();
    assert_eq!(
        (connections.len(), connections.iter().filter(|flow| flow.phase == Phase::Established).count()),
        (985, 100)
    );
}

#[test]
fn a_table_full_of_real_connections_refuses_more() {
    let (mut rig, server) = (small(1), V4.at(2, 80));
    (100..1085).for_each(|host| rig.handshake(V4.at(host, 9), server));
    (0..3).for_each(|port| assert_eq!(rig.fate(1, &Draft::tcp(V4.at(1, port), server)), "table_full"));
    assert_eq!(limits(&rig), [None]);
    while !rig.workers[0].finish(&mut rig.outbox) {}
    assert_eq!(rig.outbox.events.iter().filter(|event| matches!(event, Event::Flow(_, Ending::Shutdown))).count(), 985);
}

/// Whether a datagram from this port gets a connection. If so, it is answered.
fn exchange(rig: &mut Rig, port: u32, client: SocketAddr) -> bool {
    let server = Net { v6: client.is_ipv6() }.at(2, 53);
    rig.pass(port, &Draft::udp(client, server))
        .is_ok_and(|sent| rig.pass(2, &Draft::udp(server, ends(&sent).0)).is_ok())
}

/// Port 3 may open connections too.
fn shared(settings: Settings, nat: Option<Nat>) -> Rig {
    let mut rules = firewall(nat.clone());
    rules.push(rule(1, 9, from_port(3), [commit(nat), Action::Output(2)]));
    Rig::with(settings, rules)
}

#[test]
fn the_last_places_are_closed_to_an_address_its_network_and_its_port_in_turn() {
    let mut rig =
        shared(Settings { max_connections: 640, connections_per_source: Some(640), ..Settings::default() }, None);
    let client = |network, host, port| SocketAddr::from(([0xfd00, 0, 0, network, 0, 0, 1, host], port));
    let mut flood =
        |port, client: &dyn Fn(u16) -> SocketAddr| (1..999).filter(|&at| exchange(&mut rig, port, client(at))).count();
    assert_eq!(flood(1, &|at| client(0, 0, at)), 610);
    assert_eq!(flood(1, &|at| client(0, at, 9)), 10);
    assert_eq!(flood(1, &|at| client(at, 0, 9)), 10);
    assert_eq!(flood(3, &|at| client(0, at, 10)), 10);
    assert_eq!((rig.stats().evicted_connections, rig.stats().dropped.get(Reason::TableFull)), (0, 4 * 998 - 640));
}

#[test]
fn a_handshake_on_another_port_outlasts_any_flood() {
    let (mut rig, server) = (shared(Settings { max_connections: 640, ..Settings::default() }, None), V4.at(2, 80));
    assert_eq!(rig.fate(3, &Draft::tcp(V4.at(3, 9), server).seq(1000)), "passed");
    (100..3000).for_each(|host| assert_eq!(rig.fate(1, &Draft::tcp(V4.at(host, 9), server)), "passed"));
    assert_eq!(rig.fate(2, &Draft::tcp(server, V4.at(3, 9)).flags(SYN | ACK).ack(1001)), "passed");
}

#[test]
fn a_flood_does_not_shut_out_a_port_that_has_most_of_the_table() {
    let mut rig = shared(Settings { max_connections: 640, ..Settings::default() }, None);
    assert!((100..500).all(|host| exchange(&mut rig, 1, V4.at(host, 9))));
    for round in 0..30 {
        (0..100).for_each(|host| _ = rig.fate(3, &Draft::tcp(V4.at(1000 + round * 100 + host, 9), V4.at(2, 80))));
        assert!(exchange(&mut rig, 1, V4.at(1, round)));
    }
}

#[test]
fn forged_sources_use_up_nobody_elses_quota() {
    let mut rig =
        shared(Settings { max_connections: 1 << 14, connections_per_source: Some(1), ..Settings::default() }, None);
    (1..15_000).for_each(|host| _ = rig.send(1, &Draft::tcp(V4.at(host, 9), V4.at(2, 80)).finish()));
    // Four are to be expected, by chance.
    assert!(rig.stats().dropped.get(Reason::SourceQuota) < 50);
    assert!((1..100).filter(|&host| exchange(&mut rig, 3, V4.at(host, 10))).count() > 90);
}

#[test]
fn a_flood_through_nat_loses_ports_to_others_and_takes_none_from_them() {
    let range = NatRange { addresses: Some(V4.host(7)..=V4.host(7)), ports: Some(100..=399), ..NatRange::default() };
    // From its own address, from forged ones beside the others, and from forged ones on a port of its own.
    for (step, port) in [(0, 1), (1, 1), (1, 3)] {
        let mut rig = shared(Settings::default(), Some(Nat::Source(range.clone())));
        let ask = |rig: &mut Rig, port, client| rig.pass(port, &Draft::udp(client, V4.at(2, 53)));
        let flood = |rig: &mut Rig, at: u16| _ = ask(rig, port, V4.at(1000 + at * step, at));
        (0..1000).for_each(|at| flood(&mut rig, at));
        for round in 1..20 {
            let public = ends(&ask(&mut rig, 1, V4.at(1, round)).unwrap()).0;
            (0..30).for_each(|at| flood(&mut rig, 1000 + round * 30 + at));
            assert_eq!(ends(&rig.pass(2, &Draft::udp(V4.at(2, 53), public)).unwrap()).1, V4.at(1, round));
        }
        assert_eq!(rig.stats().open_connections, 300);
    }
}

#[test]
fn closed_connections_do_not_count_against_their_source() {
    let (mut rig, server) = (small(1), V4.at(2, 80));
    for client in (0..5000).map(|port| V4.at(1, port)) {
        rig.handshake(client, server);
        assert_eq!(rig.fate(1, &Draft::tcp(client, server).flags(RST).seq(1001)), "passed");
    }
}

#[test]
fn a_loop_that_tracks_ever_new_tuples_ends_early() {
    let mut rig = Rig::of(&format!("ip,actions={}resubmit(,0)", "mod_nw_dst:10.0.0.9,ct,".repeat(64)));
    assert_eq!(rig.fate(1, &Draft::udp(V4.at(1, 1), V4.at(2, 2))), "too_many_lookups");
    assert_eq!(rig.workers[0].rule_counters()[0].packets, 4096 / 64 + 1);
}
