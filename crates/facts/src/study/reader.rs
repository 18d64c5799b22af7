//! Reads a recognised application for its host name and its records.

use std::collections::VecDeque;
use std::sync::Arc;

use weir_protocols::apps::{Carrier, google_quic_host};
use weir_protocols::tls::{ClientHello, Transport};
use weir_protocols::{Direction, dns, http, quic, tls};
use weir_protocols::{Footprint, footprint};

use super::{DnsRecord, HttpRecord, TlsRecord, Transaction, host};
use crate::{App, Records};

/// Records keep a connection from being offloaded, so those of HTTP and TLS end after this much of it.
const MAX_RECORDED_BYTES: usize = 1 << 20;
const MAX_HTTP_RECORDS: u64 = 100;

/// What the client's first message says.
#[derive(Default)]
pub struct Opening {
    pub host: Option<Arc<str>>,
    pub ja4: Option<Arc<str>>,
}

pub struct Reader {
    parser: Parser,
    /// The direction of requests, which a connection that was picked up late may have the wrong way round.
    client: Direction,
    /// None until the first message is whole, or cannot become so.
    pub opening: Option<Opening>,
    pub is_recording: bool,
    bytes: usize,
}

footprint!(Reader: parser);

enum Parser {
    None,
    Tls(Box<tls::Parser>, Option<Box<TlsRecord>>),
    /// With the requests that wait for their responses.
    Http(Box<http::Parser>, VecDeque<(u64, HttpRecord)>),
    Quic(Box<quic::Initials>),
    DnsDatagrams,
    DnsStreams(Box<[dns::Stream; 2]>),
}

impl Footprint for Parser {
    fn footprint(&self) -> usize {
        match self {
            Self::None | Self::DnsDatagrams => 0,
            Self::Tls(parser, record) => parser.footprint() + record.footprint(),
            Self::Http(parser, waiting) => {
                parser.footprint() + waiting.footprint() + waiting.iter().map(|(_, one)| one.footprint()).sum::<usize>()
            }
            Self::Quic(initials) => initials.footprint(),
            Self::DnsStreams(streams) => streams.footprint(),
        }
    }
}

impl Opening {
    fn of_hello(hello: &ClientHello, transport: Transport) -> Self {
        Self { host: hello.sni().and_then(host::of_authority), ja4: Some(hello.ja4(transport).into()) }
    }

    fn named(host: Option<Arc<str>>) -> Self {
        Self { host, ja4: None }
    }
}

impl Reader {
    /// `first` is what the application was recognised by, and went in `direction`.
    pub fn new(app: App, carrier: Carrier, records: Records, direction: Direction, first: &[u8]) -> Self {
        let (parser, is_recording) = match app {
            App::Tls => (Parser::Tls(Box::default(), None), records.tls),
            App::Http => {
                let mut parser = Box::<http::Parser>::default();
                Direction::BOTH.into_iter().for_each(|direction| parser.ignore_bodies(direction));
                (Parser::Http(parser, VecDeque::new()), records.http)
            }
            App::Quic => (Parser::Quic(Box::default()), false),
            App::Dns if carrier == Carrier::Udp => (Parser::DnsDatagrams, records.dns),
            App::Dns => (Parser::DnsStreams(Box::default()), records.dns),
            _ => (Parser::None, false),
        };
        let client = match (app, first) {
            (App::Http, [b'H', b'T', b'T', b'P', b'/', ..]) | (App::Tls, [22, _, _, _, _, 2, ..]) => direction.other(),
            (App::Http, _) | (App::Tls, [22, _, _, _, _, 1, ..]) => direction,
            _ => Direction::ToServer,
        };
        let opening = matches!(parser, Parser::None).then(Opening::default);
        Self { parser, client, opening, is_recording, bytes: 0 }
    }

