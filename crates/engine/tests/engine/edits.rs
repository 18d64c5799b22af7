//! Tables that are changed a rule at a time, against pipelines that are built whole.

use std::collections::HashMap;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::Index;
use weir_engine::security::*;
use weir_engine::*;
use weir_wire::Field;
use weir_wire::build::Draft;

use crate::alerts::openings;
use crate::rig::*;
use crate::{caching, shortcuts};

type Frames = Vec<(u32, Vec<u8>)>;
type Identity = (u8, u16, Match);

/// A switch and its tables.
pub struct Edited {
    pub rig: Rig,
    pub tables: Tables,
}

impl Edited {
    pub fn new(caching: Caching, rules: Vec<Rule>) -> Self {
        let rig = Rig::with(Settings { caching, ..Settings::default() }, rules);
        Self { tables: Tables::new(rig.workers[0].pipeline().clone(), rig.now), rig }
    }

    pub fn publish(&mut self) {
        self.tables.publish().map(|pipeline| self.rig.workers[0].install(pipeline));
    }

    pub fn tidy(&mut self) {
        while self.tables.is_untidy() {
            self.tables.tidy();
        }
    }

    fn put(&mut self, rule: Rule) -> u32 {
        let number = self.tables.put(rule, true, 0).unwrap();
        self.publish();
        number
    }

    fn remove(&mut self, number: u32) {
        self.tables.remove(number).unwrap();
        self.publish();
    }
}

#[derive(Clone, Debug)]
pub enum Edit {
    Put(Index, bool),
    Remove(Index),
    Publish,
    Tidy,
    /// These are made and taken back.
    Failed(Vec<Edit>),
}

pub fn edits(most: usize) -> impl Strategy<Value = Vec<Edit>> {
    let change = || prop_oneof![3 => any::<(Index, bool)>().prop_map(|(at, keeps)| Edit::Put(at, keeps)), 2 => any::<Index>().prop_map(Edit::Remove)];
    let one = prop_oneof![
        (4 * most as u32) => change(),
        (most as u32) => Just(Edit::Publish),
        2 => Just(Edit::Tidy),
        4 => prop::collection::vec(change(), 1..4).prop_map(Edit::Failed),
    ];
    prop::collection::vec(one, 1..most)
}

impl Edit {
    /// Does it to the tables, and to `plain`, which is their rules in the order in which they came.
    pub fn apply(&self, pool: &[Rule], edited: &mut Edited, plain: &mut Vec<Rule>) {
        match self {
            Edit::Publish => edited.publish(),
            Edit::Tidy => edited.tidy(),
            Edit::Failed(edits) => {
                let scratch = &mut plain.clone();
                let fail = |tables: &mut Tables| {
                    edits.iter().for_each(|it| it.change(pool, tables, scratch));
                    Err::<(), _>(())
                };
                edited.tables.atomically(fail).unwrap_err();
            }
            _ => self.change(pool, &mut edited.tables, plain),
        }
    }

    fn change(&self, pool: &[Rule], tables: &mut Tables, plain: &mut Vec<Rule>) {
        let (Edit::Put(at, _) | Edit::Remove(at)) = self else { unreachable!() };
        let rule = at.get(pool);
        let (number, place) = (
            tables.find(rule.table, rule.priority, &rule.matches),
            plain.iter().position(|old| old.identity() == rule.identity()),
        );
        assert_eq!(number.is_some(), place.is_some());
        let old = place.map(|at| plain.remove(at));
        if let &Edit::Put(_, keeps_counters) = self {
            let new = tables.put(rule.clone(), keeps_counters, 0).unwrap();
            assert_eq!(Some(new) == number, keeps_counters && number.is_some());
            let is_clause = |rule: &Rule| matches!(rule.actions[..], [Action::Conjunction { .. }, ..]);
            let stays = keeps_counters && old.is_some_and(|old| is_clause(&old) == is_clause(rule));
            plain.insert(place.filter(|_| stays).unwrap_or(plain.len()), rule.clone());
        } else if let Some(number) = number {
            assert_eq!(tables.remove(number).unwrap().identity(), rule.identity());
        }
        let in_table = plain.iter().filter(|one| one.table == rule.table).count();
        assert_eq!((tables.count(rule.table), tables.rules(Some(rule.table)).count()), (in_table, in_table));
    }
}

fn counters(rig: &Rig) -> HashMap<Identity, Traffic> {
    let (rules, counters) = (rig.workers[0].pipeline().rules(), rig.workers[0].rule_counters());
    rules.numbered().map(|(number, rule)| (identity(rule), counters[number as usize])).collect()
}

