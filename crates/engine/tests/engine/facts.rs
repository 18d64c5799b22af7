//! Rules on what is known of a connection.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use weir_engine::*;
use weir_facts::{Facts, Label};
use weir_wire::build::Draft;
use weir_wire::numbers::ether;
use weir_wire::numbers::tcp::{ACK, RST, SYN};
use weir_wire::{Field, fragment};

use crate::messages::{client_hello, dns_answer, dns_query, http_request};
use crate::rig::*;

fn both_ways(table: u8, priority: u16) -> Rule {
    rule(table, priority, all(), [Action::Output(1), Action::Output(2)])
}

fn denying(words: &str) -> Vec<Rule> {
    vec![when(words, rule(0, 9, all(), [])), both_ways(0, 0)]
}

/// Data of the connection that [`Rig::handshake`] opens from host 1 to host 2.
fn upward(net: Net, offset: usize, data: &[u8]) -> Draft {
    Draft::tcp(net.at(1, 999), net.at(2, 80)).flags(ACK).seq(1001 + offset as u32).ack(5001).payload(data)
}

fn opened(net: Net, rules: Vec<Rule>) -> Rig {
    let mut rig = Rig::new(rules);
    rig.handshake(net.at(1, 999), net.at(2, 80));
    rig
}

fn question(net: Net, port: u16, name: &str) -> Draft {
    Draft::udp(net.at(1, port), net.at(RESOLVER, 53)).payload(&dns_query(name, net.host(2)))
}

proptest! {
    #[test]
    fn the_strongest_rule_whose_label_holds_is_met(
        labels in prop::collection::vec(select(&["", "app=tls", "host=*.test", "app=tls host=a.*", "class=x", "class=x class=y", "client_lldp=c"][..]), 1..20),
        known in subsequence(vec!["app=tls", "host=a.test", "class=x", "class=y", "client_lldp=c"], 0..=5),
    ) {
        let (assumed, mut facts) = (conditions_on_facts(&known.join(" ")), Facts::default());
        assumed.iter().for_each(|value| facts.insert(value.subject, value.pattern.as_str()));
        let expected = labels.iter().position(|words| Label::new(conditions_on_facts(words)).is_none_or(|label| label.holds(&facts)));
        let mut rig = Rig::new(labels.iter().zip(0..).map(|(words, at)| when(words, rule(0, 99 - at, all(), []))).collect());
        let syn = Draft::tcp(V4.at(1, 1), V4.at(2, 2)).finish();
        let notes = rig.workers[0].trace(&syn, 1, Some(Assumed { facts: assumed, ..Assumed::default() })).notes;
        prop_assert_eq!(notes.last(), Some(&Note::Lookup { table: 0, rule: expected.map(|at| at as u32) }));
    }
}

#[test]
fn the_packet_that_teaches_a_fact_is_judged_by_it_and_so_is_the_other_side() {
    // Rules may never commit, and may change the frame before they look.
    let tagging = [Action::PushVlan(ether::VLAN), Action::Resubmit(2)];
    let tracking = vec![
        rule(0, 0, all(), [ct(Ct { table: Some(1), zone: 7, ..Ct::default() })]),
        rule(1, 0, all(), tagging),
        when("host=bad.test", rule(2, 9, all(), [])),
        both_ways(2, 0),
    ];
    for (net, rules) in BOTH.into_iter().zip([denying("host=bad.test"), tracking]) {
        let (mut rig, request) = (opened(net, rules), http_request("BAD.test"));
        assert_eq!(rig.fate(1, &upward(net, 0, &request[..20])), "passed");
        assert_eq!(rig.fate(1, &upward(net, 20, &request[20..])), "rule");
        assert_eq!(rig.fate(2, &Draft::tcp(net.at(2, 80), net.at(1, 999)).flags(ACK).seq(5001).ack(1021)), "rule");
    }
}

#[test]
fn a_hello_cannot_be_sent_again_with_another_name() {
    let mut rig = opened(V4, denying("host=bad.test"));
    assert_eq!(rig.fate(1, &upward(V4, 0, &client_hello("odd.test", 200))), "passed");
    assert_eq!(rig.fate(1, &upward(V4, 0, &client_hello("bad.test", 200))), "stream_conflict");
    assert_eq!(rig.fate(1, &upward(V4, 0, &client_hello("odd.test", 200))), "passed");
}

