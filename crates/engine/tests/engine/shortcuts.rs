//! Shortcuts against the plain interpreter, on a few long connections whose packets differ outside their tuple.

use proptest::prelude::*;
use proptest::sample::select;
use weir_engine::*;
use weir_wire::Field;
use weir_wire::build::Draft;
use weir_wire::numbers::tcp::{ACK, FIN, RST, SYN};
use weir_wire::numbers::{VLAN_PRESENT, ether};

use crate::alerts::openings;
use crate::caching::run;
use crate::extensions;
use crate::messages::{dns_answer, dns_query, http_request};
use crate::rig::*;

const TABLES: u8 = 3;
const TAG: u128 = VLAN_PRESENT as u128;

/// What can differ between two packets of one side of a connection.
fn conditions() -> impl Strategy<Value = Match> {
    let choices = vec![
        (Field::InPort, 1, !0),
        (Field::TcpFlags, FIN.into(), FIN.into()),
        (Field::IpTtl, 0, 2),
        (Field::VlanTci, TAG | 2, !0),
        (Field::VlanTci, 0, TAG),
        (Field::EthSrc, 1, 1),
        (Field::CtState, ct_state::NEW.into(), ct_state::NEW.into()),
        (Field::CtState, ct_state::ESTABLISHED.into(), ct_state::ESTABLISHED.into()),
        (Field::CtMark, 1, 1),
        (Field::Reg0, 1, 1),
        (Field::MinuteOfWeek, 1, 1),
    ];
    select(choices).prop_map(|(field, value, mask): (Field, u128, u128)| {
        let mut matches = all();
        matches.set(field, value, mask & field.ones());
        matches
    })
}

fn tracking() -> impl Strategy<Value = Ct> {
    let nat = select(vec![None, Some(Nat::Existing), Some(masquerade(V4.host(3)))]);
    let (seldom, often) = (prop::bool::weighted(0.1), prop::bool::weighted(0.7));
    (often, seldom, seldom, nat, prop::option::of(0..2u32)).prop_map(|(commit, force, other_zone, nat, mark)| Ct {
        commit,
        force: commit && force,
        zone: other_zone.into(),
        nat,
        exec: Vec::from_iter(mark.filter(|_| commit).map(|mark| set_mark(mark.into(), 1))),
        ..Ct::default()
    })
}

fn actions() -> impl Strategy<Value = Vec<Action>> {
    let edits = vec![
        Action::PopVlan,
        Action::DecTtl,
        Action::DecTtl,
        Action::Route(Routing::default()),
        Action::CtClear,
        Action::SetQueue(1),
        Action::PopQueue,
        Action::Set { field: Field::IpTtl, value: 0, mask: 4 },
        set(Field::TpDst, 2),
        set(Field::Reg0, 1),
        clock(),
    ];
    let one = prop_oneof![
        3 => (1..4u32).prop_map(Action::Output),
        4 => select(edits),
        2 => tracking().prop_map(ct),
        1 => (select(vec!["1", "3"]), select(vec!["alert", "discard"]))
            .prop_map(|(over, policy)| openings(&[("over", over), ("policy", policy)])),
    ];
    prop::collection::vec(one, 0..3)
}

/// Every table takes every packet, and all but the last pass it on.
pub fn rules() -> impl Strategy<Value = Vec<Rule>> {
    let program = |table: u8| {
        let after = prop_oneof![3 => Just(Vec::new()), 1 => actions()];
        (actions(), prop::option::of(tracking()), after).prop_map(move |(before, tracked, after)| {
            let onward = match tracked {
                _ if table + 1 == TABLES => Action::Output(4),
                Some(tracked) => ct(Ct { table: Some(table + 1), ..tracked }),
                None => Action::Resubmit(table + 1),
            };
            [before, vec![onward], after].concat()
        })
    };
    let table = |table| {
        (program(table), prop::option::of((conditions(), program(table)))).prop_map(move |(usual, special)| {
            let special = special.map(|(matches, actions)| rule(table, 1, matches, actions));
            special.into_iter().chain([rule(table, 0, all(), usual)]).collect::<Vec<_>>()
        })
    };
    (0..TABLES).map(table).collect::<Vec<_>>().prop_map(|tables| tables.concat())
}

