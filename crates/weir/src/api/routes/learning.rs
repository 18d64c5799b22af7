//! The route of `weir learn`.

use crate::api::call::{Call, Query, Reply};
use crate::control::{LearnedPolicy, Period};

/// A policy that allows what the switch has seen to work
#[utoipa::path(get, path = "/v1/learn", params(Period), responses((status = OK, description = "The policy, which is not put in force", body = LearnedPolicy)))]
pub async fn learn(call: Call, Query(Period { since }): Query<Period>) -> Reply {
    call.json(move |daemon| Ok(daemon.learn(since)?)).await
}
