//! The cached, batched path against the plain interpreter, one packet at a time.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::select;
use weir_engine::*;
use weir_wire::build::Draft;
use weir_wire::numbers::tcp::{ACK, FIN, RST, SYN};
use weir_wire::numbers::{VLAN_PRESENT, ether};
use weir_wire::{Address, Field, Frame, Meta, fragment};

use crate::alerts::openings;
use crate::extensions;
use crate::rig::*;

/// Few values for each field, so that packets, matches and actions meet.
fn field_values() -> impl Strategy<Value = (Field, u128, u128)> {
    let address = |net: Net, host| Address::from(net.host(host)).bits();
    let tag = u128::from(VLAN_PRESENT);
    let choices = vec![
        (Field::InPort, [1, 2]),
        (Field::EthType, [ether::IPV4.into(), ether::IPV6.into()]),
        (Field::IpProto, [6, 17]),
        (Field::IpFrag, [0, 1]),
        (Field::Ipv4Src, [address(V4, 1), address(V4, 2)]),
        (Field::Ipv4Dst, [address(V4, 1), address(V4, 3)]),
        (Field::Ipv6Dst, [address(BOTH[1], 1), address(BOTH[1], 3)]),
        (Field::TpSrc, [1, 2]),
        (Field::TpDst, [1, 3]),
        (Field::TcpFlags, [0x10, 0x11]),
        (Field::IcmpType, [0, 8]),
        (Field::IpTtl, [1, 2]),
        (Field::VlanTci, [0, tag | 1]),
        (Field::VlanTci, [tag | 2, 1]),
        (Field::MplsLabel, [0, 2]),
        (Field::PbbIsid, [0, 2]),
        (Field::Ipv6Exthdr, [0, 16]),
        (Field::TunnelId, [0, 1]),
        (Field::Metadata, [0, 1]),
        (Field::Reg1, [0, 1]),
        (Field::Xxreg0, [1 << 64, 2 << 64]),
        (Field::OutPort, [2, 3]),
        (Field::MinuteOfWeek, [0, 1]),
        (Field::CtState, [0x21, 0x22]),
        (Field::CtMark, [0, 1]),
        (Field::CtLabel, [0, 1]),
        (Field::Reg0, [1, 2]),
    ];
    (select(choices), 0..2usize, select(vec![u128::MAX, u128::MAX, 1, 2, tag | 1]))
        .prop_map(|((field, values), which, mask)| (field, values[which] & field.ones(), mask & field.ones()))
}

fn actions() -> impl Strategy<Value = Action> {
    let tracking =
        (any::<bool>(), prop::option::of(1..4u8), 0..2u16, 0..5usize).prop_map(|(commit, table, zone, kind)| {
            let nat = [None, Some(Nat::Existing), Some(masquerade(V4.host(3))), None, None][kind].clone();
            Ct {
                commit,
                table,
                zone,
                nat,
                exec: Vec::from_iter(commit.then(|| set_mark(1, 1))),
                reverse: kind == 3,
                one_way: kind == 4,
                ..Ct::default()
            }
        });
    let fixed = vec![
        Action::PopVlan,
        Action::PushVlan(ether::VLAN),
        Action::DecTtl,
        Action::CtClear,
        Action::SetQueue(1),
        Action::PopQueue,
        Action::SetChain(weir_wire::Detour::new(1, false)),
        Action::Reject,
        Action::Route(Routing { mtu: Some(68), ..Routing::default() }),
        clock(),
        Action::PushMpls(ether::MPLS),
        Action::PopMpls(ether::IPV4),
        Action::PushPbb(ether::PBB),
        Action::PopPbb,
        Action::CopyTtlOut,
        Action::CopyTtlIn,
    ];
    prop_oneof![
        3 => select(vec![1, 2, 3, port::NORMAL]).prop_map(Action::Output),
        5 => (1..4u8).prop_map(Action::Resubmit),
        2 => (1..4u8, 0..2u16).prop_map(|(table, domain)| Action::Normal(Normal { table, domain, router: None })),
        5 => field_values().prop_map(|(field, value, mask)| {
            Action::Set { field: if field.is_writable() { field } else { Field::Metadata }, value, mask }
        }),
        2 => select(fixed),
        3 => extensions::with_fields(tracking).prop_map(ct),
        1 => (select(vec!["3", "9", "99"]), select(vec!["alert", "discard", "redirect:3"]))
            .prop_map(|(over, policy)| openings(&[("over", over), ("policy", policy)])),
    ]
}

