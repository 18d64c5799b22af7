//! What a fuzzer calls, by name. Each takes any bytes, and panics only on a bug.

pub const TARGETS: &[weir_wire::FuzzTarget] = &[("policy", policy)];

fn policy(bytes: &[u8]) {
    match crate::parse("fuzz.yaml", &String::from_utf8_lossy(bytes)) {
        Ok(policy) => policy.expectations.iter().for_each(|expectation| {
            policy.decide(&expectation.traffic);
        }),
        Err(errors) => {
            assert!(!errors.errors.is_empty());
            assert!(!errors.to_string().contains(|character: char| character.is_control() && character != '\n'));
        }
    }
}
