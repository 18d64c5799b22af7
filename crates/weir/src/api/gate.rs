//! What a request must pass before it meets its route.
//!
//! A token counts only in the `Authorization` header, which a browser never adds by itself, and no answer has CORS
//! headers. So another site's page can neither act nor read. [`screen`] refuses such a page's requests all the same.

use std::net::IpAddr;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http_body_util::{BodyExt, LengthLimitError, Limited};

use super::call::{Call, Refusal, Reply};
use super::patience::PATIENCE;
use super::server::Client;
use super::tcp::Guard;

/// On every answer, unless its route has set another value.
const HEADERS: [(&str, &str); 5] = [
    ("cache-control", "no-store"),
    ("content-security-policy", "default-src 'none'; frame-ancestors 'none'"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];
const MAX_BODY: usize = 256 << 10;

/// What a route asks of a client, and what a client may do.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Access {
    Read,
    Admin,
}

/// What a route takes. To pass over the rest would be to do something else than was asked.
#[derive(Clone, Copy)]
pub struct Terms {
    pub access: Access,
    pub has_query: bool,
    pub has_body: bool,
}

/// For every request, whether or not it has a route.
pub async fn screen(Call(client, _): Call<Client>, request: Request, next: Next) -> Response {
    let mut response = match client.door.guard.as_ref().and_then(|guard| foreignness(guard, &request)) {
        Some(why) => Refusal::new(StatusCode::FORBIDDEN, why).into_response(),
        None => next.run(request).await,
    };
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    // A client that is not welcome keeps no seat.
    if response.status().is_client_error() {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

pub fn is_literal_host(host: &str) -> bool {
    let is_literal =
        |name: &str| name.eq_ignore_ascii_case("localhost") || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    host.parse().is_ok_and(|host: Authority| is_literal(host.host()))
}

pub fn foreignness(guard: &Guard, request: &Request) -> Option<&'static str> {
    let value = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let host = value("host").unwrap_or_default();
    // Any other name may be one that its owner has pointed at this machine. Under TLS, the certificate rules that out.
    if guard.tls.is_none() && !is_literal_host(host) {
        return Some("without TLS, the Host header must be localhost or an address");
    }
    let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, name)| name.eq_ignore_ascii_case(host));
    // A proxy changes the host, but a browser's own word stands.
    let is_welcome = value("origin").is_none_or(is_own) || value("sec-fetch-site") == Some("same-origin");
    (!is_welcome).then_some("pages of other sites may not use this API")
}

pub fn authorize(guard: &Guard, needed: Access, request: &Request) -> Result<(), Refusal> {
    let words = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let token = words.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer")).map(|(_, token)| token.trim());
    let (status, why) = match token.map(|token| guard.tokens.access(token.as_bytes())) {
        Some(Some(access)) if access >= needed => return Ok(()),
        Some(Some(_)) => (StatusCode::FORBIDDEN, "this needs the admin token"),
        Some(None) => (StatusCode::UNAUTHORIZED, "the token is wrong"),
        None => (StatusCode::UNAUTHORIZED, "send a token, in the header `Authorization: Bearer TOKEN`"),
    };
    Err(Refusal::new(status, why))
}

/// Checks the token. Then reads the whole body, so that no route waits for a client.
pub async fn admit(terms: Terms, Call(client, _): Call<Client>, request: Request, next: Next) -> Reply {
    client.door.guard.iter().try_for_each(|guard| authorize(guard, terms.access, &request))?;
    if !terms.has_query && request.uri().query().is_some_and(|query| !query.is_empty()) {
        return Err(Refusal::bad("this route takes no parameters after the `?`"));
    }
    let (parts, body) = request.into_parts();
    let body = read_body(body, MAX_BODY).await?;
    if !terms.has_body && !matches!(body.trim_ascii(), b"" | b"{}") {
        return Err(Refusal::bad("this route takes no body"));
    }
    Ok(next.run(Request::from_parts(parts, Body::from(body))).await)
}

pub async fn read_body(body: Body, limit: usize) -> Result<Bytes, Refusal> {
    match tokio::time::timeout(PATIENCE, Limited::new(body, limit).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            let why = format!("a body may be at most {limit} bytes long");
            Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, why))
        }
        Ok(Err(_)) => Err(Refusal::bad("the body was cut off")),
        Err(_) => Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time")),
    }
}
