//! Routes that list the hosts in quarantine, and let one go.

use std::net::IpAddr;

use axum::http::StatusCode;

use crate::api::call::{Call, InPath, Refusal, Reply};
use crate::control::{Quarantine, Quarantined};
use crate::output::note;

/// The hosts in quarantine
#[utoipa::path(get, path = "/v1/quarantine", responses((status = OK, description = "All of them, by address", body = Quarantine)))]
pub async fn list(call: Call) -> Reply {
    call.json(|daemon| {
        let now = daemon.datapath.now();
        let sentences = daemon.datapath.switch().quarantine().list(now);
        Ok(Quarantine { hosts: sentences.into_iter().map(|sentence| Quarantined::new(sentence, now)).collect() })
    })
    .await
}

/// End a host's quarantine
#[utoipa::path(
    delete, path = "/v1/quarantine/{address}", params(("address" = String, Path, description = "Its IP address")),
    responses((status = OK, description = "The quarantine as it was", body = Quarantined))
)]
pub async fn release(call: Call, InPath(address): InPath<IpAddr>) -> Reply {
    let address = address.to_canonical();
    call.json(move |daemon| {
        let now = daemon.datapath.now();
        let sentence = daemon.datapath.switch().quarantine().release(address, now);
        let sentence = sentence
            .ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, format_args!("{address} is not in quarantine")))?;
        note(format_args!("released {address} from quarantine"));
        Ok(Quarantined::new(sentence, now))
    })
    .await
}
