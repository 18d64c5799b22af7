//! HTTP/0.9 to 1.1, read as leniently as servers and browsers read it.
//!
//! Each direction is a state machine (`side`) that takes bytes cut anywhere and gives the same events. It copies a
//! head once, into the value that is handed over; a body that is not compressed is passed on as slices of the
//! input. Between messages nothing is held on the heap. What cannot begin a message is skipped until something
//! does, which also picks up a connection midstream or after a gap. The two directions share only the numbering of
//! transactions (`exchange`).
//!
//! `httparse` is strict where an inspector must not be (spaces in URIs, folds, odd names), and cannot resume.

mod body;
mod exchange;
mod gather;
mod gzip;
mod head;
mod headers;
mod inflate;
mod side;
#[cfg(test)]
pub(crate) mod tests;
mod uri;

pub use exchange::MAX_PIPELINE;
pub use gather::MAX_HEAD;
pub use head::{Request, RequestLine, Response, StatusLine};
pub use headers::{Headers, MAX_FIELDS};
pub use inflate::{FREE_DECODED, MAX_DECODED, MAX_ENCODINGS, MAX_RATIO};

use crate::Direction;
use crate::footprint;
use exchange::Exchange;
use side::Side;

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
    /// The next piece of a body, without its chunking, gzip and deflate. Never empty.
    ///
    /// An answer without a head (HTTP/0.9) is all body. If a status line turns up in it after all, a `Response` of
    /// the same transaction follows, and the body starts afresh. What follows the `End` of a 204 or 304 that
    /// claimed a body is reported likewise, under that transaction.
    Body {
        transaction: u64,
        data: &'a [u8],
    },
    /// The fields after a chunked body, if there are any.
    Trailer {
        transaction: u64,
        headers: Headers,
    },
    /// A message whose head was lost in a gap has none.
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
    /// A first line, or the fields together, exceed [`MAX_HEAD`]. What fits is still reported.
    Head,
    /// There are more than [`MAX_FIELDS`] lines of fields.
    Fields,
    /// More than [`MAX_PIPELINE`] HEAD and CONNECT requests await their answers.
    Pipeline,
    /// A response's head is written so that clients disagree on how to decode its body.
    Ambiguity,
    /// A body is in LZMA, which is not undone and which no common client asks for.
    Coding,
    /// A body is compressed more than [`MAX_ENCODINGS`] times.
    Encodings,
    /// A body inflates to more than [`MAX_DECODED`].
    DecodedSize,
    /// A body inflates to more than [`FREE_DECODED`] plus [`MAX_RATIO`] times its size.
    DecodedRatio,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Malformed {
    /// Something else came where a message should begin.
    StartLine,
    /// Content-Length is not a number, or contradicts itself or Transfer-Encoding.
    Length,
    Chunk,
    /// The rest of the body is passed on as it is.
    Compression,
}

#[derive(Default)]
pub struct Parser {
    sides: [Side; 2],
    exchange: Exchange,
}

footprint!(Parser: sides, exchange);

impl Parser {
    pub fn feed(&mut self, direction: Direction, data: &[u8], sink: &mut impl FnMut(Event)) {
        self.sides[direction as usize].feed(direction, &mut self.exchange, data, sink);
    }

    /// Bytes of this direction were lost. A response's body is still reported, unless it is compressed.
    pub fn gap(&mut self, direction: Direction) {
        self.sides[direction as usize].gap(direction);
        self.exchange.gap(direction);
    }

    /// Reports and ends a message that is still open.
    pub fn close(&mut self, direction: Direction, sink: &mut impl FnMut(Event)) {
        self.sides[direction as usize].close(direction, &mut self.exchange, sink);
    }

    /// From now on no message of this direction has its body decoded or reported.
    pub fn ignore_bodies(&mut self, direction: Direction) {
        self.sides[direction as usize].ignores_bodies = true;
        self.skip_body(direction);
    }

    /// The rest of the current body is not wanted, as when a depth is reached.
    pub fn skip_body(&mut self, direction: Direction) {
        self.sides[direction as usize].skip_body();
    }
}
