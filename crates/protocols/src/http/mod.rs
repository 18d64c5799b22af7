//! HTTP/0.9 to 1.1. The signatures here are final; the bodies follow.
#![allow(unused_variables, clippy::ptr_arg)]

use std::borrow::Cow;

use crate::Direction;

/// An event concerns the direction that was fed. Transactions count from 0; a response has its request's number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    /// The first line of a request, as soon as it is whole.
    RequestLine {
        transaction: u64,
        line: &'a RequestLine,
    },
    Request {
        transaction: u64,
        head: Request,
    },
    /// An interim (1xx) response is followed by another of the same transaction, and has no `End`.
    Response {
        transaction: u64,
        head: Response,
    },
    /// The next piece of a body, without its chunking and compression. Never empty.
    Body {
        transaction: u64,
        data: &'a [u8],
    },
    /// The fields after a chunked body, if there are any.
    Trailer {
        transaction: u64,
        headers: Headers,
    },
    End {
        transaction: u64,
    },
    /// Something was not inspected because a cap was reached.
    Limit(Limit),
    /// Parsing goes on as well as it can.
    Malformed(Malformed),
    /// CONNECT or Upgrade succeeded. `rest` is what followed the response, and is not HTTP. No event follows.
    Tunnel {
        transaction: u64,
        rest: &'a [u8],
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Head,
    Fields,
    Pipeline,
    Encodings,
    DecodedSize,
    DecodedRatio,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Malformed {
    StartLine,
    Length,
    Chunk,
    Compression,
}

#[derive(Default)]
pub struct Parser {}

impl Parser {
    pub fn feed(&mut self, direction: Direction, data: &[u8], sink: &mut impl FnMut(Event)) {}
    /// Bytes of this direction were lost.
    pub fn gap(&mut self, direction: Direction) {}
    pub fn close(&mut self, direction: Direction, sink: &mut impl FnMut(Event)) {}
    /// From now on no message of this direction has its body decoded or reported.
    pub fn ignore_bodies(&mut self, direction: Direction) {}
    /// The rest of the current body is not wanted, as when a depth is reached.
    pub fn skip_body(&mut self, direction: Direction) {}
    /// The bytes held on the heap.
    pub fn memory(&self) -> usize {
        0
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RequestLine {}

impl RequestLine {
    /// `http.request_line`: without its line end.
    pub fn raw(&self) -> &[u8] {
        &[]
    }
    pub fn method(&self) -> &[u8] {
        &[]
    }
    /// `http.uri.raw`
    pub fn raw_uri(&self) -> &[u8] {
        &[]
    }
    /// `http.uri`
    pub fn uri(&self) -> &[u8] {
        &[]
    }
    /// Empty in HTTP/0.9.
    pub fn protocol(&self) -> &[u8] {
        &[]
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub line: RequestLine,
    pub headers: Headers,
}

impl Request {
    /// `http.host`: in lower case and without a port.
    pub fn host(&self) -> Option<Cow<'_, [u8]>> {
        None
    }
    /// `http.host.raw`
    pub fn raw_host(&self) -> Option<&[u8]> {
        None
    }
    /// Appends `http.start`.
    pub fn write_start(&self, out: &mut Vec<u8>) {}
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StatusLine {}

impl StatusLine {
    /// `http.response_line`: without its line end.
    pub fn raw(&self) -> &[u8] {
        &[]
    }
    pub fn protocol(&self) -> &[u8] {
        &[]
    }
    /// `http.stat_code`
    pub fn code(&self) -> &[u8] {
        &[]
    }
    /// `http.stat_msg`
    pub fn message(&self) -> &[u8] {
        &[]
    }
    pub fn status(&self) -> Option<u16> {
        None
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Response {
    pub line: StatusLine,
    pub headers: Headers,
}

impl Response {
    /// Appends `http.start`.
    pub fn write_start(&self, out: &mut Vec<u8>) {}
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Headers {}

impl Headers {
    /// `http.header.raw`: as sent, with the empty line that ends them.
    pub fn raw(&self) -> &[u8] {
        &[]
    }
    /// The value of a field, whatever its name's case: `http.user_agent`, `http.cookie` and the like.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        None
    }
    /// Names and values, with folds and repeats joined. `http.request_header` is each as `name: value`.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        std::iter::empty()
    }
    /// Appends `http.header`, which lacks Cookie (to the server) or Set-Cookie (to the client).
    pub fn write_normalized(&self, direction: Direction, out: &mut Vec<u8>) {}
    /// Appends `http.header_names`.
    pub fn write_names(&self, out: &mut Vec<u8>) {}
}
