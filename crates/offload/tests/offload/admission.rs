//! What each strategy decides, and the rules that they share.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::{prop_assert, prop_assert_eq, proptest};
use weir_offload::Decision::{Install, Replace, Stay};
use weir_offload::{Admission, Algorithm, Config, IDLE, Model, SharedModel, Sighting, Strategy};

use crate::{MILLISECOND, SECOND, to_port, traffic};

fn config(strategy: Strategy, slots: usize) -> Config {
    Config { strategy, slots, rate: f64::INFINITY, keep_idle: true, model: SharedModel::default(), seed: 1 }
}

/// The last packet of a flow that has just sent them all.
fn burst(flow: u64, now: u64, total_packets: u64, size: u64) -> Sighting {
    let (features, total_bytes) = (to_port(0), total_packets * size);
    Sighting { flow, now, started: now, features, packets: 1, bytes: size, total_packets, total_bytes }
}

/// A segment so large that every strategy wants its flow.
fn flood(flow: u64, now: u64) -> Sighting {
    Sighting { packets: 10_000, ..burst(flow, now, 10_000, 1500) }
}

#[test]
fn with_room_the_default_takes_all_but_tiny_flows() {
    let mut admission = Admission::new(config(Strategy::Default, 100));
    let lasting = |packets| Sighting { started: 0, ..burst(1, 2 * SECOND, packets, 60) };
    for (sighting, decision) in [
        (burst(1, 0, 7, 94), Stay),
        (burst(1, 0, 8, 60), Install),
        (burst(1, 0, 2, 1500), Install),
        (lasting(2), Stay),
        (lasting(3), Install),
    ] {
        assert_eq!(admission.see(&sighting), decision, "{sighting:?}");
    }
}

#[test]
fn the_default_evicts_the_quietest_entry_for_a_clearly_busier_flow() {
    let mut admission = Admission::new(config(Strategy::Default, 3));
    for (flow, bytes) in [(1, 900_000), (2, 100_000), (3, 500_000)] {
        admission.installed(flow, 0);
        admission.used(flow, bytes, 0);
    }
    assert_eq!(admission.see(&burst(4, 0, 150, 1000)), Stay);
    assert_eq!(admission.see(&burst(5, 0, 400, 1000)), Replace(2));
    admission.freed(2);
    admission.installed(5, 0);
    assert_eq!(admission.see(&burst(6, 0, 400, 1000)), Stay, "a new entry is as busy as its flow was");
    // Bytes of long ago count for little.
    [3, 5].into_iter().for_each(|flow| admission.used(flow, 50_000, 2 * SECOND));
    assert_eq!(admission.see(&burst(7, 2 * SECOND, 10, 1000)), Replace(1));
}

#[test]
fn when_installs_run_short_the_default_keeps_them_for_large_flows() {
    let mut admission = Admission::new(Config { rate: 2000.0, ..config(Strategy::Default, 1000) });
    let granted = (0..200).filter(|&flow| admission.see(&burst(flow, 0, 8, 100)) == Install).count();
    assert!((50..60).contains(&granted), "{granted} of a bucket of 100");
    assert_eq!(admission.see(&flood(999, 0)), Install);
}

#[test]
fn every_strategy_keeps_to_the_rate() {
    for strategy in Strategy::ALL {
        let mut admission = Admission::new(Config { rate: 200.0, ..config(strategy, 1 << 20) });
        let granted = (0..2000).filter(|&flow| admission.see(&flood(flow, flow * MILLISECOND)) != Stay).count();
        assert!((400..=410).contains(&granted), "{strategy}: {granted}");
    }
}

#[test]
fn sampling_picks_one_packet_in_fifty_however_they_are_framed() {
    for (packets, expected) in [(1, 0.02), (35, 0.507)] {
        let mut admission = Admission::new(config(Strategy::Sample, 1));
        let picked = (0..100_000).filter(|_| admission.see(&Sighting { packets, ..flood(1, 0) }) == Install).count();
        assert!((picked as f64 / 100_000.0 / expected - 1.0).abs() < 0.07, "{picked}");
    }
}

#[test]
fn sample_plus_aims_to_fill_the_table_in_the_idle_time() {
    // 1,000 new flows a second, for 300 slots that turn over in 3 s.
    let granted = |taken: u64, samples: usize| {
        let mut admission = Admission::new(Config { keep_idle: false, ..config(Strategy::SamplePlus, 300) });
        (0..taken).for_each(|flow| admission.installed(u64::MAX - flow, 0));
        let mut last =
            |flow| (0..samples).map(|_| admission.see(&flood(flow, flow * MILLISECOND))).fold(Stay, |_, d| d);
        (0..20_000).filter(|&flow| last(flow) == Install).count() as f64 / 20_000.0
    };
    for (taken, samples, chance) in [(0, 1, 0.1), (270, 1, 0.1), (285, 1, 0.05), (0, 3, 0.3)] {
        let share = granted(taken, samples);
        assert!((share / chance - 1.0).abs() < 0.1, "{taken} taken, {samples} samples: {share}");
    }
}

#[test]
fn predict_counts_packets_until_another_thread_gives_it_a_model() {
    let config = config(Strategy::Predict, 10);
    let (model, mut admission) = (config.model.clone(), Admission::new(config));
    let mut see =
        |started, port, packets| admission.see(&Sighting { features: to_port(port), ..burst(1, started, packets, 60) });
    assert_eq!([see(0, 3, 11), see(0, 4, 12)], [Stay, Install]);
    let records = traffic(2000, 1, |_, features| features.tuple.dst_port == 3);
    std::thread::spawn(move || model.set(Model::train(Algorithm::Tree, &records).unwrap())).join().unwrap();
    // Two flows with one id.
    assert_eq!([see(1, 3, 1), see(2, 4, 1000)], [Install, Stay]);
}

proptest! {
    /// The twin keeps only each entry's last use, and searches them all.
    #[test]
    fn slots_go_free_then_idle_then_busy(
        strategy in 0..Strategy::ALL.len(),
        keep_idle: bool,
        steps in vec((0..4, 0..8_u64, 0..700_u64), 1..200),
    ) {
        let (strategy, slots) = (Strategy::ALL[strategy], 4);
        let mut admission = Admission::new(Config { keep_idle, ..config(strategy, slots) });
        let (mut held, mut now) = (BTreeMap::new(), 0);
        for (kind, flow, pause) in steps {
            now += (pause + 1) * MILLISECOND;
            if kind == 0 && flow % 2 == 0 {
                admission.freed(flow);
                held.remove(&flow);
            } else if let Some(last) = held.get_mut(&flow) {
                admission.used(flow, 1000 << flow, now);
                *last = now;
            } else {
                let idle = held.iter().filter(|(_, last)| keep_idle && now - **last >= IDLE).min_by_key(|(_, last)| **last);
                let vacancy = if held.len() < slots { Install } else { idle.map_or(Stay, |(&flow, _)| Replace(flow)) };
                let decision = admission.see(&flood(flow, now));
                match (strategy, decision) {
                    (Strategy::SamplePlus, Stay) => {}
                    (Strategy::Default, Replace(_)) if vacancy == Stay => {}
                    _ => prop_assert_eq!(decision, vacancy),
                }
                if let Replace(victim) = decision {
                    prop_assert!(held.remove(&victim).is_some());
                    admission.freed(victim);
                }
                // Some installs fail.
                if decision != Stay && kind != 1 {
                    admission.installed(flow, now);
                    held.insert(flow, now);
                }
            }
        }
    }
}
