//! Address translation.

use std::collections::HashSet;

use weir_engine::*;
use weir_wire::build::Draft;

use crate::rig::*;

#[test]
fn sources_are_translated_both_ways_and_kept_apart() {
    for net in BOTH {
        for draft in [Draft::udp, Draft::sctp] {
            let (mut rig, server) = (Rig::new(firewall(Some(masquerade(net.host(7))))), net.at(2, 53));
            let public = [1, 3].map(|host| ends(&rig.pass(1, &draft(net.at(host, 5000), server)).unwrap()).0);
            assert!(public[0] == net.at(7, 5000) && public[1].ip() == net.host(7) && public[1].port() != 5000);
            for (host, public) in [1, 3].into_iter().zip(public) {
                assert_eq!(ends(&rig.pass(2, &draft(server, public)).unwrap()), (server, net.at(host, 5000)));
                assert_eq!(ends(&rig.pass(1, &draft(net.at(host, 5000), server)).unwrap()), (public, server));
            }
            assert_eq!(rig.fate(2, &draft(server, net.at(1, 5000))), "no_rule");
        }
    }
}

#[test]
fn destinations_are_spread_over_a_range() {
    for net in BOTH {
        let range =
            NatRange { addresses: Some(net.host(20)..=net.host(23)), ports: Some(8080..=8080), ..NatRange::default() };
        let (mut rig, service) = (Rig::new(firewall(Some(Nat::Destination(range)))), net.at(7, 80));
        let mut backends = HashSet::new();
        for client in (100..200).map(|host| net.at(host, 5000)) {
            let (_, backend) = ends(&rig.pass(1, &Draft::udp(client, service)).unwrap());
            assert_eq!(ends(&rig.pass(2, &Draft::udp(backend, client)).unwrap()), (service, client));
            backends.insert(backend);
        }
        assert_eq!(backends, (20..=23).map(|host| net.at(host, 8080)).collect());
    }
}

#[test]
fn a_port_range_is_used_to_its_end_and_freed_again() {
    let range = NatRange { addresses: Some(V4.host(7)..=V4.host(7)), ports: Some(100..=199), ..NatRange::default() };
    let mut rig = Rig::new(firewall(Some(Nat::Source(range))));
    let open =
        |rig: &mut Rig, port| rig.pass(1, &Draft::udp(V4.at(1, port), V4.at(2, 53))).map(|frame| ends(&frame).0.port());
    let ports: HashSet<u16> = (5000..5100).map(|port| open(&mut rig, port).unwrap()).collect();
    assert_eq!((ports, open(&mut rig, 6000)), ((100..200).collect(), Err("tuple_in_use")));
    rig.wait(32);
    assert!(open(&mut rig, 6000).is_ok());
}

#[test]
fn pings_with_one_identifier_are_kept_apart() {
    for net in BOTH {
        let mut rig = Rig::new(firewall(Some(masquerade(net.host(7)))));
        let id_of = |frame: &[u8]| read(frame, |packet| packet.icmp_id());
        let ids =
            [1, 3].map(|host| id_of(&rig.pass(1, &Draft::echo_request(net.host(host), net.host(2), 42)).unwrap()));
        assert_ne!(ids[0], ids[1]);
        for (host, id) in [1, 3].into_iter().zip(ids) {
            let reply = rig.pass(2, &Draft::echo_reply(net.host(2), net.host(7), id)).unwrap();
            assert_eq!((ends(&reply).1.ip(), id_of(&reply)), (net.host(host), 42));
        }
    }
}

#[test]
fn errors_are_translated_inside_and_out() {
    for net in BOTH {
        let range =
            NatRange { addresses: Some(net.host(7)..=net.host(7)), ports: Some(100..=100), ..NatRange::default() };
        let mut rig = Rig::new(firewall(Some(Nat::Source(range))));
        let (inside, server, router) = (net.at(1, 5000), net.at(2, 53), net.host(9));
        let query = Draft::udp(inside, server).payload(b"large");
        let translated = rig.pass(1, &query).unwrap();
        let error = rig.pass(2, &net.too_big(router, net.host(7), &translated)).unwrap();
        assert_eq!(error[14..], net.too_big(router, inside.ip(), &query.finish()).finish()[14..]);

        let answer = Draft::udp(server, net.at(7, 100));
        let delivered = rig.pass(2, &answer).unwrap();
        let error = rig.pass(1, &net.too_big(net.host(8), server.ip(), &delivered)).unwrap();
        assert_eq!(error[14..], net.too_big(net.host(7), server.ip(), &answer.finish()).finish()[14..]);
    }
}

#[test]
fn a_packet_is_translated_once_and_says_so() {
    let rules = vec![
        rule(0, 1, all(), [commit(Some(masquerade(V4.host(7)))), track(1)]),
        rule(1, 1, in_state(all(), ct_state::SOURCE_NAT), [Action::Output(2)]),
        rule(1, 1, in_state(all(), ct_state::DESTINATION_NAT | ct_state::REPLY), [Action::Output(1)]),
    ];
    let mut rig = Rig::new(rules);
    assert_eq!(rig.ports(1, &Draft::udp(V4.at(1, 5000), V4.at(2, 53))), [2]);
    assert_eq!(rig.ports(2, &Draft::udp(V4.at(2, 53), V4.at(7, 5000))), [1]);
    assert_eq!(rig.stats().connections, 1);
}
