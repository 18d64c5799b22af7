//! Grouping by numbers alone, at the size of SAMPO's evaluation. `SAMPO_SEEDS=100` tries more seeds.

mod traffic;

use std::collections::HashMap;

use traffic::{LENGTH, Model, SESSIONS, SUBFLOWS, Sample, Traffic};
use weir_mptcp::{Grouper, Settings};
use weir_wire::Segment;
use weir_wire::numbers::tcp::ACK;

/// The pairs of subflows that were put together rightly, and all that were put together.
fn score(traffic: &Traffic) -> (usize, usize) {
    let mut grouper = Grouper::new(Settings::default());
    for &Sample { seconds, tuple, seq, data_len, ref options } in &traffic.samples {
        grouper.add((seconds * 1e9) as u64, tuple, &Segment { seq, ack: 0, flags: ACK, window: 0, data_len, options });
    }
    let grouping = grouper.finish();
    assert!(grouping.is_complete && (95.0..105.0).contains(&grouping.sampling), "{}", grouping.sampling);
    let mut truth = HashMap::new();
    for (session, (_, tuples)) in traffic.sessions.iter().enumerate() {
        truth.extend(tuples.iter().flat_map(|&tuple| [(tuple, session), (tuple.reversed(), session)]));
    }
    let (mut right, mut claimed) = (0, 0);
    for session in grouping.sessions {
        let owners: Vec<usize> = session.subflows.iter().map(|member| truth[&member.tuple]).collect();
        for (at, owner) in owners.iter().enumerate() {
            right += owners[..at].iter().filter(|&other| other == owner).count();
            claimed += at;
        }
    }
    (right, claimed)
}

fn evaluate(model: Model) {
    let seeds = std::env::var("SAMPO_SEEDS").map_or(3, |seeds| seeds.parse().unwrap());
    let pairs = SESSIONS * SUBFLOWS * (SUBFLOWS - 1) / 2;
    let (mut right, mut claimed, mut wrapping, mut overlapping, mut worst) = (0, 0, 0, 0, [1f64; 2]);
    for seed in 0..seeds {
        let traffic = traffic::generate(model, seed);
        let firsts = || traffic.sessions.iter().map(|&(first, _)| first);
        wrapping += firsts().filter(|first| first.checked_add(LENGTH as u32).is_none()).count();
        let starts_within =
            |one: u32| firsts().filter(move |other| (1..LENGTH as u32).contains(&other.wrapping_sub(one)));
        overlapping += firsts().flat_map(starts_within).count();
        let (hits, claims) = score(&traffic);
        worst = [worst[0].min(hits as f64 / claims as f64), worst[1].min(hits as f64 / pairs as f64)];
        (right, claimed) = (right + hits, claimed + claims);
    }
    let (precision, recall) = (right as f64 / claimed as f64, right as f64 / (pairs as u64 * seeds) as f64);
    println!("{model:?}, {seeds} seeds: precision {precision:.4}, recall {recall:.4}; of the worst seeds {worst:.4?}");
    println!("{wrapping} sessions wrap around, and {overlapping} pairs of sessions overlap");
    assert!(wrapping > 0 && overlapping as u64 > 100 * seeds);
    assert!(precision >= 0.99 && recall >= 0.95);
}

#[test]
fn mappings_alone_at_equal_rates() {
    evaluate(Model { has_acks: false, has_equal_rates: true });
}

#[test]
fn mappings_alone_at_unequal_rates() {
    evaluate(Model { has_acks: false, has_equal_rates: false });
}

#[test]
fn with_data_acknowledgements() {
    evaluate(Model { has_acks: true, has_equal_rates: true });
}