fn identity(rule: &Rule) -> Identity {
    (rule.table, rule.priority, rule.matches.clone())
}

/// Starts with the first of two sets of rules, and takes its edits from both. What rules that have left still make the
/// engine track is no part of the comparison: either it is tidied away, or a rule that no packet meets needs the same.
fn compare([first, second]: [Vec<Rule>; 2], rounds: &[Vec<Edit>], frames: &Frames, always_tidies: bool) {
    let pool = [&first[..], &second].concat();
    let has_labels = pool.iter().any(|rule| rule.label.is_some());
    let needy = rule(0, 9, from_port(99), [openings(&[]), Action::Reject]);
    let needy = (has_labels || !always_tidies).then(|| when(if has_labels { "server_dns=z" } else { "" }, needy));
    let mut edited = Edited::new(Caching::Always, first.into_iter().chain(needy).collect());
    let mut plain = edited.rig.workers[0].pipeline().rules().to_vec();
    let mut whole = Rig::with(Settings { caching: Caching::Never, ..Settings::default() }, plain.clone());
    [&mut edited.rig, &mut whole].into_iter().for_each(|rig| rig.workers[0].set_ports(Ports::Only((1..=5).collect())));
    // What a reload has carried over, and an edit has not.
    let mut dropped = HashMap::new();
    let play = |edited: &mut Rig, whole: &mut Rig, dropped: &HashMap<Identity, Traffic>| {
        for (in_port, frame) in frames.iter().chain(frames) {
            assert_eq!(edited.send(*in_port, frame), whole.send(*in_port, frame));
        }
        let counted =
            |rig: &Rig| (Stats { cache_hits: 0, cache_misses: 0, ..rig.stats() }, rig.workers[0].table_counters());
        assert_eq!(counted(edited), counted(whole));
        let mut expected = counters(whole);
        expected.iter_mut().for_each(|(rule, count)| *count = *count - dropped.get(rule).copied().unwrap_or_default());
        assert_eq!(counters(edited), expected);
    };
    for round in rounds {
        play(&mut edited.rig, &mut whole, &dropped);
        for edit in round {
            edit.apply(&pool, &mut edited, &mut plain);
            whole.reload(plain.clone());
            if let Edit::Put(at, false) | Edit::Remove(at) = edit {
                let rule = identity(at.get(&pool));
                dropped.insert(rule.clone(), counters(&whole).remove(&rule).unwrap_or_default());
            }
        }
        if always_tidies {
            edited.tidy();
        }
        edited.publish();
    }
    play(&mut edited.rig, &mut whole, &dropped);
    edited.rig.reload(edited.rig.workers[0].pipeline().rules().to_vec());
    play(&mut edited.rig, &mut whole, &dropped);
}

fn two<S: Strategy>(rules: fn() -> S) -> [S; 2] {
    [rules(), rules()]
}

/// Detectors in shared clusters, each with a threshold of its own.
fn watchers() -> impl Strategy<Value = Vec<Rule>> {
    let watch = (prop::sample::select(vec!["", "1", "1", "2", "1+2"]), 0..6u8).prop_map(|(id, over)| {
        let over = over.to_string();
        openings(&[("over", over.as_str()), ("policy", "discard"), ("id", id)][..if id.is_empty() { 2 } else { 3 }])
    });
    let one = (0..3u16, 1..4u128, prop::collection::vec(watch, 0..3)).prop_map(|(priority, port, mut actions)| {
        actions.push(Action::Output(4));
        rule(0, priority, all().with(Field::TpDst, port), actions)
    });
    prop::collection::vec(one, 1..8)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(150))]

    #[test]
    fn edits_equal_reloads(rules in two(caching::rules), rounds in prop::collection::vec(edits(8), 1..4), frames in caching::frames(), tidies: bool) {
        compare(rules, &rounds, &frames, tidies);
    }

    #[test]
    fn edits_equal_reloads_on_shortcuts(rules in two(shortcuts::rules), rounds in prop::collection::vec(edits(4), 1..5), frames in shortcuts::frames(), tidies: bool) {
        compare(rules, &rounds, &frames, tidies);
    }

    #[test]
    fn edits_equal_reloads_on_facts(rules in two(shortcuts::rules_on_facts), rounds in prop::collection::vec(edits(4), 1..4), frames in shortcuts::telling_frames()) {
        compare(rules, &rounds, &frames, false);
    }

    #[test]
    fn edits_equal_reloads_on_clusters(rules in two(watchers), rounds in prop::collection::vec(edits(6), 1..4), frames in caching::frames()) {
        compare(rules, &rounds, &frames, false);
    }
}

