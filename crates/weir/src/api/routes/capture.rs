//! Packets as they pass.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::http::header;
use axum::response::IntoResponse;

use crate::api::call::{Call, Query, Refusal, Reply};
use crate::capture::{Capture, Choice, Request};

/// Packets from now on, with their verdicts as comments
#[utoipa::path(
    get, path = "/v1/capture", params(Request),
    responses((status = OK, description = "A pcapng file", content_type = "application/x-pcapng"))
)]
pub async fn capture(call: Call, Query(request): Query<Request>) -> Reply {
    let (seat, daemon) = (call.stream()?, Arc::clone(&call.1));
    call.run(move |_| {
        let capture = Capture::start(daemon, Choice::new(request).map_err(Refusal::bad)?)?;
        let blocks = futures_util::stream::unfold((seat, capture), async |(seat, capture)| {
            Some((Ok::<_, Infallible>(capture.next().await?), (seat, capture)))
        });
        Ok(([(header::CONTENT_TYPE, "application/x-pcapng")], Body::from_stream(blocks)).into_response())
    })
    .await
}
