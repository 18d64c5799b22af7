//! The model of the table, the oracle, and the rule that no model is scored on what it learned from.

use weir_offload::evaluation::{self, Limits, Outcome, Trace};
use weir_offload::{Algorithm, Record, Strategy};

use crate::{MILLISECOND, SECOND, to_port, traffic};

const ONE_SLOT: Limits = Limits { slots: 1, delay: 0, rate: 1000.0 };

/// A packet every 100 ms.
fn steady(start: u64, packets: u64, size: u64) -> Record {
    Record {
        features: to_port(1),
        start,
        end: start + (packets - 1) * 100 * MILLISECOND,
        packets,
        bytes: packets * size,
    }
}

#[test]
fn an_entry_works_after_the_delay_and_is_freed_three_seconds_after_its_last_packet() {
    let trace = Trace::from_records(vec![steady(0, 22, 100), steady(10 * SECOND, 1, 300)]).unwrap();
    let limits = Limits { delay: 250 * MILLISECOND, ..ONE_SLOT };
    // The 12th packet, at 1.1 s, earns the slot. Two more miss it, and eight use it until 2.1 s.
    assert_eq!(
        evaluation::strategy(&trace, limits, Strategy::Threshold),
        Outcome { byte_share: 800.0 / 2500.0, mean_slots: 0.4, peak_slots: 1, installs: 1, evictions: 0 }
    );
    assert_eq!(evaluation::oracle(&trace, limits).byte_share, 1900.0 / 2500.0);
}

#[test]
fn a_trickle_that_came_first_blocks_the_threshold_but_not_the_default_or_the_oracle() {
    let trace = Trace::from_records(vec![steady(0, 200, 100), steady(5 * SECOND, 100, 1800)]).unwrap();
    let share = |strategy| evaluation::strategy(&trace, ONE_SLOT, strategy).byte_share;
    let oracle = evaluation::oracle(&trace, ONE_SLOT);
    assert!(share(Strategy::Threshold) < 0.1);
    assert!((0.9..=oracle.byte_share).contains(&share(Strategy::Default)), "{oracle:?}");
    assert_eq!(oracle.peak_slots, 1);
}

#[test]
fn a_record_of_many_packets_keeps_its_bytes_and_its_slot() {
    let hour = Record { features: to_port(1), start: 0, end: 3600 * SECOND, packets: 1 << 30, bytes: 1 << 40 };
    let outcome = evaluation::strategy(&Trace::from_records(vec![hour]).unwrap(), ONE_SLOT, Strategy::Threshold);
    assert_eq!((outcome.byte_share, outcome.installs), (1.0 - 12.0 / f64::from(1 << 30), 1));
}

#[test]
fn prediction_takes_a_flow_at_its_first_packet() {
    let trace = Trace::from_records(traffic(2000, 1, |_, features| features.tuple.dst_port == 7)).unwrap();
    let limits = Limits { slots: 100, ..ONE_SLOT };
    let (outcome, score) = evaluation::predict(&trace, limits, Algorithm::Tree);
    assert_eq!((score.scored_flows, score.precision, score.recall), (1750, Some(1.0), Some(1.0)));
    assert!(outcome.byte_share > evaluation::strategy(&trace, limits, Strategy::Threshold).byte_share + 0.05);
}

#[test]
fn a_model_cannot_know_what_first_happens_in_the_flows_that_score_it() {
    // Each eighth of the flows has its large ones on another port.
    let records = traffic(2400, 1, |number, features| u64::from(features.tuple.dst_port) == number / 300);
    let trace = Trace::from_records(records).unwrap();
    for algorithm in Algorithm::ALL {
        let score = evaluation::predict(&trace, ONE_SLOT, algorithm).1;
        assert!(score.precision.unwrap() < score.large_share.unwrap(), "{algorithm:?} beats a guess: {score:?}");
    }
    let records = traffic(2400, 1, |number, features| u64::from(features.tuple.dst_port) == number / 800);
    assert_eq!(evaluation::holdout(Algorithm::Tree, &records).precision, Some(0.0));
}