pub fn rules() -> impl Strategy<Value = Vec<Rule>> {
    let some = prop_oneof![4 => actions().prop_map(|one| vec![one]), 1 => extensions::actions(3)];
    let some = prop::collection::vec(some, 0..4).prop_map(|lists| lists.concat());
    let one = (0..4u8, 0..4u16, prop::collection::vec(field_values(), 0..3), some);
    let one = one.prop_map(|(table, priority, conditions, mut actions)| {
        let mut matches = all();
        conditions.into_iter().for_each(|(field, value, mask)| matches.set(field, value, mask));
        // Loops would only make the test slow.
        actions.retain(|action| match action {
            Action::Resubmit(next) | Action::Normal(Normal { table: next, .. }) => *next > table,
            Action::ResubmitAs { .. } | Action::Clone(_) => table < 3,
            Action::Ct(ct) => ct.table.is_none_or(|next| next > table),
            _ => true,
        });
        rule(table, priority, matches, actions)
    });
    // Half of the pipelines are firewalls, so that connections settle and get shortcuts.
    (prop::collection::vec(one, 1..24), any::<bool>(), select(vec![None, Some(masquerade(V4.host(3)))])).prop_map(
        |(mut rules, stateful, nat)| {
            let entry = rule(0, 3, all(), [ct(Ct { commit: true, table: Some(1), nat, ..Ct::default() })]);
            rules.extend(stateful.then_some(entry));
            rules
        },
    )
}

pub fn frames() -> impl Strategy<Value = Vec<(u32, Vec<u8>)>> {
    let ends = (select(&BOTH[..]), 1..3u16, 1..4u16, 1..3u16, 1..3u16);
    let flags = select(vec![SYN, SYN | ACK, ACK, ACK, ACK, FIN | ACK, RST]);
    let one = (1..3u32, ends, 0..4, flags, 1..4u8, prop::collection::vec(1..3u16, 0..3), 0..20);
    let one = one.prop_map(|(in_port, (net, src, dst, from, to), kind, flags, ttl, tags, damage)| {
        let draft = match kind {
            0 => Draft::tcp(net.at(src, from), net.at(dst, to)).flags(flags).ack(1),
            1 => Draft::echo_request(net.host(src), net.host(dst), from),
            _ => Draft::udp(net.at(src, from), net.at(dst, to)),
        };
        let frame =
            tags.into_iter().fold(draft, |draft, tag| draft.vlan(ether::VLAN, tag)).ttl(ttl).payload(&[7; 24]).finish();
        let frames = match damage {
            0 => vec![frame[..frame.len() - 30].to_vec()],
            1 => fragment::split(&frame, 24, 1),
            _ => vec![frame],
        };
        frames.into_iter().map(|frame| (in_port, frame)).collect::<Vec<_>>()
    });
    prop::collection::vec(one, 1..150).prop_map(|frames| frames.concat())
}

pub type Outcome = (Vec<(Destination, (u32, weir_wire::Detour), Vec<u8>)>, Stats, Vec<Traffic>, Vec<Flow>);

pub fn run(generations: &[Vec<Rule>], frames: &[(u32, Vec<u8>)], caching: Caching, batch: usize) -> Outcome {
    let mut rig = Rig::with(Settings { caching, ..Settings::default() }, Vec::new());
    rig.workers[0].set_ports(Ports::Only((1..=5).collect()));
    let (mut sent, mut time) = (Vec::new(), rig.now);
    for rules in generations {
        rig.reload(rules.clone());
        for part in [frames; 4].concat().chunks(batch) {
            let mut storage = vec![Vec::new(); part.len()];
            let frame = |((in_port, bytes), storage): (&(u32, Vec<u8>), _)| {
                time += SECOND / 4;
                Frame::copy_into(storage, bytes, Meta { time, in_port: *in_port, ..Meta::default() })
            };
            let mut batch: Vec<Frame> = part.iter().zip(&mut storage).map(frame).collect();
            rig.workers[0].process(&mut batch, &mut rig.outbox);
            sent.extend(
                rig.outbox
                    .parcels(&batch)
                    .map(|parcel| (parcel.to, (parcel.meta.queue, parcel.meta.detour), parcel.bytes.to_vec())),
            );
        }
    }
    let mut connections = rig.connections();
    connections.sort_by_key(|flow| flow.id);
    // When an expired connection is cleared away depends on the batches, so it is not compared.
    let stats = Stats { cache_hits: 0, cache_misses: 0, open_connections: 0, ..rig.stats() };
    (sent, stats, rig.workers[0].rule_counters().to_vec(), connections)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(600))]

    #[test]
    fn the_cache_changes_nothing(generations in prop::collection::vec(rules(), 1..3), frames in frames(), batch in 1..100usize) {
        let plain = run(&generations, &frames, Caching::Never, 1);
        prop_assert_eq!(plain.1.forwarded + plain.1.dropped.total() + plain.1.held_fragments, (4 * frames.len() * generations.len()) as u64);
        prop_assert_eq!(&run(&generations, &frames, Caching::Always, batch), &plain);
        prop_assert_eq!(&run(&generations, &frames, Caching::WhereFaster, batch), &plain);
    }

    #[test]
    fn a_trace_foretells_and_changes_nothing(rules in rules(), frames in frames()) {
        let (mut traced, mut untouched) = (Rig::new(rules.clone()), Rig::new(rules));
        [&mut traced, &mut untouched].into_iter().for_each(|rig| rig.wait(0));
        for (in_port, frame) in &frames {
            let trace = traced.workers[0].trace(frame, *in_port, None);
            let sent = traced.send(*in_port, frame);
            prop_assert_eq!(&sent, &untouched.send(*in_port, frame));
            let uses = |wanted: fn(&Note) -> bool| trace.notes.iter().any(wanted);
            // A trace feeds no detector, learns no address, and cannot know which ports other connections have taken.
            let mut actions = traced.workers[0].pipeline().rules().iter().flat_map(|rule| &rule.actions);
 let learns = actions.any(|action| matches!(action, Action::Output(port::NORMAL) | Action::Normal(_) | Action::Security(_)));
            if trace.verdict != Verdict::Held && !learns && !uses(|note| matches!(note, Note::Tracked { committed: true, .. })) {
                let foretold = trace.notes.iter().filter_map(|note| match note {
                    Note::Sent { port, frame } | Note::Answered { port, frame } => Some((*port, frame.clone())),
                    _ => None,
                });
                prop_assert_eq!(foretold.collect::<Sent>(), sent);
            }
        }
        // Each cache has its own random keys.
        let counted = |rig: &Rig| Stats { cache_hits: 0, cache_misses: 0, ..rig.stats() };
        prop_assert_eq!(counted(&traced), counted(&untouched));
    }
}

