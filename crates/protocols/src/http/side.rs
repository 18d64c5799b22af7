//! The state machine of one direction.

use std::mem::take;

use super::body::{Content, Framing, Step};
use super::exchange::{Exchange, Special};
use super::gather::{Gather, without_end};
use super::headers::is_space;
use super::{Event, Headers, Limit, Malformed, Request, RequestLine, Response, StatusLine};
use crate::Direction;
use crate::reader::Reader;
use crate::{Footprint, footprint};

#[derive(Default)]
pub struct Side {
    state: State,
    gather: Gather,
    content: Content,
    transaction: u64,
    /// Whether the transaction still needs its `End`.
    open: bool,
    /// Whether the client waits for leave to send the body.
    expects: bool,
    /// The last response claimed a body that its status rules out. Some clients read it all the same.
    has_stray_body: bool,
    pub ignores_bodies: bool,
}

footprint!(Side: state, gather, content);

#[derive(Default)]
enum State {
    /// Where a message should begin.
    #[default]
    Start,
    /// Among other bytes, looking for a message.
    Lost,
    StatusLine,
    RequestFields(Box<RequestLine>),
    ResponseFields(Box<StatusLine>),
    Body(Framing),
    Trailer,
}

impl Footprint for State {
    fn footprint(&self) -> usize {
        match self {
            Self::RequestFields(line) => line.footprint(),
            Self::ResponseFields(line) => line.footprint(),
            _ => 0,
        }
    }
}

impl Side {
    pub fn feed(&mut self, direction: Direction, exchange: &mut Exchange, data: &[u8], sink: &mut impl FnMut(Event)) {
        let reader = &mut Reader(data);
        while !reader.0.is_empty() && !exchange.tunnel {
            match self.state {
                // A client that waited for leave to send its body, and got an error, goes on to its next request.
                State::Body(_) if self.expects && exchange.last_refused => {
                    self.end(sink);
                    self.state = State::Lost;
                }
                State::Body(framing) => self.read_body(framing, direction, reader, sink),
                State::Start | State::Lost if direction == Direction::ToServer => {
                    self.read_request_line(exchange, reader, sink)
                }
                State::Start => self.read_response_start(exchange, reader, sink),
                State::Lost => self.seek_response(exchange, reader, sink),
                State::StatusLine => {
                    if let Some(line) = self.gather.line(reader, |_| sink(Event::Limit(Limit::Head))) {
                        self.begin_response(&line, exchange);
                    }
                }
                State::RequestFields(_) | State::ResponseFields(_) | State::Trailer => {
                    if let Some(fields) = self.gather.lines(reader, |_| sink(Event::Limit(Limit::Head))) {
                        self.finish_fields(fields.into_owned(), direction, exchange, reader.0, sink);
                    }
                }
            }
        }
    }

    pub fn gap(&mut self, direction: Direction) {
        match (&self.state, &self.content) {
            (State::Body(Framing::UntilClose), Content::Plain) => return,
            (_, Content::Plain) if direction == Direction::ToClient => {}
            _ => self.skip_body(),
        }
        (self.state, self.gather, self.expects) = (State::Lost, Gather::default(), false);
    }

    pub fn close(&mut self, direction: Direction, exchange: &mut Exchange, sink: &mut impl FnMut(Event)) {
        if exchange.tunnel {
            return;
        }
        // A server may act on a head that the end of the stream cuts short.
        let in_first_line = direction == Direction::ToServer && matches!(self.state, State::Start | State::Lost);
        if in_first_line && !self.gather.bytes.is_empty() {
            let line = take(&mut self.gather).bytes;
            self.begin_request(&line, exchange, sink);
        } else if matches!(self.state, State::StatusLine) {
            let line = take(&mut self.gather).bytes;
            self.begin_response(&line, exchange);
        }
        let fields = take(&mut self.gather).bytes;
        if matches!(self.state, State::RequestFields(_) | State::ResponseFields(_) | State::Trailer) {
            self.finish_fields(fields, direction, exchange, &[], sink);
        }
        self.end(sink);
    }

    pub fn skip_body(&mut self) {
        self.content = Content::Unwanted;
    }

    fn read_request_line(&mut self, exchange: &mut Exchange, reader: &mut Reader, sink: &mut impl FnMut(Event)) {
        let is_lost = matches!(self.state, State::Lost);
        let overflow = |kept: &[u8]| {
            if !is_lost || RequestLine::parse(kept).is_some() {
                sink(Event::Limit(Limit::Head));
            }
        };
        if let Some(line) = self.gather.line(reader, overflow) {
            self.begin_request(&line, exchange, sink);
        }
    }

    fn begin_request(&mut self, line: &[u8], exchange: &mut Exchange, sink: &mut impl FnMut(Event)) {
        let (text, is_lost) = (without_end(line), matches!(self.state, State::Lost));
        let Some(line) = (if is_lost { RequestLine::find(text) } else { RequestLine::parse(text) }) else {
            if !is_lost && !text.iter().all(|&byte| is_space(byte)) {
                self.state = State::Lost;
                sink(Event::Malformed(Malformed::StartLine));
            }
            return;
        };
        self.end(sink);
        let (transaction, has_room) = exchange.ask(line.method());
        if !has_room {
            sink(Event::Limit(Limit::Pipeline));
        }
        sink(Event::RequestLine { transaction, line: &line });
        (self.transaction, self.state) = (transaction, State::RequestFields(Box::new(line)));
    }