#[test]
fn a_new_connection_on_the_ports_of_a_denied_one_is_judged_by_itself() {
    let mut tracking = vec![rule(0, 0, all(), [ct(Ct { table: Some(1), commit: true, ..Ct::default() })])];
    tracking.extend([when("host=bad.test", rule(1, 9, all(), [])), both_ways(1, 0)]);
    for (rules, host, fate) in [(denying("host=bad.test"), "good.test", "passed"), (tracking, "bad.test", "rule")] {
        let (mut rig, syn) = (opened(V4, rules), || Draft::tcp(V4.at(1, 999), V4.at(2, 80)).seq(9000));
        (0..9).for_each(|_| assert_eq!(rig.fate(1, &upward(V4, 0, &http_request("bad.test"))), "rule"));
        assert_eq!(rig.fate(1, &syn().payload(b"unstudied")), "rule");
        assert_eq!(rig.fate(1, &syn()), "passed");
        assert_eq!(rig.fate(1, &upward(V4, 0, &http_request("bad.test"))), "rule");
        let answer = Draft::tcp(V4.at(2, 80), V4.at(1, 999)).flags(SYN | ACK).seq(5000).ack(9001);
        assert_eq!(rig.fate(2, &answer), "passed");
        assert_eq!(rig.fate(1, &upward(V4, 8000, &http_request(host))), fate);
    }
}

#[test]
fn data_that_cannot_be_studied_passes_no_rule_that_could_have_matched() {
    let hello = client_hello("bad.test", 200);
    let mut damaged = upward(V4, 0, &hello).finish();
    damaged[60] ^= 1;
    for (port, fates) in [(80, ["bad_checksum", "tcp_window"]), (81, ["passed"; 2])] {
        let denial = when("host=bad.test", rule(0, 9, all().with(Field::TpDst, port), []));
        let mut rig = opened(V4, vec![denial, both_ways(0, 0)]);
        assert_eq!(rig.pass_frame(1, &damaged).err().unwrap_or("passed"), fates[0]);
        assert_eq!(rig.fate(1, &upward(V4, 1 << 30, &hello)), fates[1]);
    }
    let mut rig = opened(V4, denying("host=bad.test"));
    assert_eq!(rig.pass_frame(1, &upward(V4, 0, &hello).finish()[..250]), Err("malformed_length"));
}

#[test]
fn fragments_get_the_verdict_of_their_datagram() {
    for net in BOTH {
        let mut rig = Rig::new(denying("host=bad.test"));
        for (port, name, passed) in [(1, "bad.test", 0), (2, "good.test", 3)] {
            let fragments = fragment::split(&question(net, port, name).finish(), 16, port.into());
            assert_eq!(fragments.iter().rev().flat_map(|one| rig.send(1, one)).count(), passed);
        }
    }
}

#[test]
fn a_label_does_not_hide_a_packet_from_facts() {
    let mut rig = Rig::new(vec![
        rule(0, 0, all(), [Action::PopMpls(ether::IPV4), Action::Resubmit(1)]),
        when("host=bad.test", rule(1, 9, all(), [])),
        both_ways(1, 0),
    ]);
    for (port, name, fate) in [(1, "bad.test", Some("rule")), (2, "good.test", None)] {
        let frame = question(V4, port, name).finish();
        let labelled = [&frame[..12], &ether::MPLS.to_be_bytes(), &[0, 1, 1, 64], &frame[14..]].concat();
        assert_eq!(rig.pass_frame(1, &labelled).err(), fate);
    }
}

#[test]
fn denied_first_packets_take_no_room_and_a_packet_without_room_is_not_trusted() {
    let settings = Settings { connections_per_source: Some(2), ..Settings::default() };
    let mut rig = Rig::with(settings, denying("host=bad.test"));
    (1..9).for_each(|port| assert_eq!(rig.fate(1, &question(V4, port, "bad.test")), "rule"));
    assert_eq!((rig.stats().connections, rig.outbox.events.len()), (0, 0));
    let fates = [1, 2, 3].map(|port| rig.fate(1, &question(V4, port, "good.test")));
    assert_eq!(fates, ["passed", "passed", "source_quota"]);
}