#[test]
fn known_packets_search_no_table() {
    let in_table = |table, port: u16| {
        rule(
            table,
            1,
            all().with(Field::TpDst, port.into()),
            [if table == 0 { Action::Resubmit(1) } else { Action::Output(2) }],
        )
    };
    let rules: Vec<Rule> = (0..5000).flat_map(|port| [in_table(0, port), in_table(1, port)]).collect();
    let pipeline = Arc::new(Pipeline::build(rules, None).unwrap());
    let mut rig = Rig::new(Vec::new());
    rig.workers[0].install(pipeline);
    let mut misses_in_round = |source: u16| {
        let before = rig.stats().cache_misses;
        (0..5000).for_each(|port| assert_eq!(rig.ports(1, &Draft::udp(V4.at(source, 9), V4.at(2, port))), [2]));
        rig.stats().cache_misses - before
    };
    // No rule looks at the source, so packets from a new one are known too.
    let misses: Vec<u64> = (1..9).map(&mut misses_in_round).collect();
    assert!(misses[0] == 10_000 && misses[7] < 1500, "{misses:?}");
}

#[test]
fn one_entry_answers_for_a_chain_of_tables_that_set_registers() {
    let step = |table: u32| {
        let rule = |host| {
            format!(
                "table={table},ip,nw_dst=10.0.0.{host},actions=set_field:{host}->reg{table},goto_table:{}\n",
                table + 1
            )
        };
        (1..9).map(rule).collect::<String>()
    };
    let mut rig =
        Rig::of(&format!("{}table=15,reg0=2,xreg3=0x200000002,actions=2", (0..15).map(step).collect::<String>()));
    let mut ports = |from, to| rig.ports(1, &Draft::udp(V4.at(from, 1), V4.at(to, 1)));
    assert_eq!([ports(1, 2), ports(1, 3), ports(7, 2)], [vec![2], vec![], vec![2]]);
    assert_eq!((rig.stats().cache_misses, rig.stats().cache_hits), (32, 16));
}

#[test]
fn a_shortcut_does_not_outlive_its_rules_however_often_they_change() {
    let to_port = |port| vec![rule(0, 1, from_port(1), [commit(None), Action::Output(port)])];
    let mut rig = Rig::new(to_port(2));
    let (idle, busy) = (Draft::udp(V4.at(1, 1), V4.at(2, 53)), Draft::udp(V4.at(1, 2), V4.at(2, 53)));
    (0..9).for_each(|_| assert_eq!(rig.ports(1, &idle), [2]));
    assert!(rig.stats().cache_hits > 0);
    // Enough reloads to use up the numbers, so that the idle connection's comes round again.
    for port in 3..35_538 {
        rig.reload(to_port(port));
        assert_eq!(rig.ports(1, &busy), [port]);
    }
    for port in 3..20 {
        rig.reload([to_port(port), vec![rule(0, 9, all().with(Field::TpSrc, 1), [])]].concat());
        assert_eq!((rig.ports(1, &busy), rig.ports(1, &idle)), (vec![port], vec![]));
    }
}
