//! First lines and heads, with the forms of them that rules test.

use std::borrow::Cow;

use memchr::memrchr;

use super::headers::{Headers, Span, is_space};
use super::uri;
use crate::footprint;

/// The methods that make a request of a line that names no protocol.
const METHODS: [&[u8]; 9] = [b"GET", b"POST", b"HEAD", b"PUT", b"DELETE", b"OPTIONS", b"CONNECT", b"TRACE", b"PATCH"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RequestLine {
    /// As sent, followed by the normal forms that differ from that.
    bytes: Vec<u8>,
    raw: Span,
    method: Span,
    raw_uri: Span,
    protocol: Span,
    uri: Span,
    host: Span,
}

footprint!(RequestLine: bytes);

impl RequestLine {
    /// `None` unless the line has a well-known method or ends in HTTP's name.
    pub(super) fn parse(line: &[u8]) -> Option<Self> {
        let (method, rest) = first_word(line, Span::trimmed(line, 0..line.len()));
        let (raw_uri, protocol) = split_protocol(line, rest);
        let known = METHODS.iter().any(|known| known.eq_ignore_ascii_case(method.of(line)));
        if rest.range().is_empty() || !(known || names_http(protocol.of(line))) {
            return None;
        }
        let mut bytes = line.to_vec();
        let target = raw_uri.of(line);
        let (authority, local) =
            if method.of(line) == b"CONNECT" { uri::split_authority(target) } else { uri::split(target) };
        let mut append = |write: fn(&[u8], &mut Vec<u8>), part| {
            let start = bytes.len();
            write(part, &mut bytes);
            Span::new(start..bytes.len())
        };
        let host = append(uri::write_host, authority);
        let end = raw_uri.range().end;
        let uri =
            if uri::is_normal(local) { Span::new(end - local.len()..end) } else { append(uri::write_normal, local) };
        Some(Self { bytes, raw: Span::new(0..line.len()), method, raw_uri, protocol, uri, host })
    }

    /// Like `parse`, for a line that may begin with the end of a body or have nothing to do with HTTP.
    pub(super) fn find(line: &[u8]) -> Option<Self> {
        let last_word = &line[memrchr(b' ', line)? + 1..];
        if !names_http(last_word) {
            return None;
        }
        let before_target = memchr::memmem::find(line, b" /").or_else(|| memchr::memmem::find(line, b" http"));
        let start = before_target.and_then(|end| {
            METHODS.iter().find(|method| line[..end].ends_with(method)).map(|method| end - method.len())
        });
        Self::parse(&line[start.unwrap_or(0)..])
    }

    /// `http.request_line`: without its line end.
    pub fn raw(&self) -> &[u8] {
        self.raw.of(&self.bytes)
    }

    pub fn method(&self) -> &[u8] {
        self.method.of(&self.bytes)
    }

    /// `http.uri.raw`
    pub fn raw_uri(&self) -> &[u8] {
        self.raw_uri.of(&self.bytes)
    }

    /// `http.uri`: the path, query and fragment, decoded once and without dot segments.
    pub fn uri(&self) -> &[u8] {
        self.uri.of(&self.bytes)
    }

    /// Empty in HTTP/0.9.
    pub fn protocol(&self) -> &[u8] {
        self.protocol.of(&self.bytes)
    }

    fn host(&self) -> Option<&[u8]> {
        Some(self.host.of(&self.bytes)).filter(|host| !host.is_empty())
    }
}

fn names_http(word: &[u8]) -> bool {
    word.get(..5).is_some_and(|start| start.eq_ignore_ascii_case(b"HTTP/"))
}

/// The first word of a trimmed span, and the rest without the space before it.
fn first_word(line: &[u8], span: Span) -> (Span, Span) {
    let range = span.range();
    let end = span.of(line).iter().position(|&byte| is_space(byte)).map_or(range.end, |length| range.start + length);
    let spaces = line[end..range.end].iter().take_while(|&&byte| is_space(byte)).count();
    (Span::new(range.start..end), Span::new(end + spaces..range.end))
}

/// The protocol is the last word, so that a URI may hold spaces.
fn split_protocol(line: &[u8], span: Span) -> (Span, Span) {
    let range = span.range();
    match span.of(line).iter().rposition(|&byte| is_space(byte)).map(|offset| range.start + offset) {
        Some(space) => (Span::trimmed(line, range.start..space), Span::new(space + 1..range.end)),
        None => (span, Span::default()),
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub line: RequestLine,
    pub headers: Headers,
}

footprint!(Request: line, headers);

impl Request {
    /// `http.host`: in lower case and without a port. The URI's host comes before the field's, as for a server.
    pub fn host(&self) -> Option<Cow<'_, [u8]>> {
        let host = self.line.host().or_else(|| self.headers.get("host").map(uri::without_port))?;
        match host {
            [] => None,
            _ if host.iter().any(u8::is_ascii_uppercase) => Some(host.to_ascii_lowercase().into()),
            _ => Some(host.into()),
        }
    }

    /// `http.host.raw`: the URI's host, or else the field as it was sent.
    pub fn raw_host(&self) -> Option<&[u8]> {
        self.line.host().or_else(|| self.headers.get("host"))
    }

    /// Appends `http.start`.
    pub fn write_start(&self, out: &mut Vec<u8>) {
        self.headers.write_start(self.line.raw(), out);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StatusLine {
    bytes: Vec<u8>,
    protocol: Span,
    code: Span,
    message: Span,
}

footprint!(StatusLine: bytes);

impl StatusLine {
    pub(super) fn parse(line: &[u8]) -> Self {
        let (protocol, rest) = first_word(line, Span::new(0..line.len()));
        let (code, message) = first_word(line, rest);
        Self { bytes: line.to_vec(), protocol, code, message }
    }

    /// `http.response_line`: without its line end.
    pub fn raw(&self) -> &[u8] {
        &self.bytes
    }

    pub fn protocol(&self) -> &[u8] {
        self.protocol.of(&self.bytes)
    }

    /// `http.stat_code`
    pub fn code(&self) -> &[u8] {
        self.code.of(&self.bytes)
    }

    /// `http.stat_msg`
    pub fn message(&self) -> &[u8] {
        self.message.of(&self.bytes)
    }

    pub fn status(&self) -> Option<u16> {
        str::from_utf8(self.code()).ok()?.parse().ok().filter(|status| (100..1000).contains(status))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Response {
    pub line: StatusLine,
    pub headers: Headers,
}

footprint!(Response: line, headers);

impl Response {
    /// Appends `http.start`.
    pub fn write_start(&self, out: &mut Vec<u8>) {
        self.headers.write_start(self.line.raw(), out);
    }
}
