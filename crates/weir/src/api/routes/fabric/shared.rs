//! A controller's routes for what its switches share. They are those of a switch, so the same commands work.

use std::net::IpAddr;

use axum::http::StatusCode;
use weir_controller::{Context, Part, shared};

use crate::api::call::{Call, InPath, Refusal, Reply};
use crate::control::{Quarantine, Quarantined, Roll};
use crate::controller::Office;
use crate::controller::steward::Standby;

fn ask<P: Part, T: Send + 'static>(
    office: &Office,
    question: impl FnOnce(&mut P, &mut Context) -> T + Send + 'static,
) -> Result<T, Refusal> {
    let answer = office.handle.ask(|controller, now| controller.with_part(now, question))?;
    answer.ok_or_else(|| Refusal::new(StatusCode::CONFLICT, Standby(office.steward.status().master)))
}

/// The identities that all switches have
///
/// A standby answers with status 409.
#[utoipa::path(get, path = "/v1/identities", responses((status = OK, description = "All of them", body = Roll)))]
pub async fn identities(call: Call<Office>) -> Reply {
    call.json(|office| {
        ask(office, |part: &mut shared::identities::Identities, context| Roll::new(part.all(), context.now))
    })
    .await
}

/// The hosts in quarantine
///
/// A standby answers with status 409.
#[utoipa::path(get, path = "/v1/quarantine", responses((status = OK, description = "All of them, by address", body = Quarantine)))]
pub async fn quarantine(call: Call<Office>) -> Reply {
    let list = |part: &mut shared::quarantine::Quarantine, context: &mut Context| Quarantine {
        hosts: part.inmates().map(|inmate| Quarantined::new(inmate.sentence(), context.now)).collect(),
    };
    call.json(move |office| ask(office, list)).await
}

/// End a host's quarantine at every switch
///
/// A standby answers with status 409.
#[utoipa::path(
    delete, path = "/v1/quarantine/{address}", params(("address" = String, Path, description = "Its IP address")),
    responses((status = OK, description = "The quarantine as it was", body = Quarantined))
)]
pub async fn release(call: Call<Office>, InPath(address): InPath<IpAddr>) -> Reply {
    let address = address.to_canonical();
    let release = move |part: &mut shared::quarantine::Quarantine, context: &mut Context| {
        Some(Quarantined::new(part.release(address, context)?.sentence(), context.now))
    };
    let unknown = move || Refusal::new(StatusCode::NOT_FOUND, format_args!("{address} is not in quarantine"));
    call.json(move |office| ask(office, release)?.ok_or_else(unknown)).await
}