fn to_service(port: u16) -> Rule {
    rule(1, 5, all().with(Field::TpDst, port.into()), [Action::Output(2)])
}

fn to(port: u16) -> Draft {
    Draft::udp(V4.at(1, 1), V4.at(2, port))
}

#[test]
fn an_edit_leaves_the_cache_entries_of_other_packets() {
    let rules = (0..20).map(to_service).chain([rule(0, 0, all(), [Action::Resubmit(1)])]);
    let mut edited = Edited::new(Caching::WhereFaster, rules.collect());
    assert_eq!((edited.rig.ports(1, &to(1)), edited.rig.ports(1, &to(5000))), (vec![2], vec![]));
    let misses = edited.rig.stats().cache_misses;
    for port in 4000..6000 {
        edited.put(to_service(port));
        assert_eq!(edited.rig.ports(1, &to(1)), [2]);
    }
    assert_eq!((edited.rig.ports(1, &to(5000)), edited.rig.stats().cache_misses), (vec![2], misses));
    // Once the doubts are settled, the new rule is cached like any other.
    (0..70_000).for_each(|_| {
        edited.rig.workers[0]
            .process(&mut [weir_wire::Frame::new(&mut [], 0, Default::default())], &mut Outbox::default())
    });
    let hits_of_one = |rig: &mut Rig| {
        let before = rig.stats().cache_hits;
        assert_eq!(rig.ports(1, &to(5000)), [2]);
        rig.stats().cache_hits - before
    };
    assert_eq!([hits_of_one(&mut edited.rig), hits_of_one(&mut edited.rig)], [0, 2]);
}

#[test]
fn a_route_is_spared_by_all_edits_that_cannot_reach_it() {
    let text = "ip,actions=ct(commit),goto_table:1\ntable=1,priority=5,udp,tp_dst=1,actions=group:1";
    let mut edited = Edited::new(Caching::Always, flows(text));
    let group =
        |id, port| entries(&format!("group add group_id={id},type=indirect,bucket=output:{port}")).groups.remove(0);
    let regroup = |edited: &mut Edited, id, port| {
        edited.tables.groups_mut().put(group(id, port)).unwrap();
        edited.publish();
    };
    regroup(&mut edited, 1, 2);
    (0..5).for_each(|_| assert_eq!(edited.rig.ports(1, &to(1)), [2]));
    edited.rig.ports(2, &Draft::udp(V4.at(2, 1), V4.at(1, 1)));
    let mut spares = |change: &dyn Fn(&mut Edited), port| {
        let mut route = edited.rig.workers[0].route(0, Side::First, &envelope(1, &to(1))).unwrap();
        change(&mut edited);
        (0..2).for_each(|_| assert_eq!(edited.rig.ports(1, &to(1)), [port]));
        edited.rig.workers[0].is_spared(&mut route)
    };
    let put = |text: &'static str| move |edited: &mut Edited| _ = edited.put(flows(text).remove(0));
    assert!(spares(&put("table=2,priority=9,actions=drop"), 2), "another table");
    assert!(spares(&put("table=1,priority=5,udp,actions=drop"), 2), "a weaker rule");
    assert!(spares(&put("table=1,priority=9,udp,tp_dst=2,actions=drop"), 2), "other packets");
    assert!(spares(&|edited| (2..200).for_each(|port| _ = edited.put(to_service(port))), 2), "many weaker rules");
    assert!(spares(&|edited| regroup(edited, 2, 3), 2), "another group");
    assert!(spares(&|edited| (edited.tidy(), edited.publish()).1, 2), "tidying");
    assert!(!spares(&|edited| regroup(edited, 1, 3), 3));
    assert!(!spares(&put("table=1,priority=5,udp,tp_dst=1,actions=4"), 4));
    assert!(!spares(&put("table=1,priority=9,udp,actions=5"), 5));
    let buried = |edited: &mut Edited| {
        put("table=1,priority=10,udp,actions=6")(edited);
        (200..300).for_each(|port| _ = edited.put(to_service(port)));
    };
    assert!(!spares(&buried, 6));
}

#[test]
fn the_last_counters_of_a_rule_can_be_read_until_its_number_is_used_again() {
    let mut edited = Edited::new(Caching::Always, vec![rule(0, 0, all(), [Action::Resubmit(1)])]);
    let first = edited.put(to_service(1));
    edited.rig.ports(1, &to(1));
    edited.tables.remove(first);
    assert_ne!(edited.put(to_service(2)), first);
    assert_eq!(edited.rig.workers[0].rule_counters()[first as usize].packets, 1);
    assert_eq!(edited.put(to_service(3)), first);
    assert_eq!(edited.rig.workers[0].rule_counters()[first as usize].packets, 0);
    assert!(edited.tables.publish().is_none());
}

