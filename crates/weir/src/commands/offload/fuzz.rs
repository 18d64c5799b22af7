//! The fuzz target for what `weir offload` reads.

use anyhow::Result;
use weir_offload::evaluation::{self, Limits};
use weir_offload::{Algorithm, Model, Strategy};

/// A few bytes can claim more packets than a fuzzer has time for.
const MAX_PACKETS: u64 = 20_000;

/// A capture or a file of events, through the evaluation and into a model that can be read again.
pub fn input(bytes: &[u8]) -> Result<()> {
    let flows = crate::fuzz::with_file(bytes, super::input::flows)?.traffic;
    let algorithm = Algorithm::ALL[bytes.len() % Algorithm::ALL.len()];
    if let Some(model) = Model::train(algorithm, &flows) {
        assert!(Model::from_json(&model.to_json()?).is_ok());
    }
    if flows.iter().fold(0, |sum, flow| flow.packets.saturating_add(sum)) <= MAX_PACKETS {
        let trace = crate::fuzz::with_file(bytes, super::input::trace)?.traffic;
        let limits = Limits { slots: 2, delay: 1_000_000, rate: 100.0 };
        let outcomes = [
            evaluation::strategy(&trace, limits, Strategy::ALL[bytes.len() % Strategy::ALL.len()]),
            evaluation::predict(&trace, limits, algorithm).0,
            evaluation::oracle(&trace, limits),
        ];
        assert!(outcomes.iter().all(|outcome| (0.0..=1.0).contains(&outcome.byte_share) && outcome.peak_slots <= 2));
        let _ = (trace.bytes(), trace.period());
    }
    Ok(())
}