#[test]
fn a_study_without_room_lets_no_data_pass_and_costs_others_nothing() {
    let mut rig = Rig::with(Settings { inspection_memory: 100_000, ..Settings::default() }, denying("host=bad.test"));
    let (hello, server) = (client_hello("good.test", 3000), V4.at(2, 443));
    let send = |rig: &mut Rig, client, from: usize, to: usize| {
        rig.fate(1, &Draft::tcp(client, server).flags(ACK).seq(1001 + from as u32).ack(5001).payload(&hello[from..to]))
    };
    let begin = |rig: &mut Rig, client| {
        rig.handshake(client, server);
        send(rig, client, 0, 2000)
    };
    let fates = Vec::from_iter((0..30).map(|port| begin(&mut rig, V4.at(66, port))));
    let studied = fates.partition_point(|&fate| fate == "passed");
    assert!((5..13).contains(&studied) && fates[studied..].iter().all(|&fate| fate == "inspection_limit"), "{fates:?}");
    assert_eq!([begin(&mut rig, V4.at(1, 1)), send(&mut rig, V4.at(1, 1), 2000, hello.len())], ["passed"; 2]);

    // The room comes back, but not what a starved study has missed.
    rig.fate(1, &Draft::tcp(V4.at(66, 0), server).flags(RST).seq(3001));
    rig.fate(1, &Draft::tcp(V4.at(66, 1), server).flags(RST).seq(3001));
    rig.wait(12);
    assert_eq!(begin(&mut rig, V4.at(66, 99)), "passed");
    assert_eq!(send(&mut rig, V4.at(66, 29), 0, 2000), "inspection_limit");
}

#[test]
fn a_connection_that_was_not_studied_from_its_start_is_unknown() {
    let plain = || vec![rule(0, 0, all(), [commit(None), Action::Output(1), Action::Output(2)])];
    for first in [plain(), denying("host=bad.test")] {
        let mut rig = opened(V4, first);
        rig.reload(plain());
        rig.reload(denying("app=unknown"));
        assert_eq!(rig.fate(1, &upward(V4, 0, &http_request("a.test"))), "rule");
        rig.handshake(V4.at(1, 1000), V4.at(2, 80));
    }
}

#[test]
fn only_a_forwarded_answer_names_a_server_and_it_does_so_behind_nat() {
    for net in BOTH {
        let mut rules = firewall(Some(masquerade(net.host(3))));
        rules.push(when("server_dns=bad.test", rule(1, 99, in_state(all(), ct_state::TRACKED), [])));
        let mut rig = Rig::with(Settings { workers: 3, ..Settings::default() }, rules);
        let datagram = Draft::udp(net.at(1, 7), net.at(2, 7)).payload(b"?");
        let (public, resolver) = ends(&rig.pass(1, &question(net, 5, "bad.test")).unwrap());
        let answer = |to| Draft::udp(resolver, to).payload(&dns_answer("bad.test", net.host(2)));
        assert_eq!(rig.fate(2, &answer(net.at(1, 5))), "tuple_in_use");
        (0..20).for_each(|_| assert_eq!(rig.fate(1, &datagram), "passed"));
        assert!(rig.stats().cache_hits > 0, "the connection has no shortcut");
        assert_eq!(rig.fate(2, &answer(public)), "passed");
        assert_eq!(rig.fate(1, &datagram), "rule");
    }
}

#[test]
fn a_record_keeps_the_facts_that_fit() {
    let rules = || vec![when("app=undecided", both_ways(0, 1)), when("app=tls host=a.test", both_ways(0, 1))];
    let mut rig = opened(V4, rules());
    assert_eq!(rig.fate(1, &upward(V4, 0, &client_hello("a.test", 200))), "passed");
    for (room, fate) in [(Record::MAX_BYTES, "passed"), (189, "passed"), (188, "no_rule")] {
        let (mut heir, mut bytes) = (Rig::new(rules()), Vec::new());
        rig.workers[0].records(0, 9).0[0].write(&mut bytes, room);
        heir.wait(1);
        heir.workers[0].restore(&Record::read(&bytes).unwrap().0).unwrap();
        assert_eq!(heir.fate(1, &upward(V4, 200, b"more")), fate);
        assert!((0..bytes.len()).all(|length| Record::read(&bytes[..length]).is_none()));
    }
}
