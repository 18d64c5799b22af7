//! What `weir learn` asks, and what it prints with `--json`.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_policy::learn;

#[derive(Serialize, Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Period {
    /// Only what was last seen at most this many seconds ago
    pub since: Option<u64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct LearnedPolicy {
    /// The file.
    pub policy: String,
    pub rules: usize,
    /// What the rules were written for.
    pub allowed: Volume,
    pub left_out: LeftOut,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Volume {
    pub connections: u64,
    pub packets: u64,
}

/// What no rule was written for.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct LeftOut {
    pub scans: Volume,
    pub failed: Volume,
    /// What the policy in force refuses.
    pub denied: Volume,
    pub over_limit: Volume,
    /// Those that no policy passes.
    pub invalid_packets: u64,
}

impl From<learn::Learned> for LearnedPolicy {
    fn from(learn::Learned { text, rules, allowed, left_out }: learn::Learned) -> Self {
        let learn::LeftOut { scans, failed, denied, over_limit, invalid } = left_out;
        let [allowed, scans, failed, denied, over_limit] = [allowed, scans, failed, denied, over_limit]
            .map(|learn::Amount { connections, packets }| Volume { connections, packets });
        Self {
            policy: text,
            rules,
            allowed,
            left_out: LeftOut { scans, failed, denied, over_limit, invalid_packets: invalid },
        }
    }
}