#[test]
fn a_packet_whose_facts_are_in_doubt_passes_once_the_last_rule_on_facts_is_gone() {
    let deny = |host: usize| when(&format!("host=h{host}.test"), rule(0, 5, all(), []));
    let mut edited =
        Edited::new(Caching::Always, (0..3).map(deny).chain([rule(0, 0, all(), [Action::Output(2)])]).collect());
    let numbers: Vec<u32> = (0..3).chain((3..100).map(|host| edited.put(deny(host)))).collect();
    for (number, port) in numbers.into_iter().zip(1..) {
        let mut damaged = to(port).payload(b"data").finish();
        *damaged.last_mut().unwrap() ^= 1;
        assert_eq!(edited.rig.pass_frame(1, &damaged), Err("bad_checksum"), "{number}");
        edited.remove(number);
        assert_eq!(edited.rig.pass_frame(1, &damaged).is_ok(), port == 100);
    }
}

#[test]
fn every_table_can_be_reached_and_filled() {
    let mut edited = Edited::new(Caching::Always, vec![rule(0, 0, all(), [Action::Resubmit(255)])]);
    assert_eq!(edited.rig.fate(1, &to(1)), "no_rule");
    edited.put(rule(255, 0, all(), [Action::Output(2)]));
    assert_eq!(edited.rig.ports(1, &to(1)), [2]);
}

#[test]
fn health_reaches_the_pool_that_packets_use() {
    let balancing = |port: u32| {
        let pool = "balance(backend=10.0.0.7:1,backend=10.0.0.8:1)";
        flows(&format!("in_port={port},udp,actions=ct(commit,{pool}),4")).remove(0)
    };
    let rewrite: fn(&mut Edited, Rule) = |edited, same| _ = edited.put(same);
    let remove_its_twin: fn(&mut Edited, Rule) = |edited, _| edited.remove(0);
    for change in [rewrite, remove_its_twin] {
        let mut edited = Edited::new(Caching::Always, vec![balancing(2), balancing(1)]);
        change(&mut edited, balancing(1));
        let pipeline = edited.rig.workers[0].pipeline();
        pipeline.pools().iter().for_each(|(_, pool)| pool.backends[0].set_healthy(false));
        for port in 1..40 {
            let frame = edited.rig.pass(1, &Draft::udp(V4.at(1, port), V4.at(2, 1))).unwrap();
            assert_eq!(read(&frame, |packet| packet.key.get(Field::Ipv4Dst)), 0x0a00_0008);
        }
    }
}

#[test]
fn a_route_is_not_spared_when_a_cluster_that_it_feeds_gets_its_first_member() {
    let watching = |port, ids| rule(0, 1, from_port(port), [glance(ids), Action::Output(3 - port)]);
    let mut edited = Edited::new(Caching::Always, vec![watching(1, "10+20"), rule(0, 0, all(), [Action::Output(1)])]);
    edited.rig.ports(1, &to(1));
    edited.rig.ports(2, &Draft::udp(V4.at(2, 1), V4.at(1, 1)));
    let route = |edited: &mut Edited| edited.rig.workers[0].route(0, Side::First, &envelope(1, &to(1)));
    let mut before = route(&mut edited).unwrap();
    edited.put(watching(2, "10"));
    assert!(!edited.rig.workers[0].is_spared(&mut before));
    assert!(route(&mut edited).is_none());
}

/// It wants to see one packet of each connection.
struct Glance;

impl Detector for Glance {
    const NAME: &'static str = "sec_glance";
    const PARAMETERS: &'static [&'static str] = &[];
    type Settings = ();
    type Cluster = ();

    fn settings(_: &Parameters, _: &mut Files) -> Result<(), ParameterError> {
        Ok(())
    }

    fn effects(_: &(), _: By) -> Effects {
        Effects { tracks: true, ..Effects::default() }
    }

    fn cluster(_: &[Member<()>], _: Option<&()>) -> Result<(), String> {
        Ok(())
    }

    fn start(_: Arc<()>, _: Seat, _: Option<Self>) -> Self {
        Self
    }

    fn feed(&mut self, subject: &mut Subject) {
        subject.finish();
    }

    fn judge(&mut self, _: usize, _: &mut Subject) {}
}

fn glance(ids: &str) -> Action {
    let files = &mut Files::new(|_| Err(String::new()));
    Action::Security(Registration::of::<Glance>().action(&Parameters(&[("id", ids)]), files).unwrap())
}
