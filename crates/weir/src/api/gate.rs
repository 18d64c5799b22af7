//! What a request must pass before it meets its route.

use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::Next;
use http_body_util::{BodyExt, LengthLimitError, Limited};

use super::call::{Refusal, Reply};
use super::patience::PATIENCE;

const MAX_BODY: usize = 256 << 10;

/// What a route asks of a client, and what a client may do.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Access {
    Read,
    Admin,
}

/// Reads the whole body, so that no route waits for a client.
pub async fn admit(_needed: Access, request: Request, next: Next) -> Reply {
    let (parts, body) = request.into_parts();
    let body = match tokio::time::timeout(PATIENCE, Limited::new(body, MAX_BODY).collect()).await {
        Ok(Ok(body)) => Body::from(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            let why = format!("a body may be at most {MAX_BODY} bytes long");
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, why));
        }
        Ok(Err(_)) => return Err(Refusal::bad("the body was cut off")),
        Err(_) => return Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time")),
    };
    Ok(next.run(Request::from_parts(parts, body)).await)
}
