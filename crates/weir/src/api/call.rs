//! What a route is given, and what it gives back.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use weir_datapath::HugePages;

use super::seats::Seat;
use super::server::Client;
use crate::control::Failure;
use crate::daemon::Daemon;

/// An answer is made from a copy that is many times its size. Freed memory is given back after so many bytes of them.
const ANSWERS_PER_TRIM: u64 = 4 << 20;
static ANSWERED: AtomicU64 = AtomicU64::new(0);

pub type Reply = Result<Response, Refusal>;

pub struct Refusal(StatusCode, String);

impl Refusal {
    pub fn new(status: StatusCode, why: impl Display) -> Self {
        Self(status, format!("{why:#}"))
    }

    /// The request itself is at fault.
    pub fn bad(why: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, why)
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(Failure { error: self.1 })).into_response()
    }
}

/// A route's way to the switch, or to whatever else the router has been given.
pub struct Call<S = Daemon>(pub Arc<Client>, pub Arc<S>);

impl<S: Send + Sync + 'static> Call<S> {
    /// Answers with what `work` gives, as JSON.
    pub async fn json<T: Serialize>(self, work: impl FnOnce(&S) -> Result<T, Refusal> + Send + 'static) -> Reply {
        self.run(|subject| {
            let body = serde_json::to_vec(&work(subject)?);
            json_reply(body)
        })
        .await
    }

    /// Lets the client read as slowly as it likes. The route must bound what waits for it.
    pub fn stream(&self) -> Result<Streaming, Refusal> {
        let full =
            || Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the switch is already sending as many streams as it can");
        let seat = self.0.door.streams.take(None).ok_or_else(full)?;
        self.0.is_streaming.store(true, Ordering::Relaxed);
        Ok(Streaming { client: Arc::clone(&self.0), _seat: seat })
    }

    /// Runs `work` where it may wait. The client keeps its seat meanwhile, even if it hangs up, which bounds the
    /// threads.
    pub async fn run(self, work: impl FnOnce(&S) -> Reply + Send + 'static) -> Reply {
        run_apart(Box::new(move || work(&{ self }.1))).await
    }
}

/// It is boxed, since the runtime's code for a task is large, and would be compiled for each route.
async fn run_apart(work: Box<dyn FnOnce() -> Reply + Send>) -> Reply {
    tokio::task::spawn_blocking(work).await.map_err(anyhow::Error::from)?
}

/// What the body was made from has been freed by now.
fn json_reply(body: serde_json::Result<Vec<u8>>) -> Reply {
    let body = body.map_err(anyhow::Error::from)?;
    let bytes = body.len() as u64;
    if ANSWERED.fetch_add(bytes, Ordering::Relaxed) % ANSWERS_PER_TRIM + bytes >= ANSWERS_PER_TRIM {
        HugePages::trim();
    }
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

/// Held for as long as an answer without an end is sent.
pub struct Streaming {
    client: Arc<Client>,
    _seat: Seat,
}

impl Drop for Streaming {
    fn drop(&mut self) {
        self.client.is_streaming.store(false, Ordering::Relaxed);
    }
}

impl<S: Sync, T: Send + Sync + 'static> FromRequestParts<S> for Call<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let both = parts.extensions.get().cloned().zip(parts.extensions.get().cloned());
        Ok(both
            .map(|(client, subject)| Self(client, subject))
            .ok_or_else(|| anyhow::anyhow!("the request has no client"))?)
    }
}

/// The parameters after the `?`.
pub struct Query<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|rejection| malformed("query", &rejection))
    }
}

/// The one parameter in a route's path.
pub struct InPath<T>(pub T);

impl<S: Send + Sync, T: FromStr<Err: Display>> FromRequestParts<S> for InPath<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        let text = Path::<String>::from_request_parts(parts, state).await.map_err(Refusal::bad)?;
        text.parse().map(Self).map_err(|error| Refusal::bad(format_args!("cannot read {text:?} in the path: {error}")))
    }
}

/// A JSON object, whatever type the request says that it has. An empty body is `{}`.
pub struct Body<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let bytes = Bytes::from_request(request, state).await.map_err(Refusal::bad)?;
        match bytes.trim_ascii() {
            b"" | b"null" => Json::from_bytes(b"{}"),
            [b'{', ..] => Json::from_bytes(&bytes),
            _ => return Err(Refusal::bad("the body is malformed: it must be a JSON object")),
        }
        .map(|body| Self(body.0))
        .map_err(|rejection| malformed("body", &rejection))
    }
}

fn malformed(part: &str, rejection: &dyn std::error::Error) -> Refusal {
    Refusal::bad(format_args!("the {part} is malformed: {}", rejection.source().unwrap_or(rejection)))
}
