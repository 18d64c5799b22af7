mod model;

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::sample::Index;
use weir_wire::build::BROADCAST;

use self::model::{Model, host_of};
use crate::{Dpid, Jack};

/// Any graph: it may have parallel links, bridges, switches that split it, and pieces.
fn graphs(most: u64) -> impl Strategy<Value = (u64, Vec<(Dpid, Dpid)>)> {
    (2..=most).prop_flat_map(|count| {
        let link = (0..count, 1..count).prop_map(move |(one, step)| (one + 1, (one + step) % count + 1));
        (Just(count), prop::collection::vec(link, count as usize - 1..2 * count as usize))
    })
}

fn ring(count: u64) -> Vec<(Dpid, Dpid)> {
    (1..=count).map(|switch| (switch, switch % count + 1)).collect()
}

fn leaf_spine(spines: u64, leaves: u64) -> Vec<(Dpid, Dpid)> {
    (1..=spines).flat_map(|spine| (1..=leaves).map(move |leaf| (spine, spines + leaf))).collect()
}

/// By trying every link until nothing changes.
fn distances(model: &Model, from: Dpid, down: &BTreeSet<Jack>) -> BTreeMap<Dpid, u32> {
    let mut found = BTreeMap::from([(from, 0)]);
    for distance in 0..model.tables.len() as u32 {
        for (own, far) in model.cables.iter().filter(|(own, _)| !down.contains(own)) {
            if found.get(&own.switch) == Some(&distance) {
                found.entry(far.switch).or_insert(distance + 1);
            }
        }
    }
    found
}

fn cut(model: &Model, has_failed: impl Fn(&Jack) -> bool) -> BTreeSet<Jack> {
    model.cables.iter().filter(|(own, far)| has_failed(own) || has_failed(far)).map(|(own, _)| *own).collect()
}

fn receivers(arrivals: Vec<(Dpid, u32)>) -> Vec<Dpid> {
    arrivals.into_iter().map(|(switch, _)| switch).collect()
}

fn assert_unicast_arrives(model: &Model, down: &BTreeSet<Jack>) {
    for &from in model.tables.keys() {
        let reached = distances(model, from, down);
        for &to in model.tables.keys().filter(|&&to| to != from) {
            let arrivals = model.send(from, host_of(to), down);
            if down.is_empty() {
                assert_eq!(arrivals.first().map(|(_, hops)| hops), reached.get(&to), "a shortest path");
            }
            let expected = Vec::from_iter(reached.contains_key(&to).then_some(to));
            assert_eq!(receivers(arrivals), expected, "from {from}, with {down:?} down");
        }
    }
}

fn assert_multicast_arrives(model: &Model, down: &BTreeSet<Jack>) {
    for &from in model.tables.keys() {
        let others: Vec<_> = distances(model, from, down).into_keys().filter(|&to| to != from).collect();
        assert_eq!(
            receivers(model.send(from, [0x33, 0x33, 0xff, 0, 0, 1], down)),
            others,
            "from {from}, {down:?} down"
        );
    }
}

fn assert_nothing_comes_twice(model: &Model, down: &BTreeSet<Jack>) {
    for &from in model.tables.keys() {
        let got = receivers(model.send(from, BROADCAST, down));
        assert!(got.is_sorted_by(|one, other| one < other) && !got.contains(&from), "{got:?} from {from}");
    }
}