/// Rules that ask for little but what moves have put into registers, and into the connection.
fn moving_rules() -> impl Strategy<Value = Vec<Rule>> {
    let asks = select(vec![Field::Reg0, Field::Reg0, Field::Reg1, Field::CtLabel, Field::InPort, Field::TpDst]);
    let table = move |table: u8| {
        let program = move || {
            let tracked =
                extensions::with_fields(tracking()).prop_map(move |it| ct(Ct { table: Some(table + 1), ..it }));
            let moves = prop::collection::vec(extensions::actions(TABLES), 0..3);
            (usually(vec![vec![], vec![Action::DecTtl], vec![Action::PopVlan]]), moves, tracked).prop_map(
                move |(edits, moves, tracked)| {
                    let onward = [tracked, Action::Resubmit(2), Action::Output(4)][usize::from(table)].clone();
                    [edits, moves.concat(), vec![onward]].concat()
                },
            )
        };
        (program(), asks.clone(), 0..4u128, program()).prop_map(move |(usual, field, value, special)| {
            vec![rule(table, 1, all().with(field, value), special), rule(table, 0, all(), usual)]
        })
    };
    let aside = flows("table=3,priority=2,in_port=2,actions=5\ntable=3,priority=1,udp,tp_src=1,actions=3");
    (0..TABLES).map(table).collect::<Vec<_>>().prop_map(move |tables| [tables.concat(), aside.clone()].concat())
}

/// Edits, tracking and a learning switch, and behind that rules for each port. The clock moves on every 240 packets.
fn bridges() -> impl Strategy<Value = Vec<Rule>> {
    let before = vec![
        "",
        "",
        "mod_vlan_vid:2,",
        "pop_vlan,",
        "push_vlan:0x8100,",
        "set_field:0:0:0:0:0:1/0:0:0:0:0:1->dl_dst,",
        "mod_dl_src:2:0:0:0:0:1,",
        "normal,",
        "set_field:3->in_port,",
        "clock(),",
    ];
    let exits = vec![
        "drop",
        "reject",
        "N",
        "N",
        "pop_vlan,N",
        "ct(commit),N",
        "ct(commit),pop_vlan,N",
        "normal",
        "N,normal(table=3)",
    ];
    let asks = vec!["dl_vlan=2", "ct_state=+new", "minute_of_week=1/1", "in_port=1"];
    let exit = (select(exits.clone()), prop::option::of((select(asks), select(exits))));
    let ways = (usually(vec!["commit,", ""]), usually(vec!["", ",domain=1"]), usually(vec!["", "", ",5"]));
    (prop::collection::vec(select(before), 3), ways, prop::collection::vec(exit, 3)).prop_map(
        |(before, (commit, domain, after), exits)| {
            let mut text = format!(
                "in_port=1,ip,actions={}ct({commit}table=1)\npriority=1,ip,actions={}ct({commit}table=1)\n",
                before[0], before[1]
            );
            text +=
                &format!("table=1,actions={}normal(table=2{domain}){after}\ntable=3,out_port=2,actions=4\n", before[2]);
            for (port, (usual, special)) in ["1", "2", "3"].into_iter().zip(exits) {
                for (priority, (asks, actions)) in [("eth", usual)].into_iter().chain(special).enumerate() {
                    text += &format!(
                        "table=2,priority={priority},ip,out_port={port},{asks},actions={}\n",
                        actions.replace('N', port)
                    );
                }
            }
            flows(&text)
        },
    )
}

/// Two connections between two stations, which now and then move, change their VLAN, or use other addresses.
fn wandering_frames() -> impl Strategy<Value = Vec<(u32, Vec<u8>)>> {
    let seldom = |choices: Vec<u8>| prop_oneof![9 => Just(0), 1 => select(choices)];
    let one = (any::<bool>(), 1..3u16, seldom(vec![1, 2]), seldom(vec![1, 2]), seldom(vec![1, 2]), seldom(vec![1, 2]));
    let one = one.prop_map(|(reply, service, detour, tag, src, dst)| {
        let (mut ends, mut macs) = ([V4.at(1, 1), V4.at(2, service)], [[2, 0, 0, 0, 0, 0], [2, 0, 0, 0, 0, 1]]);
        if reply {
            ends.reverse();
            macs.reverse();
        }
        for (mac, change) in macs.iter_mut().zip([src, dst]) {
            (mac[5], mac[0]) = (mac[5] ^ change & 1, mac[0] | change >> 1);
        }
        let draft = Draft::udp(ends[0], ends[1]).macs(macs[0], macs[1]);
        let draft = if tag == 0 { draft } else { draft.vlan(ether::VLAN, tag.into()) };
        (1 + u32::from(u8::from(reply) + detour) % 3, draft.finish())
    });
    prop::collection::vec(one, 1..60)
}

