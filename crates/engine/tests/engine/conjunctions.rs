//! Conjunctive matches, and tables with many different masks, against a plain reading of their rules.

use std::cmp::Reverse;

use proptest::prelude::*;
use weir_engine::*;
use weir_wire::build::Draft;
use weir_wire::{Field, FlowKey, Frame, Headers};

use crate::edits::{Edited, edits};
use crate::rig::*;

const FIELDS: [Field; 3] = [Field::Ipv4Src, Field::Ipv4Dst, Field::TpDst];

/// The port of the rule that wins. `rules` are in the order in which they came.
fn plain_reading(rules: &[Rule], key: &FlowKey) -> Option<u32> {
    let mut rules: Vec<&Rule> = rules.iter().collect();
    rules.sort_by_key(|rule| Reverse(rule.priority));
    let ordinary = |id: u32| {
        let mut key = key.clone();
        key.set(Field::ConjId, id.into());
        let mut matching = rules.iter().filter(|rule| rule.matches.accepts(key.words()));
        matching.find_map(|rule| {
            if let [Action::Output(port)] = rule.actions[..] { Some((rule.priority, port)) } else { None }
        })
    };
    let is_satisfied = |&(priority, id): &(u16, u32)| {
        let has = |action| {
            rules
                .iter()
                .any(|it| it.priority == priority && it.matches.accepts(key.words()) && it.actions.contains(&action))
        };
        (1..=clauses(id)).all(|clause| has(Action::Conjunction { id, clause, clauses: clauses(id) }))
    };
    let stronger = (ordinary(0).map_or(0, |(priority, _)| priority + 1)..4).rev();
    let conjunctions = stronger.flat_map(|priority| (1..4).map(move |id| (priority, id)));
    conjunctions.filter(is_satisfied).find_map(|(_, id)| ordinary(id)).or(ordinary(0)).map(|(_, port)| port)
}

fn key_of(mut frame: Vec<u8>) -> FlowKey {
    Headers::of(&Frame::new(&mut frame, 0, Default::default())).key
}

fn clauses(id: u32) -> u8 {
    2 + u8::from(id == 3)
}

/// Each ordinary rule has a port of its own. Masks are of the lowest `bits` of each field.
fn rules(count: usize, bits: u32, clause_share: f64) -> impl Strategy<Value = Vec<Rule>> {
    let condition = (0..3usize, 0..1u128 << bits, 0..1u128 << bits);
    let parts = prop::option::weighted(clause_share, prop::collection::vec((1..4u32, 0..6u8), 1..4));
    let parts = (
        0..4u16,
        prop::collection::vec(condition, 1..=bits as usize),
        parts,
        prop::option::weighted(clause_share, 1..4u128),
    );
    type Drawn<Value, Id> = (u16, Vec<(usize, Value, Value)>, Option<Vec<(Id, u8)>>, Option<u128>);
    let one = |((priority, conditions, parts, id), port): (Drawn<_, _>, _)| {
        let mut matches = all();
        conditions.into_iter().for_each(|(field, value, mask)| matches.set(FIELDS[field], value, mask));
        let part = |(id, clause): (u32, u8)| Action::Conjunction {
            id,
            clause: 1 + clause % clauses(id),
            clauses: clauses(id),
        };
        match (parts, id) {
            (Some(parts), _) => rule(1, priority, matches, Vec::from_iter(parts.into_iter().map(part))),
            (None, Some(id)) => rule(1, priority, matches.with(Field::ConjId, id), [Action::Output(port)]),
            (None, None) => rule(1, priority, matches, [Action::Output(port)]),
        }
    };
    prop::collection::vec(parts, count).prop_map(move |rules| rules.into_iter().zip(10..).map(one).collect())
}

/// With `tracks`, packets get shortcuts. Without, flawed ones get as far as the rules.
fn compare(pool: &[Rule], rounds: &[Vec<crate::edits::Edit>], packets: &[[u16; 3]], tracks: bool) {
    let entry =
        rule(0, 0, all(), Vec::from_iter(tracks.then(|| commit(None)).into_iter().chain([Action::Resubmit(1)])));
    let mut edited = Edited::new(Caching::Always, [&pool[..pool.len() / 2], &[entry]].concat());
    let mut plain = edited.rig.workers[0].pipeline().rules().to_vec().split_off(1);
    for round in rounds {
        for &[src, dst, port] in packets.iter().chain(packets).chain(packets) {
            let frame = Draft::udp(V4.at(src, 999), V4.at(dst + 256, port)).finish();
            let expected = Vec::from_iter(plain_reading(&plain, &key_of(frame.clone())));
            assert_eq!(Vec::from_iter(edited.rig.send(1, &frame).into_iter().map(|(port, _)| port)), expected);
            // Without its ports, a packet goes where it would have gone with them, or nowhere.
            let cut = edited.rig.send(1, &frame[..frame.len() - 8]);
            assert!(cut.iter().all(|(port, _)| expected == [*port]), "{cut:?}, and not {expected:?}");
        }
        round.iter().for_each(|edit| edit.apply(pool, &mut edited, &mut plain));
        edited.publish();
    }
}

fn packets(bits: u32) -> impl Strategy<Value = Vec<[u16; 3]>> {
    prop::collection::vec([0..1u16 << bits, 0..1 << bits, 0..1 << bits], 12)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(100))]

    #[test]
    fn conjunctions_are_as_they_read(pool in rules(40, 2, 0.7), rounds in prop::collection::vec(edits(6), 5), packets in packets(2), tracks: bool) {
        compare(&pool, &rounds, &packets, tracks);
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(12))]

    #[test]
    fn tables_of_several_levels_are_as_they_read(pool in rules(500, 6, 0.1), rounds in prop::collection::vec(edits(200), 6), packets in packets(6), tracks: bool) {
        compare(&pool, &rounds, &packets, tracks);
    }
}

#[test]
fn a_trace_names_a_rule_for_each_clause() {
    let mut rig = Rig::of(
        "priority=9,ip,nw_src=10.0.0.1,actions=conjunction(7,1/2)
         priority=9,udp,tp_dst=53,actions=conjunction(7,2/2)
         priority=9,conj_id=7,actions=2
         priority=1,actions=3",
    );
    let (query, other) = (Draft::udp(V4.at(1, 1), V4.at(2, 53)), Draft::udp(V4.at(1, 1), V4.at(2, 54)));
    assert_eq!((rig.ports(1, &query), rig.ports(1, &other)), (vec![2], vec![3]));
    let notes = rig.workers[0].trace(&query.finish(), 1, None).notes;
    assert_eq!(
        notes[..2],
        [Note::Lookup { table: 0, rule: Some(2) }, Note::Conjunction { id: 7, clauses: vec![0, 1] }]
    );
    assert_eq!(Vec::from_iter(rig.workers[0].rule_counters().iter().map(|count| count.packets)), [0, 0, 1, 1]);
}

#[test]
fn a_clause_that_cannot_be_is_refused_and_changes_nothing() {
    let clause = |clause, clauses| Action::Conjunction { id: 1, clause, clauses };
    let mut edited = Edited::new(Caching::Always, vec![rule(0, 1, all(), [Action::Output(2)])]);
    for actions in [
        vec![clause(0, 2)],
        vec![clause(3, 2)],
        vec![clause(1, 1)],
        vec![clause(1, 65)],
        vec![clause(1, 2), Action::Output(1)],
    ] {
        assert!(edited.tables.put(rule(0, 1, all(), actions), true, 0).unwrap_err().message.contains("conjunction"));
    }
    assert!(edited.tables.publish().is_none());
}
