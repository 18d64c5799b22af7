//! The buffers of HTTP.

use weir_protocols::http::{self, Event, Headers, Parser, Request, RequestLine, Response};
use weir_protocols::{Footprint, footprint};

use crate::matcher::Scene;
use crate::matcher::message::Message;
use crate::matcher::values::{Source, Values};
use crate::rule::{Buffer, Family, Stage};
use crate::{Direction, Limit};

enum Head {
    None,
    Request(Request),
    Response(Response),
}

impl Footprint for Head {
    fn footprint(&self) -> usize {
        match self {
            Self::None => 0,
            Self::Request(request) => request.footprint(),
            Self::Response(response) => response.footprint(),
        }
    }
}

/// The message that one direction is sending.
struct Side {
    message: Message,
    head: Head,
}

footprint!(Side: message, head);

pub struct Http {
    parser: Parser,
    sides: [Side; 2],
}

footprint!(Http: parser, sides);

impl Default for Http {
    fn default() -> Self {
        let side = |direction| Side { message: Message::new(Family::Http, direction), head: Head::None };
        Self { parser: Parser::default(), sides: Direction::BOTH.map(side) }
    }
}

impl Http {
    /// If the connection has become a tunnel, gives the count of the bytes that are already in it.
    pub fn feed(&mut self, scene: &mut Scene, bytes: &[u8]) -> Option<usize> {
        let (direction, mut tunnel) = (scene.direction, None);
        let side = &mut self.sides[direction as usize];
        self.parser.feed(direction, bytes, &mut |event| match event {
            Event::Tunnel { rest, .. } => tunnel = Some(rest.len()),
            event => side.take(scene, event),
        });
        if !matches!(side.head, Head::None) {
            side.message.revisit(scene, &side.head);
            if !side.message.wants_body(scene.set) {
                self.parser.skip_body(direction);
            }
        }
        tunnel
    }

    pub fn gap(&mut self, direction: Direction) {
        self.parser.gap(direction);
    }

    pub fn close(&mut self, scene: &mut Scene) {
        let side = &mut self.sides[scene.direction as usize];
        self.parser.close(scene.direction, &mut |event| side.take(scene, event));
    }
}

impl Side {
    fn take(&mut self, scene: &mut Scene, event: Event) {
        let Self { message, head } = self;
        match event {
            Event::RequestLine { line, .. } => {
                message.reset();
                *head = Head::None;
                message.advance(scene, line, Stage::Opening);
            }
            Event::Request { head: request, .. } => {
                *head = Head::Request(request);
                message.advance(scene, head, Stage::Head);
            }
            Event::Response { head: response, .. } => {
                message.reset();
                *head = Head::Response(response);
                message.advance(scene, head, Stage::Head);
            }
            Event::Body { data, .. } => message.add_body(scene, head, data),
            Event::Trailer { headers, .. } => {
                message.end_body(scene, head);
                message.reopen(scene.set);
                match head {
                    Head::Request(request) => request.headers = headers,
                    Head::Response(response) => response.headers = headers,
                    Head::None => {}
                }
                message.advance(scene, head, Stage::Head);
            }
            Event::End { .. } => {
                message.end_body(scene, head);
                message.reset();
                *head = Head::None;
            }
            Event::Limit(http::Limit::Head | http::Limit::Fields | http::Limit::Pipeline) => {
                scene.findings.meet(Limit::Buffer)
            }
            Event::Limit(_) if message.wants_body(scene.set) => scene.findings.meet(Limit::Decompression),
            Event::Limit(_) | Event::Malformed(_) | Event::Tunnel { .. } => {}
        }
    }
}

impl Source for RequestLine {
    fn fill(&self, buffer: Buffer, values: &mut Values) {
        match buffer {
            Buffer::RequestLine => values.add(self.raw()),
            Buffer::Method => values.add(self.method()),
            Buffer::Uri => values.add(self.uri()),
            Buffer::RawUri => values.add(self.raw_uri()),
            Buffer::Protocol if !self.protocol().is_empty() => values.add(self.protocol()),
            _ => {}
        }
    }
}

impl Source for Head {
    fn fill(&self, buffer: Buffer, values: &mut Values) {
        match (self, buffer) {
            (Self::None, _) => {}
            (Self::Request(request), _) if buffer.stage() == Stage::Opening => request.line.fill(buffer, values),
            (Self::Request(request), Buffer::Start) => values.write(|out| request.write_start(out)),
            (Self::Request(request), Buffer::Host) => values.add_all(request.host()),
            (Self::Request(request), Buffer::RawHost) => values.add_all(request.raw_host()),
            (Self::Request(request), _) => fill_from(&request.headers, Direction::ToServer, buffer, values),
            (Self::Response(response), Buffer::ResponseLine) => values.add(response.line.raw()),
            (Self::Response(response), Buffer::Protocol) => values.add(response.line.protocol()),
            (Self::Response(response), Buffer::StatusCode) => values.add(response.line.code()),
            (Self::Response(response), Buffer::StatusMessage) => values.add(response.line.message()),
            (Self::Response(response), Buffer::Start) => values.write(|out| response.write_start(out)),
            (Self::Response(response), _) => fill_from(&response.headers, Direction::ToClient, buffer, values),
        }
    }
}

fn fill_from(headers: &Headers, direction: Direction, buffer: Buffer, values: &mut Values) {
    match buffer {
        Buffer::Headers => values.write(|out| headers.write_normalized(direction, out)),
        Buffer::RawHeaders => values.add(headers.raw()),
        Buffer::HeaderNames => values.write(|out| headers.write_names(out)),
        Buffer::EachRequestHeader | Buffer::EachResponseHeader => {
            for (name, value) in headers.iter() {
                values.write(|out| [name, b": ", value].iter().for_each(|piece| out.extend_from_slice(piece)));
            }
        }
        Buffer::RequestField(name) | Buffer::ResponseField(name) | Buffer::Field(name) => {
            values.add_all(headers.get(name))
        }
        Buffer::Cookie => {
            values.add_all(headers.get(if direction == Direction::ToServer { "cookie" } else { "set-cookie" }))
        }
        _ => {}
    }
}
