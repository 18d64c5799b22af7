//! `ct()`: states, zones, marks and timeouts.

use weir_engine::Action::Output;
use weir_engine::ct_state::*;
use weir_engine::*;
use weir_wire::build::Draft;
use weir_wire::{Address, Field};

use crate::rig::*;

fn state_of(rig: &mut Rig, draft: &Draft) -> u8 {
    let notes = rig.workers[0].trace(&draft.finish(), 9, None).notes;
    notes
        .iter()
        .find_map(|note| if let Note::Tracked { state, .. } = note { Some(state & !TRACKED) } else { None })
        .unwrap()
}

#[test]
fn a_connection_is_new_until_it_is_answered() {
    for net in BOTH {
        for draft in [Draft::udp, Draft::sctp] {
            let (query, answer) = (draft(net.at(1, 999), net.at(2, 53)), draft(net.at(2, 53), net.at(1, 999)));
            let mut rig = Rig::new(firewall(None));
            assert_eq!(rig.fate(2, &answer), "no_rule");
            assert_eq!(rig.fate(1, &query), "passed");
            assert_eq!((state_of(&mut rig, &query), state_of(&mut rig, &answer)), (NEW, ESTABLISHED | REPLY));
            assert_eq!(rig.fate(2, &answer), "passed");
            assert_eq!(state_of(&mut rig, &query), ESTABLISHED);
            assert_eq!(rig.fate(2, &draft(net.at(2, 53), net.at(1, 998))), "no_rule");
        }
    }
}

#[test]
fn idle_connections_expire_and_are_reported() {
    let (query, answer) = (Draft::udp(V4.at(1, 999), V4.at(2, 53)), Draft::udp(V4.at(2, 53), V4.at(1, 999)));
    let mut rig = Rig::new(firewall(None));
    rig.fate(1, &query);
    rig.wait(30);
    assert_eq!(rig.fate(2, &answer), "no_rule");
    rig.outbox.events.clear();
    rig.fate(1, &query);
    for idle in [29, 179, 179] {
        rig.wait(idle);
        assert_eq!(rig.fate(2, &answer), "passed");
    }
    rig.wait(182);
    let [Event::Flow(flow, Ending::Timeout)] = &rig.outbox.events[..] else { panic!("{:?}", rig.outbox.events) };
    assert_eq!(
        (flow.tuple.dst_port, flow.to_server.packets, flow.to_client),
        (53, 1, Traffic { packets: 3, bytes: 126 })
    );
    assert_eq!((rig.stats().open_connections, rig.workers[0].next_deadline()), (0, NEVER));
}

#[test]
fn pings_and_errors_belong_to_their_connections() {
    for net in BOTH {
        let (inside, outside, router) = (net.host(1), net.host(2), net.host(9));
        let mut rig = Rig::new(firewall(None));
        // The identifier that could be mistaken for the type.
        let id = if net.v6 { 128 } else { 8 };
        let ping = rig.pass(1, &Draft::echo_request(inside, outside, id)).unwrap();
        assert_eq!(rig.fate(2, &Draft::echo_reply(outside, inside, id)), "passed");
        assert_eq!(rig.fate(2, &Draft::echo_reply(outside, inside, 1)), "unrelated");
        assert_eq!(rig.fate(2, &Draft::echo_request(outside, inside, id)), "unrelated");
        assert_eq!(state_of(&mut rig, &net.too_big(router, inside, &ping)), RELATED | REPLY);
        assert_eq!(rig.fate(2, &net.too_big(router, inside, &ping)), "passed");
        assert_eq!(rig.fate(2, &net.too_big(router, net.host(3), &ping)), "unrelated");
        let unsent = Draft::udp(net.at(1, 5), net.at(2, 5)).finish();
        assert_eq!(rig.fate(2, &net.too_big(router, inside, &unsent)), "unrelated");
    }
}

#[test]
fn damaged_packets_open_nothing() {
    let mut rig = Rig::new(firewall(None));
    let mut frame = Draft::udp(V4.at(1, 999), V4.at(2, 53)).payload(b"data").finish();
    assert_eq!(rig.pass_frame(1, &frame[..44]), Err("malformed_length"));
    frame[44] ^= 1;
    assert_eq!(rig.pass_frame(1, &frame), Err("bad_checksum"));
    assert_eq!(rig.stats().connections, 0);
}

