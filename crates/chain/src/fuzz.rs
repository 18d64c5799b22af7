//! What a fuzzer calls, by name. Each takes any bytes, and panics only on a bug.

pub const TARGETS: &[weir_wire::FuzzTarget] =
    &[("chain_frames", crate::packet::fuzz::frames), ("chain_hops", crate::steer::fuzz::hops)];
