//! A controller's routes.

pub mod metrics;
pub mod shared;

use axum::http::StatusCode;
use weir_datapath::privileges::entrust;

use super::reading::Detail;
use super::steering::unusable;
use crate::api::call::{Body, Call, Query, Refusal, Reply};
use crate::control::{FabricReloaded, FabricStatus, Reload, Topology};
use crate::controller::Office;
use crate::controller::steward::Standby;
use crate::why::{self, Why};

/// The controller's role, and each switch
#[utoipa::path(get, path = "/v1/status", params(Detail), responses((status = OK, description = "The fabric now", body = FabricStatus)))]
pub async fn status(call: Call<Office>, Query(Detail { rules }): Query<Detail>) -> Reply {
    if rules {
        return Err(Refusal::bad("a controller counts no packets: ask a weir switch for its rules"));
    }
    call.json(|office| Ok(office.status()?)).await
}

/// The links, and where the hosts are
///
/// A standby answers with status 409.
#[utoipa::path(get, path = "/v1/topology", responses((status = OK, description = "All that are known", body = Topology)))]
pub async fn topology(call: Call<Office>) -> Reply {
    call.json(|office| office.topology().map_err(refusal(Refusal::from))).await
}

/// Where two hosts are, what became of their traffic at each switch, and how to change that
///
/// A standby answers with status 409.
#[utoipa::path(get, path = "/v1/why", params(why::Query), responses((status = OK, description = "What the switches remember", body = Why)))]
pub async fn why(call: Call<Office>, Query(query): Query<why::Query>) -> Reply {
    query.check().map_err(Refusal::bad)?;
    call.json(move |office| office.why(&query).map_err(refusal(Refusal::from))).await
}

/// Read the policy again, and wait for the switches to have it
///
/// One that cannot be used changes nothing, and gets status 422. One that fails a test gets 412, and a standby answers
/// with 409.
#[utoipa::path(post, path = "/v1/reload", request_body = Option<Reload>, responses((status = OK, description = "The policy is in force", body = FabricReloaded)))]
pub async fn reload(call: Call<Office>, Body(reload): Body<Reload>) -> Reply {
    call.json(move |office| entrust(|| office.reload(reload)).map_err(refusal(unusable))).await
}

pub fn refusal(otherwise: fn(anyhow::Error) -> Refusal) -> impl Fn(anyhow::Error) -> Refusal {
    move |error| if error.is::<Standby>() { Refusal::new(StatusCode::CONFLICT, error) } else { otherwise(error) }
}
