mod tables;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use super::Classifier;
use super::build::MAX_COPIES;
use super::graph::{Check, Link, NO_RULE};
use crate::Match;
use tables::{Dice, Key, SHAPES, Shape};

fn build(rules: &[Match]) -> Classifier {
    Classifier::build(&rules.iter().collect::<Vec<_>>())
}

fn assert_equals_scan(rules: &[Match], classifier: &Classifier, keys: &[Key]) {
    let scan = |key: &Key| rules.iter().position(|rule| rule.accepts(key)).map(|at| at as u32);
    let expected: Vec<_> = keys.iter().map(scan).collect();
    assert_eq!(keys.iter().map(|key| classifier.lookup(key)).collect::<Vec<_>>(), expected);
    let mut found = vec![Some(NO_RULE); keys.len()];
    classifier.lookup_many(keys, &mut found);
    assert_eq!(found, expected);
}

/// A table with its classifier, which has been held equal to a scan on its keys.
struct Sample {
    classifier: Classifier,
    keys: Vec<Key>,
}

impl Sample {
    fn verified(seed: u64, shapes: &[Shape], rule_count: usize, key_count: usize) -> Self {
        let mut dice = Dice::new(seed);
        let rules = dice.table(shapes, rule_count);
        let keys: Vec<Key> = (0..key_count).map(|_| dice.key(&rules)).collect();
        let classifier = build(&rules);
        assert_equals_scan(&rules, &classifier, &keys);
        Self { classifier, keys }
    }

    /// The nodes that a key meets on average, if no tree is skipped for being too weak.
    fn mean_steps(&self) -> usize {
        let graph = &self.classifier.graph;
        let steps = |key: &Key| {
            let next = |link: &Link| {
                if link.is_cut() {
                    let cut = &graph.cuts[link.index()];
                    return Some(graph.branch(cut, key[usize::from(cut.window.word)]));
                }
                let check = graph.checks.get(link.index())?;
                Some(if check.accepts(key) { check.on_hit } else { check.on_miss })
            };
            std::iter::successors(Some(self.classifier.root), next).count() - 1
        };
        self.keys.iter().map(steps).sum::<usize>() / self.keys.len()
    }
}

proptest! {
    #[test]
    fn small_tables_equal_a_scan(seed: u64, shape in select(&SHAPES), rules in 0..40usize, keys in 0..200usize) {
        Sample::verified(seed, &[shape], rules, keys);
    }

    #[test]
    fn mixed_tables_equal_a_scan(seed: u64, shapes in subsequence(&SHAPES, 1..4), rules in 0..600usize) {
        Sample::verified(seed, &shapes, rules, 300);
    }

    /// Every key there is, for rules on eight bits that straddle two words.
    #[test]
    fn tiny_keys_equal_a_scan_exhaustively(bits in prop::collection::vec(any::<(u8, u8, u8)>(), 0..60)) {
        let spread = |bits: u8| [u64::from(bits >> 4), u64::from(bits) << 60];
        let rule = |&(value, mask, more_mask): &(u8, u8, u8)| {
            let mut rule = Match::default();
            for word in 0..2 {
                rule.set_bits(word as u8, spread(value)[word], spread(mask | more_mask)[word]);
            }
            rule
        };
        let key = |bits| std::array::from_fn(|word| spread(bits).get(word).copied().unwrap_or(0));
        let rules: Vec<Match> = bits.iter().map(rule).collect();
        assert_equals_scan(&rules, &build(&rules), &(0..=u8::MAX).map(key).collect::<Vec<Key>>());
    }
}

#[test]
fn large_ordinary_tables_take_few_steps() {
    let limits = [(Shape::Exact, 3), (Shape::AccessList, 16), (Shape::LongAccessList, 16), (Shape::DualStack, 20)];
    for (shape, limit) in limits {
        let steps = Sample::verified(1, &[shape], 100_000, 200).mean_steps();
        assert!(steps <= limit, "{shape:?}: {steps} steps");
    }
}

#[test]
fn no_shape_of_table_outgrows_its_bounds() {
    const RULES: usize = 8000;
    for shapes in SHAPES.chunks(1).chain([&SHAPES[..]]) {
        let graph = Sample::verified(2, shapes, RULES, 200).classifier.graph;
        let copies = graph.checks.iter().filter(|check| check.completes_rule).count();
        assert!((RULES..=RULES * MAX_COPIES as usize).contains(&copies), "{shapes:?}: {copies} copies");
        let bytes = size_of_val(&graph.cuts[..]) + size_of_val(&graph.slots[..]);
        assert!(bytes <= RULES * 256, "{shapes:?}: {bytes} bytes of cuts");
    }
}

#[test]
fn random_masks_still_beat_a_scan_by_far() {
    let steps = Sample::verified(3, &[Shape::Scattered], 10_000, 200).mean_steps();
    assert!(steps <= 500, "{steps} steps");
}

#[test]
fn a_check_fills_one_cache_line() {
    assert_eq!(size_of::<Check>(), 64);
}

#[test]
fn threads_can_share_a_classifier() {
    let classifier = std::sync::Arc::new(build(&[Match::default()]));
    assert_eq!(std::thread::spawn(move || classifier.lookup(&[7])).join().unwrap(), Some(0));
}
