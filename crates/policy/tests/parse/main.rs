//! Reading policy files.

mod chains;
mod control;
mod fabric;
mod host;
mod limits;
mod meaning;
mod mistakes;
mod schema;
mod spellings;
mod wan;
mod wan_diff;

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

/// The errors of a file without its version.
#[track_caller]
fn refusals(body: &str) -> Vec<weir_openflow::Error> {
    weir_policy::parse("p.yaml", &format!("version: 1\n{body}")).expect_err(body).errors
}

const EXAMPLES: [&str; 6] = [
    include_str!("../../../../examples/branch.yaml"),
    include_str!("../../../../examples/headquarters.yaml"),
    include_str!("../../../../examples/hypervisor.yaml"),
    include_str!("../../../../examples/ips.yaml"),
    include_str!("../../../../examples/office.yaml"),
    concat!("version: 1\n", include_str!("chains.yaml")),
];