    /// Browsers take whatever begins with `http` for a status line, and anything else for a body.
    fn read_response_start(&mut self, exchange: &mut Exchange, reader: &mut Reader, sink: &mut impl FnMut(Event)) {
        let held = &mut self.gather.bytes;
        if held.is_empty() {
            reader.take(reader.0.iter().take_while(|&&byte| byte == 0 || is_space(byte)).count());
            if reader.0.starts_with(b"HTTP") {
                self.state = State::StatusLine;
                return;
            }
        }
        let Some(next) = reader.0.first() else { return };
        if b"HTTP".get(held.len()) == Some(&next.to_ascii_uppercase()) {
            held.extend(reader.u8());
            if held.len() == b"HTTP".len() {
                self.state = State::StatusLine;
            }
            return;
        }
        let held = take(held);
        sink(Event::Malformed(Malformed::StartLine));
        if let Some(transaction) = exchange.waiting().or(self.has_stray_body.then_some(self.transaction)) {
            (self.transaction, self.open) = (transaction, true);
            self.content = if self.ignores_bodies { Content::Unwanted } else { Content::Plain };
            self.content.report(transaction, &held, sink);
        }
        self.state = State::Lost;
    }

    /// Holding bytes back could hide the end of a body, so the start of a status line is reported as body too.
    fn seek_response(&mut self, exchange: &mut Exchange, reader: &mut Reader, sink: &mut impl FnMut(Event)) {
        let before = reader.0;
        let found = self.gather.seek_status(reader);
        self.content.report(self.transaction, &before[..before.len() - reader.0.len()], sink);
        if found {
            self.open &= exchange.begin_answer() != self.transaction;
            self.end(sink);
            self.state = State::StatusLine;
        }
    }

    fn begin_response(&mut self, line: &[u8], exchange: &mut Exchange) {
        (self.transaction, self.has_stray_body) = (exchange.begin_answer(), false);
        let mut text = without_end(line);
        // Browsers end it at a bare CR too, and fields follow.
        if let Some(end) = memchr::memchr(b'\r', text) {
            (text, self.gather.bytes) = (&line[..end], line[end + 1..].into());
        }
        self.state = State::ResponseFields(Box::new(StatusLine::parse(text)));
    }

    fn finish_fields(
        &mut self,
        fields: Vec<u8>,
        direction: Direction,
        exchange: &mut Exchange,
        rest: &[u8],
        sink: &mut impl FnMut(Event),
    ) {
        let (transaction, headers) = (self.transaction, Headers::parse(fields, direction));
        if headers.too_many {
            sink(Event::Limit(Limit::Fields));
        }
        match take(&mut self.state) {
            State::RequestFields(line) => {
                let framing = Framing::of(&headers, sink).unwrap_or(Framing::Length(0));
                self.begin_body(framing, &headers, sink);
                self.expects = headers.get("expect").is_some_and(|what| what.eq_ignore_ascii_case(b"100-continue"));
                sink(Event::Request { transaction, head: Request { line: *line, headers } });
            }
            State::ResponseFields(line) => {
                self.finish_response(Response { line: *line, headers }, exchange, rest, sink)
            }
            _ if headers.iter().next().is_some() => sink(Event::Trailer { transaction, headers }),
            _ => {}
        }
        if matches!(self.state, State::Start) {
            self.end(sink);
        }
    }

    fn finish_response(&mut self, head: Response, exchange: &mut Exchange, rest: &[u8], sink: &mut impl FnMut(Event)) {
        let (transaction, status) = (self.transaction, head.line.status().unwrap_or(200));
        if status < 200 && status != 101 {
            return sink(Event::Response { transaction, head });
        }
        if head.headers.is_ambiguous() {
            sink(Event::Limit(Limit::Ambiguity));
        }
        let framing = Framing::of(&head.headers, sink);
        self.has_stray_body = matches!(status, 204 | 304) && framing.is_some() && !self.ignores_bodies;
        let framing = match (exchange.answer(transaction, status), status, framing) {
            (Some(Special::Connect), 200..300, _) | (_, 101, None | Some(Framing::Length(0))) => {
                exchange.tunnel = true;
                Framing::Length(0)
            }
            (Some(Special::Head), ..) | (_, 204 | 304, _) => Framing::Length(0),
            _ => framing.unwrap_or(Framing::UntilClose),
        };
        self.begin_body(framing, &head.headers, sink);
        sink(Event::Response { transaction, head });
        if exchange.tunnel {
            self.end(sink);
            sink(Event::Tunnel { transaction, rest });
        }
    }

    fn begin_body(&mut self, framing: Framing, headers: &Headers, sink: &mut impl FnMut(Event)) {
        self.open = true;
        if framing != Framing::Length(0) {
            self.state = State::Body(framing);
            self.content = if self.ignores_bodies { Content::Unwanted } else { Content::of(headers, sink) };
        }
    }

    fn read_body(&mut self, framing: Framing, direction: Direction, reader: &mut Reader, sink: &mut impl FnMut(Event)) {
        self.expects = false;
        let (data, step) = framing.advance(reader, sink);
        self.content.report(self.transaction, data, sink);
        match step {
            Step::Next(framing) => self.state = State::Body(framing),
            Step::Done => self.end(sink),
            Step::Trailer => self.state = State::Trailer,
            Step::NotChunked => {
                sink(Event::Malformed(Malformed::Chunk));
                if direction == Direction::ToClient {
                    // A client that ignores the claim of chunking shows the bytes as they are.
                    self.state = State::Body(Framing::UntilClose);
                } else {
                    self.end(sink);
                    self.state = State::Lost;
                }
            }
        }
    }

    fn end(&mut self, sink: &mut impl FnMut(Event)) {
        (self.state, self.content, self.expects) = (State::Start, Content::Unwanted, false);
        if take(&mut self.open) {
            sink(Event::End { transaction: self.transaction });
        }
    }
}