fn assert_survives_each_failure(model: &Model) {
    let links = model.cables.iter().filter(|(own, far)| own < far).map(|(own, far)| BTreeSet::from([*own, *far]));
    for down in links.chain([BTreeSet::new()]) {
        assert_unicast_arrives(model, &down);
        assert_multicast_arrives(model, &down);
    }
    for &switch in model.tables.keys() {
        assert_unicast_arrives(model, &cut(model, |jack| jack.switch == switch));
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn any_one_failure_is_survived_without_a_controller((count, links) in graphs(9)) {
        assert_survives_each_failure(&Model::new(count, &links));
    }

    #[test]
    fn nothing_loops_whatever_fails((count, links) in graphs(10), failures: [[u32; 2]; 4]) {
        let model = Model::new(count, &links);
        for [one, other] in failures {
            let down = cut(&model, |jack| jack.port < 32 && (one & other) >> jack.port & 1 == 1);
            assert_nothing_comes_twice(&model, &down);
            for (from, to) in (1..=count).flat_map(|from| (1..=count).map(move |to| (from, to))) {
                assert!(model.send(from, host_of(to), &down).len() <= 1);
            }
        }
    }

    /// Links that the controller gives up still work here, as they do when they come back at once.
    #[test]
    fn multicast_never_loops_while_switches_change_over(
        (count, links) in graphs(6),
        steps in prop::collection::vec((0..7u8, any::<Index>()), 40),
    ) {
        let mut model = Model::new(count, &links);
        let cables = Vec::from_iter(model.cables.clone());
        for (step, pick) in steps {
            let (switch, &(one, other)) = (pick.index(count as usize) as u64 + 1, pick.get(&cables));
            match step {
                0 => model.fabric.links.retain(|end, _| *end != one && *end != other),
                1 => model.fabric.links.extend([(one, other), (other, one)]),
                2 | 3 => model.read(switch),
                4 => model.elect_another_master(),
                _ => model.install(switch),
            }
            model.plan();
            assert_nothing_comes_twice(&model, &BTreeSet::new());
        }
        (1..=count).for_each(|switch| model.install(switch));
        (1..=count).for_each(|switch| model.read(switch));
        (1..=count).for_each(|switch| model.install(switch));
        assert_multicast_arrives(&model, &cut(&model, |jack| !model.fabric.links.contains_key(jack)));
    }

    #[test]
    fn a_path_is_short_and_the_same_both_ways((count, links) in graphs(9), hash: u64) {
        let model = Model::new(count, &links);
        for from in 1..=count {
            let reached = distances(&model, from, &BTreeSet::new());
            for to in 1..=count {
                let path = model.fabric.path(from, to, hash);
                assert_eq!(path.as_ref().map(|path| path.len() as u32), reached.get(&to).copied());
                let Some(path) = path else { continue };
                let end = path.iter().try_fold(from, |at, hop| (hop.out.switch == at).then_some(hop.into.switch));
                assert_eq!(end, Some(to));
                assert!(path.iter().all(|hop| model.cables[&hop.out] == hop.into));
                assert_eq!(model.fabric.path(to, from, hash), Some(path.iter().rev().map(|hop| hop.reversed()).collect()));
            }
        }
    }
}

#[test]
fn rings_and_leaf_spines_survive_each_failure() {
    assert_survives_each_failure(&Model::new(5, &ring(5)));
    assert_survives_each_failure(&Model::new(8, &ring(8)));
    assert_survives_each_failure(&Model::new(6, &leaf_spine(2, 4)));
}

#[test]
fn destinations_and_connections_spread_over_the_spines() {
    let model = Model::new(36, &leaf_spine(4, 32));
    let spine = |port| model.cables[&Jack { switch: 5, port }].switch;
    let groups = model.tables[&5].groups.range(..super::groups::IDS);
    assert_eq!(BTreeSet::from_iter(groups.map(|(_, buckets)| spine(buckets[0].watch_port))), [1, 2, 3, 4].into());
    let paths = (0..32).filter_map(|hash| model.fabric.path(5, 6, hash));
    assert_eq!(BTreeSet::from_iter(paths.map(|path| path[0].into.switch)), [1, 2, 3, 4].into());
}

#[test]
fn a_new_master_keeps_a_tree_that_it_would_not_have_made() {
    let mut model = Model::new(4, &ring(4));
    let first: Vec<_> = model.forwarding.tree().collect();
    model.fabric.links.retain(|end, _| !first[0].contains(end));
    model.plan();
    model.install(first[0][0].switch);
    model.read(first[0][0].switch);
    model.fabric.links = model.cables.clone();
    model.plan();
    assert!(model.forwarding.tree().count() == 3 && model.forwarding.tree().all(|ends| ends != first[0]));

    (1..=4).for_each(|switch| model.install(switch));
    model.elect_another_master();
    assert!((1..=4).all(|switch| model.program(switch) == model.tables[&switch]));
}
