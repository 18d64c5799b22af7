//! The route of `weir learn`.

use axum::http::StatusCode;

use crate::api::call::{Call, Query, Refusal, Reply};
use crate::control::{LearnedPolicy, Period};

/// A policy that allows what the switch has seen to work
#[utoipa::path(get, path = "/v1/learn", params(Period), responses((status = OK, description = "The policy, which is not put in force", body = LearnedPolicy)))]
pub async fn learn(call: Call, Query(Period { since }): Query<Period>) -> Reply {
    call.json(move |daemon| {
        daemon.learn(since).map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}")))
    })
    .await
}
