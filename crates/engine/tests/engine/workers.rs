//! Several workers: whichever gets a packet, its connection has one owner.

use std::collections::HashSet;

use weir_engine::Action::Output;
use weir_engine::*;
use weir_wire::build::Draft;
use weir_wire::{Field, fragment};

use crate::rig::*;

fn three(rules: Vec<Rule>) -> Rig {
    Rig::with(Settings { workers: 3, ..Settings::default() }, rules)
}

#[test]
fn translated_replies_errors_and_fragments_find_the_owner() {
    for net in BOTH {
        let backend = NatRange { addresses: Some(net.host(8)..=net.host(8)), ..NatRange::default() };
        for nat in [None, Some(masquerade(net.host(7))), Some(Nat::Destination(backend))] {
            let (mut rig, server) = (three(firewall(nat)), net.at(2, 53));
            let mut seen = HashSet::new();
            for client in (100..200).map(|host| net.at(host, 5000)) {
                let query = rig.pass(1, &Draft::udp(client, server)).unwrap();
                let (src, dst) = ends(&query);
                assert!(seen.insert((src, dst)));
                assert_eq!(ends(&rig.pass(2, &Draft::udp(dst, src)).unwrap()), (server, client));
                assert_eq!(
                    ends(&rig.pass(2, &net.too_big(net.host(9), src.ip(), &query)).unwrap()).1.ip(),
                    client.ip()
                );
                let pieces = fragment::split(&Draft::udp(dst, src).payload(&[0; 3000]).finish(), 1200, 1);
                assert_eq!(pieces.iter().flat_map(|piece| rig.send(2, piece)).count(), 3);
            }
            assert!(rig.workers.iter().all(|worker| worker.stats().connections > 10));
            assert_eq!((rig.stats().connections, rig.stats().forwarded), (100, 600));
        }
    }
}

#[test]
fn a_mapping_is_free_for_other_workers_once_it_has_ended() {
    let only = NatRange { addresses: Some(V4.host(7)..=V4.host(7)), ports: Some(100..=100), ..NatRange::default() };
    let mut rig = three(firewall(Some(Nat::Source(only))));
    for first in 100..110 {
        let fates: Vec<_> =
            (first..first + 10).map(|host| rig.fate(1, &Draft::udp(V4.at(host, 9), V4.at(2, 53)))).collect();
        assert_eq!(fates, [&["passed"][..], &["tuple_in_use"; 9]].concat());
        rig.wait(32);
    }
}

#[test]
fn stateless_rewrites_around_a_firewall_keep_one_owner() {
    let mut rules = firewall(None);
    rules[1].actions.insert(1, set(Field::TpDst, 8053));
    rules.push(rule(0, 9, from_port(2), [set(Field::TpSrc, 53), track(1)]));
    let mut rig = three(rules);
    for client in (100..200).map(|host| V4.at(host, 5000)) {
        assert_eq!(ends(&rig.pass(1, &Draft::udp(client, V4.at(2, 53))).unwrap()).1, V4.at(2, 8053));
        assert_eq!(rig.fate(2, &Draft::udp(V4.at(2, 8053), client)), "passed");
    }
}

#[test]
fn stateless_rules_hand_nothing_over() {
    let mut rig = three(vec![rule(0, 1, all(), [Output(2)])]);
    (0..30).for_each(|port| assert_eq!(rig.ports(1, &Draft::udp(V4.at(1, port), V4.at(2, 53))), [2]));
    assert_eq!(rig.stats().handed_over, 0);
}
