//! `normal(table)`: rules that see the port by which a packet would leave.

use weir_engine::*;
use weir_wire::build::Draft;
use weir_wire::fragment;
use weir_wire::numbers::ether;

use crate::rig::*;

/// Ports 1 to 3 are access ports of VLAN 10, and port 4 is a trunk. Nothing may be opened towards port 3.
const OFFICE: &str = "priority=2,in_port=4,ip,actions=ct(table=1)
    priority=1,ip,vlan_tci=0,actions=mod_vlan_vid:10,ct(table=1)
    table=1,actions=normal(table=2)
    table=2,priority=9,ct_state=+trk-rpl,out_port=3,actions=drop
    table=2,priority=5,ip,ct_state=+trk+new,actions=ct(commit),goto_table:3
    table=2,priority=1,ct_state=+trk+est,actions=goto_table:3
    table=3,out_port=1,actions=pop_vlan,1
    table=3,out_port=2,actions=pop_vlan,2
    table=3,out_port=3,actions=pop_vlan,3
    table=3,out_port=4,actions=4";

fn udp(from: u16, to: u16) -> Draft {
    Draft::udp(V4.at(from, 9), V4.at(to, 9))
}

/// Host 1 at port 1 talks to host 2 at port 2 until both have shortcuts.
fn office_in_conversation() -> Rig {
    let mut rig = Rig::of(OFFICE);
    assert_eq!(rig.ports(1, &udp(1, 2)), [2, 4]);
    (0..9).for_each(|_| assert_eq!((rig.ports(2, &udp(2, 1)), rig.ports(1, &udp(1, 2))), (vec![1], vec![2])));
    rig
}

#[test]
fn each_copy_of_a_flood_is_judged_and_edited_by_itself() {
    let mut rig = Rig::of(OFFICE);
    let (plain, tagged) = (udp(1, 2).finish(), udp(1, 2).vlan(ether::VLAN, 10).finish());
    assert_eq!(rig.send(4, &tagged), [(1, plain.clone()), (2, plain.clone())]);
    assert_eq!(rig.send(1, &plain), [(2, plain), (4, tagged)]);
    let [flow] = &rig.connections()[..] else { panic!() };
    assert_eq!((flow.to_server.packets, rig.stats().forwarded), (2, 2));
}

#[test]
fn a_flooded_packet_is_translated_for_each_port_and_counted_once() {
    let mut rig = Rig::of(
        "ip,actions=normal(table=1),4
        table=1,ip,out_port=2,actions=ct(commit,nat(src=10.0.0.7)),2
        table=1,ip,out_port=3,actions=ct(commit,nat(src=10.0.0.7)),3",
    );
    let sources: Vec<_> = rig.send(1, &udp(1, 2).finish()).iter().map(|(port, frame)| (*port, ends(frame).0)).collect();
    assert_eq!(sources, [(2, V4.at(7, 9)), (3, V4.at(7, 9)), (4, V4.at(1, 9))]);
    assert_eq!(rig.connections().iter().map(|flow| flow.to_server.packets).collect::<Vec<_>>(), [1]);
}

#[test]
fn a_shortcut_follows_a_station_at_once() {
    let mut rig = office_in_conversation();
    let before = rig.stats();
    rig.ports(1, &udp(1, 2));
    assert_eq!(rig.stats().cache_hits, before.cache_hits + 1, "it is on a shortcut");
    rig.ports(3, &udp(2, 7));
    assert_eq!(rig.fate(1, &udp(1, 2)), "rule");
    rig.ports(4, &udp(2, 7).vlan(ether::VLAN, 10));
    assert_eq!(rig.ports(1, &udp(1, 2)), [4]);
    rig.workers[0].set_ports(Ports::Only(vec![1, 2, 3]));
    assert_eq!(rig.ports(1, &udp(1, 2)), [2]);
}

#[test]
fn a_route_between_access_ports_holds_until_a_station_moves_in_their_vlan() {
    let mut rig = office_in_conversation();
    let arrives = envelope(1, &udp(1, 2));
    let route = rig.workers[0].route(0, Side::First, &arrives).unwrap();
    assert_eq!(route.leaves, tier::Envelope { port: 2, ..arrives });
    let holds =
        |rig: &mut Rig| rig.workers[0].credit(Some(0), (Side::First, &route), Traffic::default(), &mut rig.outbox);
    rig.ports(4, &udp(2, 7).vlan(ether::VLAN, 20));
    assert!(holds(&mut rig));
    rig.ports(3, &udp(2, 7));
    assert!(!holds(&mut rig) && rig.workers[0].route(0, Side::First, &arrives).is_none());
}

#[test]
fn a_restart_learns_stations_in_the_vlan_that_the_rules_give_them() {
    let (old, mut new) = (office_in_conversation(), Rig::of(OFFICE));
    new.wait(1);
    let worker = &mut new.workers[0];
    let id = worker.restore(&old.workers[0].record(0)).unwrap();
    worker.learn_sender(id, Side::Second, &envelope(2, &udp(2, 1)));
    assert_eq!(worker.route(id, Side::First, &envelope(1, &udp(1, 2))).map(|route| route.leaves.port), Some(2));
}

#[test]
fn domains_learn_apart() {
    let deliver: String = (1..5).map(|port| format!("table=1,out_port={port},actions={port}\n")).collect();
    let mut rig = Rig::of(&format!(
        "priority=2,in_port=3,actions=normal(table=1,domain=1)
        priority=1,actions=normal(table=1)\n{deliver}"
    ));
    rig.ports(2, &udp(2, 1));
    assert_eq!(rig.ports(3, &udp(2, 7)), [1, 2, 4]);
    assert_eq!((rig.ports(1, &udp(1, 2)), rig.ports(3, &udp(2, 1))), (vec![2], vec![1, 2, 4]));
}

#[test]
fn a_fragment_waits_only_if_a_rule_for_its_port_needs_the_datagram() {
    let mut rig = Rig::of(
        "actions=normal(table=1)
        table=1,out_port=2,actions=2
        table=1,out_port=3,udp,tp_dst=9,actions=3",
    );
    let mut counts = |to: u16| {
        let pieces = fragment::split(&udp(1, to).payload(&[0; 24]).finish(), 16, to.into());
        let counts: Vec<usize> = pieces.iter().map(|piece| rig.send(1, piece).len()).collect();
        rig.ports(to.into(), &udp(to, 1));
        counts
    };
    assert_eq!([counts(2), counts(2), counts(3), counts(3)], [[0, 4], [1, 1], [0, 4], [0, 2]]);
}

#[test]
fn a_flood_has_lookups_for_every_port_but_cannot_flood_again() {
    let chain: String = (1..9).map(|table| format!("table={table},actions=goto_table:{}\n", table + 1)).collect();
    let mut rig = Rig::of(&format!("actions=normal(table=1)\n{chain}table=9,out_port=1024,actions=1024"));
    rig.workers[0].set_ports(Ports::Only((1..=1024).collect()));
    assert_eq!(rig.ports(1, &udp(1, 2)), [1024]);
    rig.reload(flows("actions=normal(table=0)"));
    assert_eq!(rig.fate(1, &udp(1, 2)), "too_many_lookups");
}

#[test]
fn a_trace_can_be_told_the_port() {
    let worker = &mut Rig::of(OFFICE).workers[0];
    let mut verdict = |port| {
        worker.trace(&udp(1, 2).finish(), 1, Some(Assumed { out_port: Some(port), ..Assumed::default() })).verdict
    };
    assert_eq!([verdict(2), verdict(3)], [Verdict::Forwarded, Verdict::Dropped(Reason::Rule)]);
}
