//! `ct(reverse)` and `ct(one_way)`.

use weir_engine::*;
use weir_wire::build::Draft;
use weir_wire::numbers::tcp::{ACK, FIN, SYN};

use crate::messages::{dns_answer, dns_query};
use crate::rig::*;

/// Connections to port 80 pass, whichever end is heard first.
fn either_way(facts: &str) -> Rig {
    Rig::of(&format!(
        "priority=9,udp,actions=ct(commit),flood
        priority=1,tcp,actions=ct(table=1)
        table=1,priority=9,tcp,ct_state=+trk-inv,ct_nw_proto=6,ct_tp_dst=80{facts},actions=goto_table:2
        table=1,priority=1,tcp,ct_state=+trk+new,reg0=0,actions=set_field:1->reg0,ct(reverse,table=1)
        table=2,tcp,ct_state=+trk+new-rpl,actions=ct(commit),2
        table=2,tcp,ct_state=+trk+new+rpl,actions=ct(commit,reverse),1
        table=2,ct_state=+trk+est-rpl,actions=3
        table=2,ct_state=+trk+est+rpl,actions=4"
    ))
}

fn up(port: u16) -> Draft {
    Draft::tcp(V4.at(1, 1000), V4.at(2, port)).flags(ACK).seq(100).ack(500)
}

fn down(port: u16) -> Draft {
    Draft::tcp(V4.at(2, port), V4.at(1, 1000)).flags(ACK).seq(500).ack(100)
}

#[test]
fn a_connection_is_picked_up_from_its_server() {
    let mut rig = either_way("");
    assert_eq!([rig.ports(2, &down(80)), rig.ports(1, &up(80)), rig.ports(2, &down(80))], [[1], [3], [4]]);
    let [flow] = &rig.connections()[..] else { panic!() };
    assert_eq!((flow.tuple.dst_port, flow.to_server.packets, flow.to_client.packets), (80, 1, 2));
    assert_eq!(flow.phase, Phase::Established);
}

#[test]
fn nothing_but_a_segment_in_mid_stream_is_taken_for_a_reply() {
    let mut rig = either_way("");
    for draft in [down(80).flags(SYN), down(80).flags(SYN | ACK), down(80).flags(FIN | ACK), down(81)] {
        assert!(rig.ports(2, &draft).is_empty());
    }
    assert_eq!(rig.stats().connections, 0);
}

#[test]
fn facts_follow_the_turned_connection() {
    let mut rig = either_way(",server_dns=any(a.test,b.test)");
    assert_eq!((rig.ports(2, &down(80)), rig.stats().connections), (vec![], 0));
    let (client, resolver) = (V4.at(1, 1), V4.at(RESOLVER, 53));
    rig.ports(1, &Draft::udp(client, resolver).payload(&dns_query("a.test", V4.host(2))));
    rig.ports(2, &Draft::udp(resolver, client).payload(&dns_answer("a.test", V4.host(2))));
    assert_eq!([rig.ports(2, &down(80)), rig.ports(1, &up(80))], [[1], [3]]);
}

#[test]
fn a_connection_that_was_observed_the_other_way_round_is_replaced() {
    let mut rig = Rig::with(Settings { track: true, ..Settings::default() }, flows("actions=1"));
    rig.ports(2, &down(80));
    rig.reload(flows("tcp,actions=ct(commit,reverse),1"));
    rig.ports(2, &down(80));
    assert_eq!(
        rig.connections().iter().map(|flow| (flow.tuple.dst_port, flow.committed)).collect::<Vec<_>>(),
        [(80, true)]
    );
}

#[test]
fn a_copy_that_was_turned_does_not_turn_the_next() {
    let mut rig = Rig::of(
        "tcp,actions=normal(table=1)
        table=1,tcp,out_port=2,actions=ct(reverse,table=2)
        table=1,tcp,out_port=3,actions=ct(commit),3",
    );
    assert_eq!(rig.ports(1, &up(80)), [3]);
    assert_eq!(
        rig.connections().iter().map(|flow| (flow.tuple.dst_port, flow.to_server.packets)).collect::<Vec<_>>(),
        [(80, 1)]
    );
}

#[test]
fn one_direction_is_enough_where_a_rule_says_so() {
    let mut rig = Rig::of(
        "tcp,actions=ct(table=1)
        table=1,tcp,ct_state=+trk+new,actions=ct(commit),2
        table=1,tcp,ct_state=+trk+inv,actions=ct(one_way,table=2)
        table=2,tcp,ct_state=+trk+new,ct_nw_proto=6,ct_tp_dst=80,actions=ct(commit,one_way),3",
    );
    for port in [80, 81] {
        assert_eq!(rig.ports(1, &up(port).flags(SYN).seq(99)), [2]);
    }
    assert_eq!(rig.ports(1, &up(80)), [3]);
    for round in 0..9 {
        rig.wait(50);
        assert_eq!(rig.ports(1, &up(80).seq(100 + round * 1000).payload(&[0; 1000])), [2]);
        assert!(round > 0 || rig.ports(1, &up(81)).is_empty());
    }
    assert!(rig.ports(1, &up(80).flags(SYN | FIN)).is_empty());
    rig.wait(62);
    assert!(rig.connections().is_empty());
}

#[test]
fn a_connection_that_a_packet_has_visited_twice_is_taken_back_once() {
    let mut rig = Rig::of("tcp,actions=ct(reverse),mod_nw_src:10.0.0.1,ct(reverse)");
    assert_eq!(rig.fate(1, &Draft::tcp(V4.at(1, 2), V4.at(1, 2)).flags(ACK)), "rule");
    assert_eq!(rig.stats().open_connections, 0);
}
