//! Tables and stateless actions.

use weir_engine::Action::*;
use weir_engine::*;
use weir_wire::Field;
use weir_wire::build::Draft;
use weir_wire::numbers::{ether, ip};

use crate::rig::*;

fn datagram(from: u16, to: u16) -> Draft {
    Draft::udp(V4.at(from, 1000), V4.at(to, 53))
}

fn to_tcp_port(port: u16) -> Match {
    all().with(Field::EthType, ether::IPV4.into()).with(Field::IpProto, ip::TCP.into()).with(Field::TpDst, port.into())
}

#[test]
fn priority_decides_then_order_and_a_duplicate_replaces() {
    let udp = all().with(Field::IpProto, ip::UDP.into());
    let rules = vec![
        rule(0, 1, all(), [Output(9)]),
        rule(0, 5, udp.clone(), [Output(2)]),
        rule(0, 5, from_port(1), [Output(3)]),
        rule(0, 5, udp, [Output(4)]),
    ];
    let mut rig = Rig::new(rules);
    assert_eq!((rig.ports(1, &datagram(1, 2)), rig.ports(7, &datagram(1, 2))), (vec![3], vec![4]));
}

#[test]
fn each_output_has_the_packet_as_it_then_was() {
    let actions = [Output(2), Output(3), set(Field::TpDst, 54), Output(4), PushVlan(ether::VLAN), Output(5)];
    let sent = Rig::new(vec![rule(0, 1, all(), actions)]).send(1, &datagram(1, 2).finish());
    let (before, after) = (datagram(1, 2), Draft::udp(V4.at(1, 1000), V4.at(2, 54)));
    let tagged = after.clone().vlan(ether::VLAN, 0).finish();
    assert_eq!(sent, [(2, before.finish()), (3, before.finish()), (4, after.finish()), (5, tagged)]);
}

#[test]
fn every_drop_has_its_reason() {
    let fate = |actions: Vec<Action>, draft: Draft| {
        let mut rig = Rig::new(vec![rule(0, 1, from_port(1), actions)]);
        rig.workers[0].set_ports(Ports::Only(vec![2, 1]));
        rig.fate(1, &draft)
    };
    assert_eq!(fate(vec![], datagram(1, 2)), "rule");
    assert_eq!(fate(vec![Resubmit(3)], datagram(1, 2)), "no_rule");
    assert_eq!(fate(vec![Output(1)], datagram(1, 2)), "ingress_port");
    assert_eq!(fate(vec![Output(port::IN_PORT)], datagram(1, 2)), "passed");
    assert_eq!(fate(vec![Output(3)], datagram(1, 2)), "no_such_port");
    assert_eq!(fate(vec![DecTtl, Output(2)], datagram(1, 2).ttl(1)), "ttl_expired");
    assert_eq!(fate(vec![DecTtl, Output(2)], datagram(1, 2).ttl(2)), "passed");
    assert_eq!(fate(vec![Resubmit(0)], datagram(1, 2)), "too_many_lookups");
    assert_eq!(fate(vec![Resubmit(0), Output(2)], datagram(1, 2)), "too_many_lookups");
    assert_eq!(fate(vec![PushMpls(ether::MPLS); 17], datagram(1, 2)), "no_headroom");
}

#[test]
fn a_malformed_packet_does_not_slip_past_a_rule() {
    let segment = Draft::tcp(V4.at(1, 1000), V4.at(2, 22)).finish();
    let mut guarded = Rig::new(vec![rule(0, 9, to_tcp_port(22), []), rule(0, 1, all(), [Output(2)])]);
    let fates = [10, 30, 50].map(|length| guarded.pass_frame(1, &segment[..length]));
    assert_eq!(fates, [Err("malformed_ethernet"), Err("malformed_network"), Err("malformed_transport")]);
    // No rule could have told these from whole ones.
    assert!(guarded.pass_frame(1, &datagram(1, 2).finish()[..38]).is_ok());
    let mut plain = Rig::new(vec![rule(0, 1, to_tcp_port(22), []), rule(0, 9, all(), [Output(2)])]);
    (0..segment.len())
        .for_each(|length| assert_eq!(plain.pass_frame(1, &segment[..length]).unwrap(), segment[..length]));
}

#[test]
fn normal_learns_follows_moves_and_forgets() {
    let mut rig =
        Rig::with(Settings { workers: 2, ..Settings::default() }, vec![rule(0, 1, all(), [Output(port::NORMAL)])]);
    rig.workers.iter_mut().for_each(|worker| worker.set_ports(Ports::Only(vec![1, 2, 3])));
    assert_eq!(rig.ports(1, &datagram(1, 2)), [2, 3]);
    assert_eq!(rig.ports(2, &datagram(2, 1)), [1]);
    assert_eq!(rig.ports(2, &datagram(2, 1).vlan(ether::VLAN, 5)), [1, 3]);
    assert_eq!(rig.ports(3, &datagram(1, 2)), [2]);
    assert_eq!(rig.ports(2, &datagram(2, 1)), [3]);
    assert_eq!(rig.fate(3, &datagram(4, 1)), "ingress_port");
    assert_eq!(rig.fate(1, &datagram(5, 1).macs([2; 6], [1, 0x80, 0xc2, 0, 0, 0])), "reserved_address");
    rig.switch.forget_port(2);
    assert_eq!(rig.ports(3, &datagram(1, 2)), [1, 2]);
    rig.wait(301);
    assert_eq!(rig.ports(2, &datagram(2, 1)), [1, 3]);
}

#[test]
fn a_flood_of_addresses_pushes_out_only_its_own() {
    let mut rig = Rig::new(vec![rule(0, 1, all(), [Output(port::NORMAL)])]);
    (1..=20).for_each(|host| _ = rig.ports(1, &datagram(host, 99)));
    for forged in 0..100_000u32 {
        let [a, b, c, d] = forged.to_be_bytes();
        rig.ports(3, &datagram(1, 2).macs([6, 0, a, b, c, d], [0xff; 6]));
    }
    (1..=20).for_each(|host| assert_eq!(rig.ports(2, &datagram(99, host)), [1]));
}

#[test]
fn counters_of_unchanged_rules_outlive_a_reload() {
    let mut rig = Rig::new(vec![rule(0, 1, from_port(1), [Output(2)]), rule(0, 1, from_port(2), [Output(1)])]);
    [1, 1, 2].into_iter().for_each(|port| _ = rig.ports(port, &datagram(1, 2)));
    rig.reload(vec![rule(0, 9, from_port(2), []), rule(0, 1, from_port(1), [Output(3)])]);
    assert_eq!(rig.ports(1, &datagram(1, 2)), [3]);
    assert_eq!(rig.workers[0].rule_counters(), [Traffic::default(), Traffic { packets: 3, bytes: 3 * 42 }]);
}
