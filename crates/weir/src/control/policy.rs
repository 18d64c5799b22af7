//! What is said of the policy that a switch runs.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::load::Loaded;
use crate::output::counted;

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
pub struct PolicyInForce {
    /// Its own rules, as `weir check` counts them.
    pub rules: usize,
    /// What it would drop is only reported.
    pub audit: bool,
}

impl PolicyInForce {
    pub fn of(loaded: &Loaded) -> Option<Self> {
        loaded.policy.as_ref().map(|file| Self { rules: file.policy.rules.len(), audit: file.policy.audit })
    }
}

/// Counts the rules that the user wrote, and not those that a policy is compiled to.
pub fn rules_in_force(flows: usize, policy: Option<PolicyInForce>) -> String {
    match policy {
        Some(PolicyInForce { rules, audit: true }) => format!("{}, in audit mode", counted(rules, "rule")),
        Some(PolicyInForce { rules, audit: false }) => format!("{}, enforced", counted(rules, "rule")),
        None => counted(flows, "rule"),
    }
}