    /// Takes the next bytes or the next datagram, behind which `missing` bytes were lost.
    pub fn feed(&mut self, direction: Direction, data: &[u8], missing: usize, out: &mut Vec<Transaction>) {
        let direction = if direction == self.client { Direction::ToServer } else { Direction::ToClient };
        let (opening, is_recording) = (&mut self.opening, self.is_recording);
        let mut read_dns = |message: &[u8]| {
            let message = dns::Message::parse(message);
            let name = message.as_ref().and_then(|message| message.questions.first());
            opening.get_or_insert_with(|| Opening::named(name.and_then(|question| host::clean(&question.name))));
            out.extend(message.filter(|_| is_recording).as_ref().and_then(DnsRecord::of).map(Transaction::Dns));
        };
        match &mut self.parser {
            Parser::None => {}
            Parser::DnsDatagrams => read_dns(data),
            Parser::DnsStreams(streams) => {
                streams[direction as usize].feed(data, &mut read_dns);
                if missing > 0 {
                    streams[direction as usize].gap();
                }
            }
            Parser::Quic(initials) if direction == Direction::ToServer && self.opening.is_none() => {
                self.opening = match initials.feed(data) {
                    quic::Progress::Hello(hello) => Some(Opening::of_hello(&hello, Transport::Quic)),
                    quic::Progress::Failed => Some(Opening::default()),
                    quic::Progress::More => None,
                    // A packet that cannot be read is skipped by the server too, so the hello may yet come.
                    quic::Progress::NotQuic => google_quic_host(data).map(host::of_authority).map(Opening::named),
                };
            }
            Parser::Quic(_) => {}
            Parser::Tls(..) | Parser::Http(..) => {
                let is_over = self.read_tls(direction, data, missing) || self.read_http(direction, data, missing, out);
                self.bytes = self.bytes.saturating_add(data.len() + missing);
                if is_over || self.bytes > MAX_RECORDED_BYTES {
                    self.finish(out);
                }
            }
        }
    }

    /// Whether there is nothing more to record.
    fn read_tls(&mut self, direction: Direction, data: &[u8], missing: usize) -> bool {
        let Parser::Tls(parser, record) = &mut self.parser else { return false };
        let mut has_certificate = false;
        parser.feed(direction, data, &mut |event| match (direction, event) {
            (Direction::ToServer, tls::Event::ClientHello(hello)) => {
                self.opening.get_or_insert_with(|| Opening::of_hello(&hello, Transport::Tcp));
                if self.is_recording {
                    record.get_or_insert_default().add_client(&hello);
                }
            }
            (Direction::ToClient, tls::Event::ServerHello(hello)) if self.is_recording => {
                record.get_or_insert_default().add_server(&hello);
            }
            (Direction::ToClient, tls::Event::Certificate { index: 0, certificate }) if self.is_recording => {
                record.get_or_insert_default().add_certificate(&certificate);
                has_certificate = true;
            }
            _ => {}
        });
        if missing > 0 {
            parser.gap(direction);
        }
        if parser.is_done(Direction::ToServer) {
            self.opening.get_or_insert_default();
        }
        has_certificate || parser.is_done(Direction::ToClient) && self.opening.is_some()
    }

    /// Whether there is nothing more to record.
    fn read_http(&mut self, direction: Direction, data: &[u8], missing: usize, out: &mut Vec<Transaction>) -> bool {
        let Parser::Http(parser, waiting) = &mut self.parser else { return false };
        let mut is_over = false;
        parser.feed(direction, data, &mut |event| match event {
            http::Event::Request { transaction, head } => {
                self.opening.get_or_insert_with(|| Opening::named(head.host().as_deref().and_then(host::of_authority)));
                if self.is_recording && transaction < MAX_HTTP_RECORDS {
                    waiting.push_back((transaction, HttpRecord::of(&head)));
                }
            }
            http::Event::Response { transaction, head } if self.is_recording && transaction < MAX_HTTP_RECORDS => {
                if matches!(head.line.status(), Some(100 | 102..200)) {
                    return;
                }
                let at = waiting.iter().position(|&(number, _)| number == transaction);
                let (_, request) = at.and_then(|at| waiting.remove(at)).unwrap_or_default();
                out.push(Transaction::Http(request.answered(&head)));
                is_over |= transaction + 1 == MAX_HTTP_RECORDS;
            }
            http::Event::Tunnel { .. } => is_over = true,
            _ => {}
        });
        if missing > 0 {
            parser.gap(direction);
            if direction == Direction::ToServer {
                self.opening.get_or_insert_default();
            }
        }
        is_over
    }

    /// Reports what is still open, and ends the records.
    pub fn finish(&mut self, out: &mut Vec<Transaction>) {
        self.is_recording = false;
        match &mut self.parser {
            Parser::Tls(_, record) => out.extend(record.take().map(Transaction::Tls)),
            Parser::Http(_, waiting) => out.extend(waiting.drain(..).map(|(_, record)| Transaction::Http(record))),
            _ => {}
        }
    }
}
