//! Runs every part briefly: on a spread of its seeds, on the same mutations of them each time, and on its findings.

use std::collections::BTreeSet;
use std::panic::catch_unwind;

use super::{Part, Target, all, catalog, seeds};

const SEEDS: usize = 4;
const MUTATIONS: usize = 6;

/// Changes, inserts or removes a few bytes.
fn mutated(seed: &[u8], state: &mut u64) -> Vec<u8> {
    let mut random = |below: usize| {
        *state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (*state >> 33) as usize % below
    };
    let mut bytes = seed.to_vec();
    for _ in 0..=random(3) {
        let at = random(bytes.len() + 1);
        let new = [0, 1, 255, b'9', random(256) as u8][random(5)];
        drop(bytes.splice(at..bytes.len().min(at + random(4).min(1)), (random(4) > 0).then_some(new)));
    }
    bytes
}

#[test]
fn every_part_is_in_one_target() {
    let mut used = Vec::from_iter(all().into_iter().flat_map(|target| target.parts).map(|part| part.name));
    used.sort_unstable();
    let known = BTreeSet::from_iter(catalog::PARTS.concat().into_iter().map(|(name, _)| name));
    assert_eq!(used, Vec::from_iter(known));
}

#[test]
fn every_part_survives_its_seeds_and_their_mutations() {
    let mut state = std::env::var("PROPTEST_RNG_SEED").ok().and_then(|seed| seed.parse().ok()).unwrap_or(1);
    for part in all().into_iter().flat_map(|target| target.parts) {
        let seeds = part.seeds();
        assert!(!seeds.is_empty(), "{} has no seeds", part.name);
        let spread = Vec::from_iter(seeds.iter().step_by(seeds.len().div_ceil(SEEDS)).cloned());
        let changed = Vec::from_iter(spread.iter().cycle().take(MUTATIONS).map(|seed| mutated(seed, &mut state)));
        for input in [spread, changed].concat() {
            assert!(catch_unwind(|| (part.run)(&input)).is_ok(), "{}: {}", part.name, input.escape_ascii());
        }
    }
}

#[test]
fn what_the_fuzzer_has_found_stays_fixed() {
    let findings = seeds::lines(include_str!("../../findings.txt"));
    for line in &findings {
        let (name, input) = line.split_at(line.iter().position(|&byte| byte == b' ').unwrap());
        let (_, run) = catalog::PARTS.concat().into_iter().find(|(known, _)| known.as_bytes() == name).unwrap();
        assert!(catch_unwind(|| run(&input[1..])).is_ok(), "{}", line.escape_ascii());
    }
}

#[test]
fn the_manual_has_the_keywords_of_each_target() {
    let pages = BTreeSet::from_iter(all().into_iter().flat_map(|target| target.pages));
    assert!(pages.into_iter().all(|page| !seeds::keywords(page).is_empty()));
    let target = all().into_iter().find(|target| target.name == "small_files").unwrap();
    assert!(["median", "tolerate", "65536"].iter().all(|word| target.dictionary().contains(word.as_bytes())));
}

#[test]
fn the_first_byte_chooses_the_part() {
    let first = Part { name: "first", run: |bytes| assert_eq!(bytes, b"a"), made_seeds: || vec![b"a".into()] };
    let second = Part { name: "second", run: |bytes| assert_eq!(bytes, b"b"), made_seeds: || vec![b"b".into()] };
    let target = Target { name: "both", parts: vec![first, second], pages: &[] };
    assert_eq!(target.seeds(), [b"\0a", b"\x01b"]);
    target.seeds().iter().for_each(|seed| target.run(seed));
    assert!(catch_unwind(|| target.run(b"\0b")).is_err());
}
