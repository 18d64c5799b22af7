//! Weir leaves over a spine, in the simulator.

use std::net::{Ipv4Addr, SocketAddr};

use weir_engine::SECOND;
use weir_wire::build::{self, Draft, Mac};

use super::{Equipment, Judge};
use crate::note::Note;
use crate::sim::{Make, Sim, jack};

const POLICY: &str = "\
version: 1
fabric: { switches: { left: { dpid: 1 }, right: { dpid: 2 }, spine: { dpid: 3 } } }
ports:
  office: { switch: [left, right], interface: 'o*', vlan: 10 }
  servers: { switch: right, interface: s, vlans: [10, 20] }
  guests: { switch: right, interface: g, vlan: 20 }
inspect: { words: { patterns: { patterns: words.txt, policy: discard } } }
rules:
  - { name: web, from: { port: office }, to: { port: servers }, service: udp/80, inspect: words, action: allow }
  - { name: open, service: udp/81, action: allow }
";

fn mac(host: u8) -> Mac {
    [2, 0, 0, 0, 0, host]
}

fn tagged(frame: &[u8], vlan: u8) -> Vec<u8> {
    [&frame[..12], &[0x81, 0, 0, vlan], &frame[12..]].concat()
}

fn hello(host: u8) -> Vec<u8> {
    build::arp(1, (mac(host), Ipv4Addr::new(10, 0, 0, host)), ([0; 6], Ipv4Addr::new(10, 0, 0, 99)))
}

fn datagram((from, source): (u8, u16), (to, port): (u8, u16), payload: &[u8]) -> Vec<u8> {
    let at = |host, port| SocketAddr::from(([10, 0, 0, host], port));
    Draft::udp(at(from, source), at(to, port)).macs(mac(from), mac(to)).payload(payload).finish()
}

/// Host 1 is in the office on the left, 2 is the server, and 3 is a guest.
fn fabric() -> Sim {
    let mut sim = Sim::new(POLICY);
    sim.add_switch(1, Make::Weir, &[(1, "o1")]);
    sim.add_switch(2, Make::Weir, &[(1, "o1"), (2, "s"), (3, "g")]);
    sim.add_switch(3, Make::Weir, &[]);
    sim.cable(jack(1, 9), jack(3, 1));
    sim.cable(jack(2, 9), jack(3, 2));
    sim.settle();
    for (at, frame) in [(jack(1, 1), hello(1)), (jack(2, 2), tagged(&hello(2), 10)), (jack(2, 3), hello(3))] {
        sim.send(at, &frame);
        sim.settle();
    }
    sim
}

fn changes(sim: &Sim) -> [u64; 3] {
    [1, 2, 3].map(|switch| sim.controller.status(switch).tally.changes)
}

#[test]
fn frames_keep_to_their_vlan_and_wear_its_tag_on_the_way() {
    let (mut sim, ask) = (fabric(), datagram((1, 999), (2, 80), b""));
    assert_eq!(sim.send(jack(1, 1), &ask), [(jack(2, 2), tagged(&ask, 10))]);
    assert_eq!(sim.carried, [(jack(1, 9), tagged(&ask, 10)), (jack(3, 2), tagged(&ask, 10))]);
    let answer = datagram((2, 80), (1, 999), b"");
    assert_eq!(sim.send(jack(2, 2), &tagged(&answer, 10)), [(jack(1, 1), answer.clone())]);
    assert_eq!(sim.exits(jack(1, 1), &hello(1)), [jack(2, 1), jack(2, 2)]);
    assert_eq!(sim.exits(jack(2, 3), &hello(3)), [jack(2, 2)]);
    for (at, frame) in [
        (jack(1, 1), datagram((1, 999), (3, 81), b"")),
        (jack(1, 1), tagged(&datagram((1, 999), (3, 81), b""), 20)),
        (jack(2, 2), tagged(&answer, 20)),
        (jack(1, 1), datagram((1, 998), (2, 80), b"/etc/passwd")),
    ] {
        assert_eq!((sim.exits(at, &frame), sim.carried.len()), (vec![], 0), "it stops at the first switch");
    }
}

#[test]
fn a_host_that_moves_is_judged_by_its_new_port() {
    let (mut sim, ask) = (fabric(), datagram((3, 999), (2, 80), b""));
    assert_eq!(sim.exits(jack(2, 3), &ask), []);
    sim.send(jack(1, 1), &hello(3));
    sim.run(SECOND);
    assert_eq!(sim.exits(jack(1, 1), &ask), [jack(2, 2)]);
}

#[test]
fn a_new_rule_changes_only_its_own_flows_and_a_new_master_none() {
    let (mut sim, ask) = (fabric(), datagram((1, 999), (2, 82), b""));
    let [left, right, spine] = changes(&sim);
    sim.reload(&format!("{POLICY}  - {{ service: udp/82, action: allow }}\n"));
    sim.settle();
    assert_eq!(changes(&sim), [left + 2, right + 2, spine], "one flow for each version of IP");
    assert_eq!(sim.exits(jack(1, 1), &ask), [jack(2, 2)]);
    sim.run(2 * SECOND);
    sim.restart_controller();
    sim.settle();
    assert_eq!(changes(&sim), [0; 3]);
}

#[test]
fn a_switch_that_lacks_a_set_is_named_and_drops_what_needs_it() {
    let mut sim = fabric();
    let passes = |sim: &mut Sim, port| !sim.exits(jack(1, 1), &datagram((1, 999), (2, port), b"")).is_empty();
    for (sets, warnings) in [(vec![], 1), (vec!["words".to_owned()], 0)] {
        for switch in [1, 3] {
            sim.tell(switch, &Note::Equipment(Equipment { sets: sets.clone(), troubles: Vec::new() }));
        }
        sim.settle();
        let judge = sim.controller.part::<Judge>().unwrap();
        assert_eq!([1, 2, 3].map(|switch| judge.warnings(switch).len()), [warnings, 0, 0]);
        assert_eq!((passes(&mut sim, 80), passes(&mut sim, 81)), (warnings == 0, true));
    }
}

#[test]
fn a_multicast_from_behind_an_engine_is_inspected_where_it_arrives() {
    let mut sim = Sim::new(
        "version: 1
fabric: { switches: { left: { dpid: 1 }, right: { dpid: 2 } }, engines: { e: { dpid: e1 } } }
ports: { all: { interface: p } }
inspect: { words: { patterns: { patterns: words.txt, policy: discard } } }
rules: [{ service: udp/80, inspect: words, action: allow }]",
    );
    sim.add_switch(1, Make::Stock, &[(1, "p")]);
    sim.add_switch(2, Make::Weir, &[(1, "p")]);
    sim.add_switch(0xe1, Make::Weir, &[]);
    sim.cable(jack(1, 8), jack(0xe1, 1));
    sim.cable(jack(1, 9), jack(2, 9));
    sim.settle();
    for host in [1, 2] {
        sim.send(jack(host.into(), 1), &hello(host));
        sim.settle();
    }
    for (source, payload, exits) in [(998, "harmless", vec![jack(2, 1)]), (999, "/etc/passwd", vec![])] {
        let mut frame = datagram((1, source), (2, 80), payload.as_bytes());
        assert_eq!(sim.exits(jack(1, 1), &frame), exits);
        frame[..6].fill(0xff);
        assert_eq!(sim.exits(jack(1, 1), &frame), exits, "{payload} in a broadcast");
    }
}