#[test]
fn zones_keep_connections_apart() {
    let lookup = |port, zone| rule(0, 1, from_port(port), [ct(Ct { zone, table: Some(1), ..Ct::default() })]);
    let rules = vec![
        rule(0, 1, from_port(1), [ct(Ct { zone: 7, commit: true, ..Ct::default() }), Output(2)]),
        lookup(2, 7),
        lookup(3, 8),
        rule(1, 1, in_state(all(), ESTABLISHED).with(Field::CtZone, 7), [Output(1)]),
    ];
    let (mut rig, answer) = (Rig::new(rules), Draft::udp(V4.at(2, 53), V4.at(1, 999)));
    rig.fate(1, &Draft::udp(V4.at(1, 999), V4.at(2, 53)));
    assert_eq!((rig.fate(3, &answer), rig.fate(2, &answer)), ("no_rule", "passed"));
}

#[test]
fn replies_carry_the_mark_and_the_original_tuple() {
    for net in BOTH {
        let source = if net.v6 { Field::CtIpv6Src } else { Field::CtIpv4Src };
        let known =
            all().with(Field::CtMark, 0x31).with(Field::CtTpDst, 53).with(source, Address::from(net.host(1)).bits());
        let mark = |value, mask| ct(Ct { commit: true, exec: vec![set_mark(value, mask)], ..Ct::default() });
        let rules = vec![
            rule(0, 1, from_port(1), [mark(0x11, 0xff), mark(0x30, 0xf0), Output(2)]),
            rule(0, 1, from_port(2), [track(1)]),
            rule(1, 1, known, [Output(1)]),
        ];
        let mut rig = Rig::new(rules);
        rig.fate(1, &Draft::udp(net.at(1, 999), net.at(2, 53)));
        assert_eq!(rig.fate(2, &Draft::udp(net.at(2, 53), net.at(1, 999))), "passed");
        assert_eq!(rig.connections()[0].to_server.packets, 1);
    }
}

#[test]
fn actions_after_a_recirculation_see_the_packet_untracked_and_unchanged() {
    let rules = vec![
        rule(0, 1, all(), [track(1), Action::Resubmit(1)]),
        rule(1, 9, in_state(all(), TRACKED), [set(Field::TpDst, 1), Output(2)]),
        rule(1, 1, all(), [Output(3)]),
    ];
    let sent = Rig::new(rules).send(1, &Draft::udp(V4.at(1, 999), V4.at(2, 53)).finish());
    assert_eq!(sent.iter().map(|(port, frame)| (*port, ends(frame).1.port())).collect::<Vec<_>>(), [(2, 1), (3, 53)]);
}

#[test]
fn force_turns_a_connection_round() {
    let mut rig = Rig::new(vec![rule(0, 1, all(), [ct(Ct { commit: true, force: true, ..Ct::default() }), Output(3)])]);
    rig.fate(1, &Draft::udp(V4.at(1, 999), V4.at(2, 53)));
    rig.fate(2, &Draft::udp(V4.at(2, 53), V4.at(1, 999)));
    assert_eq!(rig.connections().iter().map(|flow| flow.tuple.src_port).collect::<Vec<_>>(), [53]);
}

#[test]
fn observing_opens_no_hole() {
    let mut rules = firewall(None);
    rules.push(rule(0, 9, from_port(3), [Output(2)]));
    let mut rig = Rig::with(Settings { track: true, ..Settings::default() }, rules);
    let (out, back) = (Draft::udp(V4.at(1, 999), V4.at(2, 53)), Draft::udp(V4.at(2, 53), V4.at(1, 999)));
    assert_eq!((rig.fate(3, &out), rig.fate(2, &back)), ("passed", "no_rule"));
    assert!(!rig.connections()[0].committed);
    // Committed from its other end, the connection is that end's.
    assert_eq!((rig.fate(1, &back), rig.fate(2, &out)), ("passed", "passed"));
    assert_eq!((rig.stats().connections, rig.connections()[0].tuple.src_port), (1, 53));
}