/// The same as [`rules`], and above them rules on facts, several of which may hold at once.
pub fn rules_on_facts() -> impl Strategy<Value = Vec<Rule>> {
    let labels = vec!["app=undecided", "app=unknown", "app=http", "host=*.test", "server_dns=a.test", "server_dns=b.*"];
    let one = (select(labels), 0..TABLES, 2..5u16, prop::option::of(conditions()), actions()).prop_map(
        |(label, table, priority, matches, mut actions)| {
            actions.push(if table + 1 == TABLES { Action::Output(5) } else { Action::Resubmit(table + 1) });
            when(label, rule(table, priority, matches.unwrap_or_default(), actions))
        },
    );
    // Some firewalls do no more than this, and they get to their shortcuts most often.
    let commits = vec![rule(0, 0, all(), [commit(None), Action::Resubmit(1)]), rule(1, 0, all(), [Action::Output(4)])];
    (prop_oneof![rules(), Just(commits)], prop::collection::vec(one, 1..6))
        .prop_map(|(plain, more)| [plain, more].concat())
}

/// Connections that say what they are at any time, to a server that gets names at any time.
pub fn telling_frames() -> impl Strategy<Value = Vec<(u32, Vec<u8>)>> {
    let steps = prop::collection::vec((0..12, select(&["a.test", "b.test"][..])), 1..30);
    (select(&BOTH[..]), steps).prop_map(|(net, steps)| {
        let (client, server, resolver) = (net.at(1, 1), net.at(2, 80), net.at(RESOLVER, 53));
        let (up, down) = (Draft::tcp(client, server).flags(ACK).ack(1), Draft::tcp(server, client).flags(ACK).seq(1));
        let step = |(kind, name)| match kind {
            0 => vec![
                (1, Draft::udp(client, resolver).payload(&dns_query(name, server.ip()))),
                (2, Draft::udp(resolver, client).payload(&dns_answer(name, server.ip()))),
            ],
            1 | 2 => vec![(1, up.clone().seq(1).payload(&http_request(name)))],
            3 => vec![(2, down.clone().ack(1 + http_request(name).len() as u32))],
            4..7 => vec![(1, up.clone().seq(1)), (2, down.clone().ack(1))],
            7..10 => vec![(1, Draft::udp(client, server).payload(b"?"))],
            _ => vec![(2, Draft::udp(server, client).payload(b"!"))],
        };
        let handshake = [(1, Draft::tcp(client, server)), (2, Draft::tcp(server, client).flags(SYN | ACK).ack(1))];
        let drafts = handshake.into_iter().chain(steps.into_iter().flat_map(step));
        drafts.map(|(port, draft)| (port, draft.finish())).collect()
    })
}

/// Mostly the first of the choices.
fn usually<T: Clone + std::fmt::Debug + 'static>(choices: Vec<T>) -> impl Strategy<Value = T> {
    prop_oneof![3 => Just(choices[0].clone()), 1 => select(choices)]
}

