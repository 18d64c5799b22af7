//! What a fuzzer calls, by name. Each takes any bytes, and panics only on a bug.

pub const TARGETS: &[weir_wire::FuzzTarget] = &[
    ("classes", crate::classes::fuzz),
    ("identities", crate::identities::fuzz),
    ("study", crate::study::fuzz::study),
    ("stored_facts", crate::stored::fuzz),
];
