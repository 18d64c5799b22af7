//! A connection table under pressure.

use weir_engine::*;
use weir_wire::build::Draft;
use weir_wire::numbers::tcp::{ACK, RST};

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
        (1000, 100)
    );
}

#[test]
fn a_table_full_of_real_connections_refuses_more() {
    let (mut rig, server) = (small(1), V4.at(2, 80));
    (100..1100).for_each(|host| rig.handshake(V4.at(host, 9), server));
    (0..3).for_each(|port| assert_eq!(rig.fate(1, &Draft::tcp(V4.at(1, port), server)), "table_full"));
    assert_eq!(limits(&rig), [None]);
    while !rig.workers[0].finish(&mut rig.outbox) {}
    assert_eq!(
        rig.outbox.events.iter().filter(|event| matches!(event, Event::Flow(_, Ending::Shutdown))).count(),
        1000
    );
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
