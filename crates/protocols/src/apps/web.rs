//! HTTP (RFC 9112, 9113), WebSocket (RFC 6455) and SSDP.

use super::MAX_HEAD;
use super::view::{View, be16, contains, line, opens_like_http, says, split, starts_with_any};

const METHODS: &[&str] = &["GET", "POST", "HEAD", "PUT", "DELETE", "PATCH", "OPTIONS", "TRACE", "PROPFIND"];

pub fn http(view: &View) -> Option<bool> {
    if opens_like_http(view.data, "HTTP/1.") == Some(true) {
        return Some(true);
    }
    let data = view.data.trim_ascii_start();
    let (method, target) = split(data.get(..16).unwrap_or(data), b' ')?;
    if !says(method, METHODS) || !starts_with_any(target, &["/", "http://"]) {
        return Some(false);
    }
    // Without a version it is HTTP/0.9, or else a line whose end is out of sight.
    Some(match line(data) {
        Some(line) => method == b"GET" && !line[4..].contains(&b' '),
        None => (view.data.len() == MAX_HEAD || view.is_cut_short()) && data.iter().all(|&byte| byte >= b' '),
    })
}

pub fn http2(view: &View) -> Option<bool> {
    Some(view.data.starts_with(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"))
}

/// A WebSocket whose handshake is seen is HTTP. Later, a client's frames are masked and a server's are not.
pub fn websocket(view: &View) -> Option<bool> {
    Some(view.midstream && view.exchange(|client, server| Some(is_frame(client, true)? && is_frame(server, false)?)))
}

fn is_frame(data: &[u8], masked: bool) -> Option<bool> {
    let [0x81 | 0x82 | 0x89 | 0x8a | 0xc1 | 0xc2, second, ..] = *data else { return Some(false) };
    let size = match second & 0x7f {
        127 => return Some(false),
        126 => 4 + be16(data, 2)?,
        len => 2 + usize::from(len),
    };
    Some((second >= 0x80) == masked && data.len() == size + if masked { 4 } else { 0 })
}

pub fn ssdp(view: &View) -> Option<bool> {
    let is_answer = view.data.starts_with(b"HTTP/1.1 200 ") && (view.on(1900) || contains(view.data, b"\nUSN:"));
    Some(is_answer || starts_with_any(view.data, &["M-SEARCH * HTTP/1.", "NOTIFY * HTTP/1."]))
}
