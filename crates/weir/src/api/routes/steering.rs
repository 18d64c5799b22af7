//! Routes that change the switch.

use axum::http::StatusCode;
use weir_datapath::PortError;
use weir_datapath::privileges::entrust;

use crate::api::call::{Body, Call, InPath, Refusal, Reply};
use crate::api::server::Client;
use crate::control::UNMET;
use crate::control::{Confirmed, Link, NewPort, NewQueues, PortNumber, Queues, Reload, Reloaded};
use crate::load::Unmet;
use crate::output::note;

/// Read the rules again
///
/// Rules that cannot be used change nothing, and get status 422. A policy that fails one of its tests gets 412.
#[utoipa::path(post, path = "/v1/reload", request_body = Option<Reload>, responses((status = OK, description = "The rules are in force", body = Reloaded)))]
pub async fn reload(call: Call, Body(reload): Body<Reload>) -> Reply {
    call.json(move |daemon| entrust(|| daemon.reload(reload)).map_err(unusable)).await
}

pub fn unusable(error: anyhow::Error) -> Refusal {
    Refusal::new(if error.is::<Unmet>() { UNMET } else { StatusCode::UNPROCESSABLE_ENTITY }, error)
}

/// Keep a start or a reload that waits to be confirmed
///
/// If none does, the status is 409.
#[utoipa::path(post, path = "/v1/confirm", responses((status = OK, description = "The rules stay", body = Confirmed)))]
pub async fn confirm(call: Call) -> Reply {
    call.json(|daemon| daemon.confirm().map_err(|error| Refusal::new(StatusCode::CONFLICT, error))).await
}

/// Make an interface a port
#[utoipa::path(
    put, path = "/v1/ports/{port}", params(("port" = String, Path, description = "A number from 1 to 65279, or LOCAL")),
    request_body = NewPort, responses((status = OK, description = "The port forwards", body = Link))
)]
pub async fn add_port(call: Call, InPath(port): InPath<PortNumber>, Body(new): Body<NewPort>) -> Reply {
    let interface = new.interface.parse().map_err(Refusal::bad)?;
    call.json(move |daemon| {
        entrust(|| daemon.give_port(port, interface))
            .inspect(|link| note(format_args!("added {link}")))
            .map_err(refusal)
    })
    .await
}

/// Remove a port, and give its interface back to the host
#[utoipa::path(
    delete, path = "/v1/ports/{port}", params(("port" = String, Path, description = "Its number, or LOCAL")),
    responses((status = OK, description = "The port as it was", body = Link))
)]
pub async fn remove_port(call: Call, InPath(port): InPath<PortNumber>) -> Reply {
    call.json(move |daemon| entrust(|| daemon.take_port(port)).map_err(refusal)).await
}

/// Give a port a rate and queues, in place of any that it has
///
/// A switch that runs a policy takes them from that, and answers with 422.
#[utoipa::path(
    put, path = "/v1/ports/{port}/queues", params(("port" = String, Path, description = "Its number, or LOCAL")),
    request_body = NewQueues, responses((status = OK, description = "The queues as they are now", body = Queues))
)]
pub async fn set_queues(call: Call, InPath(port): InPath<PortNumber>, Body(new): Body<NewQueues>) -> Reply {
    let plan = new.plan().map_err(Refusal::bad)?;
    call.json(move |daemon| daemon.set_queues(port, Some(plan)).map_err(refusal)).await
}

/// Take a port's rate and queues away
#[utoipa::path(
    delete, path = "/v1/ports/{port}/queues", params(("port" = String, Path, description = "Its number, or LOCAL")),
    responses((status = OK, description = "It has none", body = Queues))
)]
pub async fn remove_queues(call: Call, InPath(port): InPath<PortNumber>) -> Reply {
    call.json(move |daemon| daemon.set_queues(port, None).map_err(refusal)).await
}

/// End the switch, and give its interfaces back to the host
#[utoipa::path(post, path = "/v1/stop", responses((status = ACCEPTED, description = "It has begun to stop")))]
pub async fn stop(Call(client, _): Call<Client>) -> StatusCode {
    client.door.endings.close();
    StatusCode::ACCEPTED
}

fn refusal(error: anyhow::Error) -> Refusal {
    let status = match error.downcast_ref() {
        Some(PortError::NoPort) => StatusCode::NOT_FOUND,
        Some(PortError::NumberTaken(_) | PortError::InterfaceTaken | PortError::TooMany) => StatusCode::CONFLICT,
        Some(PortError::Stopping) => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::UNPROCESSABLE_ENTITY,
    };
    Refusal::new(status, error)
}
