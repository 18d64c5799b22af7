//! The fuzz target for what the API reads of a request by itself.

use std::sync::LazyLock;

use anyhow::Result;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderName, HeaderValue};

use super::gate::{self, Access};
use super::tcp::Guard;
use super::tokens::Tokens;

const TOKEN: &str = "abcdefghijklmnopqrstuvwxyz0123456789";

static GUARD: LazyLock<Result<Guard>> = LazyLock::new(|| Ok(Guard { tokens: tokens(TOKEN.as_bytes())?, tls: None }));

fn tokens(file: &[u8]) -> Result<Tokens> {
    let secret = tempfile::NamedTempFile::new()?;
    std::fs::write(&secret, file)?;
    Tokens::load(secret.path(), None)
}

/// Those of the lines that could have come as headers.
pub fn headers(bytes: &[u8]) -> HeaderMap {
    let header = |line: &[u8]| {
        let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
        HeaderName::from_bytes(name).ok().zip(HeaderValue::from_bytes(value[1..].trim_ascii()).ok())
    };
    bytes.split(|&byte| byte == b'\n').filter_map(header).collect()
}

/// The bytes as headers, as a cursor and as a token's file. Only the token admits, and only to what it is for.
pub fn request(bytes: &[u8]) {
    let (mut request, text) = (Request::default(), String::from_utf8_lossy(bytes));
    *request.headers_mut() = headers(bytes);
    assert!(GUARD.is_ok());
    if let Ok(guard) = &*GUARD {
        gate::foreignness(guard, &request);
        assert!(gate::authorize(guard, Access::Read, &request).is_err() || text.contains(TOKEN));
        assert!(gate::authorize(guard, Access::Admin, &request).is_err());
    }
    super::routes::parse_cursor(&text);
    if request.headers().is_empty() {
        assert!(!tokens(bytes).is_ok_and(|tokens| tokens.access(b"").is_some()));
    }
}
