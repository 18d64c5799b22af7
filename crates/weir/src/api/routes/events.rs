//! Events as they happen, and the last alerts.

use std::convert::Infallible;

use axum::body::Body;
use axum::http::header;
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use crate::api::call::{Call, Query, Refusal, Reply};
use crate::events::{Feed, RECENT_ALERTS, Types};

/// An object in the shape of Suricata's EVE, as in the file of `--events`.
#[derive(Serialize, ToSchema)]
#[schema(value_type = Object)]
struct Event(Box<RawValue>);

#[derive(Serialize, ToSchema)]
struct Alerts {
    /// Oldest first, and without `packet`.
    alerts: Vec<Event>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Wanted {
    /// Only these values of `event_type`, between commas. `lost` always comes
    #[serde(rename = "type")]
    types: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Last {
    /// Only the last so many
    limit: Option<usize>,
}

/// Events from now on, until the switch ends
#[utoipa::path(
    get, path = "/v1/events", params(Wanted),
    responses((status = OK, description = "One event a line", body = Event, content_type = "application/x-ndjson"))
)]
pub async fn events(call: Call<Feed>, Query(Wanted { types }): Query<Wanted>) -> Reply {
    let types = types.as_deref().map_or(Ok(Types::ALL), Types::parse).map_err(Refusal::bad)?;
    let stream = (call.stream()?, call.1.subscribe(types));
    let lines = futures_util::stream::unfold(stream, async |(seat, subscription)| {
        Some((Ok::<_, Infallible>(subscription.next().await?), (seat, subscription)))
    });
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}

/// The last 1,000 alert events
#[utoipa::path(get, path = "/v1/alerts", params(Last), responses((status = OK, description = "The alerts", body = Alerts)))]
pub async fn alerts(call: Call<Feed>, Query(Last { limit }): Query<Last>) -> Reply {
    call.json(move |feed| {
        let lines = feed.recent_alerts(limit.unwrap_or(RECENT_ALERTS));
        let alerts = serde_json::Deserializer::from_slice(&lines).into_iter().map(|alert| alert.map(Event));
        Ok(Alerts { alerts: alerts.collect::<Result<_, _>>().map_err(anyhow::Error::from)? })
    })
    .await
}