/// A TCP and a UDP connection.
pub fn frames() -> impl Strategy<Value = Vec<(u32, Vec<u8>)>> {
    let segments = usually(vec![(ACK, 1), (ACK, 1 << 30), (FIN | ACK, 1), (RST, 1), (SYN, 0), (SYN, 7)]);
    let tags = usually(vec![vec![], vec![1], vec![2], vec![1, 2], vec![2, 1]]);
    let outside = (usually(vec![0, 1]), usually(vec![4, 3, 2, 1]), tags, prop::bool::weighted(0.05));
    let one = (any::<bool>(), prop::bool::weighted(0.3), segments, outside);
    (select(&BOTH[..]), prop::collection::vec(one, 1..40)).prop_map(|(net, packets)| {
        let frame = |(tcp, reply, (flags, seq), (detour, ttl, tags, damaged)): (_, bool, _, (u32, _, Vec<u16>, _))| {
            let (client, server) = (net.at(1, 1), net.at(2, 2));
            let (src, dst) = if reply { (server, client) } else { (client, server) };
            let draft = if tcp { Draft::tcp(src, dst).flags(flags).seq(seq).ack(1) } else { Draft::udp(src, dst) };
            let draft = draft.ttl(ttl).macs([2, 0, 0, 0, 0, ttl], [2; 6]);
            let mut frame = tags.into_iter().fold(draft, |draft, tag| draft.vlan(ether::VLAN, tag)).finish();
            *frame.last_mut().unwrap() ^= u8::from(damaged);
            (1 + (u32::from(reply) ^ detour), frame)
        };
        packets.into_iter().map(frame).collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn a_shortcut_changes_nothing(rules in rules(), frames in frames(), batch in select(vec![1, 1, 7])) {
        let rules = [rules];
        let plain = run(&rules, &frames, Caching::Never, 1);
        prop_assert_eq!(&run(&rules, &frames, Caching::Always, batch), &plain);
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(500))]

    #[test]
    fn a_shortcut_through_moves_changes_nothing(rules in moving_rules(), frames in frames(), batch in select(vec![1, 7])) {
        let rules = [rules];
        prop_assert_eq!(run(&rules, &frames, Caching::Always, batch), run(&rules, &frames, Caching::Never, 1));
    }

    #[test]
    fn a_shortcut_through_normal_changes_nothing(rules in bridges(), frames in wandering_frames(), batch in select(vec![1, 7])) {
        let rules = [rules];
        prop_assert_eq!(run(&rules, &frames, Caching::Always, batch), run(&rules, &frames, Caching::Never, 1));
    }

    #[test]
    fn neither_shortcuts_nor_the_cache_change_what_facts_decide(
        generations in prop::collection::vec(prop_oneof![4 => rules_on_facts(), 1 => rules()], 1..3),
        frames in prop_oneof![3 => telling_frames(), 1 => frames()],
        batch in select(vec![1, 1, 7]),
    ) {
        // Names that no rule asks for are looked up only now and then.
        let fate = |caching, batch| {
            let mut outcome = run(&generations, &frames, caching, batch);
            outcome.3.iter_mut().flat_map(|flow| &mut flow.facts).for_each(|facts| facts.names.clear());
            outcome
        };
        prop_assert_eq!(fate(Caching::Always, batch), fate(Caching::Never, 1));
    }
}

#[test]
fn an_inner_tag_is_seen_although_only_the_outer_one_is_known() {
    let mut rig = Rig::new(vec![
        rule(0, 0, all(), [commit(None), Action::PopVlan, Action::Resubmit(1)]),
        rule(1, 0, all().with(Field::VlanTci, 0), [Action::Output(2)]),
    ]);
    let tagged = || Draft::udp(V4.at(1, 1), V4.at(2, 53)).vlan(ether::VLAN, 1);
    (0..9).for_each(|_| assert_eq!(rig.fate(1, &tagged()), "passed"));
    assert_eq!(rig.fate(1, &tagged().vlan(ether::VLAN, 1)), "no_rule");
}

#[test]
fn a_ttl_that_an_action_has_lowered_still_runs_out() {
    let lower = Action::Set { field: Field::IpTtl, value: 0, mask: 64 };
    let mut rig = Rig::new(vec![rule(0, 0, all(), [commit(None), lower, Action::DecTtl, Action::Output(2)])]);
    let packet = |ttl| Draft::udp(V4.at(1, 1), V4.at(2, 53)).ttl(ttl);
    (0..9).for_each(|_| assert_eq!(rig.fate(1, &packet(70)), "passed"));
    assert_eq!(rig.fate(1, &packet(65)), "ttl_expired");
}

/// Whether a packet goes by a shortcut, if no table is large enough for the action cache.
fn takes_shortcut(rig: &mut Rig, draft: &Draft) -> bool {
    let before = rig.stats().cache_hits;
    assert_eq!(rig.fate(1, draft), "passed");
    rig.stats().cache_hits > before
}

#[test]
fn the_hop_limit_of_neighbour_discovery_ties_no_other_way_to_a_ttl() {
    for (kind, is_free) in [(135, true), (128, false)] {
        let mut rig = Rig::of(&format!("icmp6,icmp_type={kind},nw_ttl=255,actions=2\nip,actions=ct(commit),2"));
        let packet = Draft::udp(V4.at(1, 1), V4.at(2, 53));
        (0..9).for_each(|_| _ = takes_shortcut(&mut rig, &packet));
        assert_eq!(takes_shortcut(&mut rig, &packet.ttl(7)), is_free);
    }
}

#[test]
fn a_way_may_have_48_lookups() {
    for (last, fits) in [(47, true), (48, false)] {
        let step = |table| format!("table={table},ip,actions=load:{table}->reg15[],ct(commit,table={})\n", table + 1);
        let mut rig =
            Rig::of(&format!("{}table={last},reg15={},actions=2", (0..last).map(step).collect::<String>(), last - 1));
        let packet = Draft::udp(V4.at(1, 1), V4.at(2, 53));
        (0..9).for_each(|_| _ = takes_shortcut(&mut rig, &packet));
        assert_eq!(takes_shortcut(&mut rig, &packet), fits);
    }
}

#[test]
fn ways_that_find_no_room_are_interpreted_until_old_ones_give_way() {
    // The rule on an address makes a way of each sender.
    let mut rig = Rig::of("priority=9,dl_src=2:0:0:0:0:0,actions=drop\npriority=1,ip,actions=ct(commit),2");
    let from = |sender: u16| {
        Draft::udp(V4.at(1, 1), V4.at(2, 53)).macs([4, 0, 0, 0, (sender >> 8) as u8, sender as u8], [2; 6])
    };
    (0..30_010).for_each(|sender| assert_eq!(rig.ports(1, &from(sender)), [2]));
    let late = from(40_000);
    assert_eq!([0; 3].map(|_| takes_shortcut(&mut rig, &late)), [false; 3]);
    rig.wait(10);
    assert_eq!([0; 2].map(|_| takes_shortcut(&mut rig, &late)), [false, true]);
}
