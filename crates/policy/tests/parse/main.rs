//! Reading policy files.

mod meaning;

use weir_policy::Policy;

/// `body` is a file without its version.
fn read(body: &str) -> Policy {
    weir_policy::parse("p.yaml", &format!("version: 1\n{body}")).unwrap_or_else(|errors| panic!("{errors}"))
}

/// Holds the file's expectations, of which it must have some, against its plain reading.
fn holds(body: &str) -> Policy {
    let policy = read(body);
    assert!(!policy.expectations.is_empty());
    for expectation in &policy.expectations {
        let decision = policy.decide(&expectation.traffic);
        assert_eq!(decision.action, expectation.is, "{expectation:#?}");
    }
    policy
}
