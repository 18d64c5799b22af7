//! The clear part of a TLS connection.
//!
//! Records are never gathered: the bytes of handshake records go straight to the message layer, which copies only
//! a hello or a chain of certificates that does not arrive in one piece. Once a direction is encrypted, its bytes
//! are not looked at. Fingerprints and the fields of certificates are computed when they are asked for.
//!
//! The libraries for this want whole records and build every extension, and refuse hellos that servers accept.

mod certificate;
mod fingerprint;
mod hello;
mod messages;
#[cfg(test)]
pub(crate) mod tests;

pub use certificate::Certificate;
pub use hello::{ClientHello, ServerHello, Transport, Version};
pub use messages::MAX_MESSAGE;

use crate::Direction;
use crate::footprint;
use crate::reader::Reader;
use messages::Messages;

const CHANGE_CIPHER_SPEC: u8 = 20;
const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
const APPLICATION_DATA: u8 = 23;
const HEARTBEAT: u8 = 24;

const CLIENT_HELLO: u8 = 1;
const SERVER_HELLO: u8 = 2;
const CERTIFICATE: u8 = 11;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    /// A second one follows if the server asks for it.
    ClientHello(ClientHello),
    ServerHello(ServerHello),
    /// One certificate of the chain that the fed direction sent. The sender's own has index 0.
    Certificate {
        index: usize,
        certificate: Certificate<'a>,
    },
    /// Nothing more can be read in this direction.
    Encrypted,
    /// A hello or a chain is longer than [`MAX_MESSAGE`], and is skipped.
    Limit,
    /// A bad message is skipped. A bad record ends its direction's parsing.
    Malformed,
}

#[derive(Default)]
pub struct Parser {
    sides: [Side; 2],
    phase: Phase,
}

footprint!(Parser: sides);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Start,
    /// TLS 1.3 was offered and not yet accepted. A clear hello may still follow records that look encrypted.
    MayRetry,
    /// Each direction is clear until it changes its cipher.
    Clear,
    /// TLS 1.3 was accepted.
    Encrypted,
}

#[derive(Default)]
struct Side {
    header: [u8; 5],
    header_length: u8,
    /// What remains of the current record.
    remaining: u16,
    done: bool,
    messages: Messages,
}

footprint!(Side: messages);

impl Parser {
    pub fn feed(&mut self, direction: Direction, data: &[u8], sink: &mut impl FnMut(Event)) {
        let (side, phase) = (&mut self.sides[direction as usize], &mut self.phase);
        let mut reader = Reader(data);
        while !side.done && !reader.0.is_empty() {
            let mut last = None;
            if side.remaining == 0 {
                last = side.read_header(&mut reader).then(|| side.begin_record(direction, *phase)).flatten();
            } else {
                let mut piece = Reader(reader.take_up_to(side.remaining.into()));
                side.remaining -= piece.0.len() as u16;
                while side.header[0] == HANDSHAKE && !piece.0.is_empty() && last.is_none() {
                    side.messages.read(&mut piece, |message| report(message, direction, phase, sink));
                    if *phase == Phase::Encrypted && direction == Direction::ToClient {
                        last = Some(Event::Encrypted);
                    }
                }
            }
            if let Some(event) = last {
                side.finish();
                sink(event);
            }
        }
    }

    /// Bytes of this direction were lost, which ends its parsing.
    pub fn gap(&mut self, direction: Direction) {
        self.sides[direction as usize].finish();
    }

    /// Whether this direction will give no more events.
    pub fn is_done(&self, direction: Direction) -> bool {
        self.sides[direction as usize].done
    }
}

impl Side {
    fn finish(&mut self) {
        *self = Self { done: true, ..Self::default() };
    }

    /// Says whether the header is whole.
    fn read_header(&mut self, reader: &mut Reader) -> bool {
        let missing = &mut self.header[usize::from(self.header_length)..];
        let piece = reader.take_up_to(missing.len());
        missing[..piece.len()].copy_from_slice(piece);
        self.header_length = (self.header_length + piece.len() as u8) % 5;
        self.header_length == 0
    }

    /// Returns the direction's last event, if this record ends it.
    fn begin_record(&mut self, direction: Direction, phase: Phase) -> Option<Event<'static>> {
        let [kind, major, minor, high, low] = self.header;
        self.remaining = u16::from_be_bytes([high, low]);
        let opening = phase == Phase::Start && direction == Direction::ToServer;
        match (kind, major) {
            // Some servers ignore the version of a hello's record.
            (HANDSHAKE, _) | (ALERT | HEARTBEAT, 3) => None,
            // Such a record before the hello must not hide it.
            (CHANGE_CIPHER_SPEC, 3) if opening => None,
            (APPLICATION_DATA, 3) if self.remaining == 0 => None,
            (CHANGE_CIPHER_SPEC | APPLICATION_DATA, 3) => (phase != Phase::MayRetry).then_some(Event::Encrypted),
            // A hello in SSL 2's format has no extensions to read, but TLS may follow it.
            (0x80.., _) if direction == Direction::ToServer && minor == CLIENT_HELLO => {
                self.remaining = u16::from_be_bytes([kind & 0x7f, major]).saturating_sub(3);
                None
            }
            _ => Some(Event::Malformed),
        }
    }
}

/// Reports a handshake message, which is `None` if it was too long.
fn report(message: Option<&[u8]>, direction: Direction, phase: &mut Phase, sink: &mut impl FnMut(Event)) {
    let Some(message) = message else { return sink(Event::Limit) };
    let reported = match (message.first(), direction) {
        (Some(&CLIENT_HELLO), Direction::ToServer) => ClientHello::parse(message, Transport::Tcp).map(|hello| {
            if *phase == Phase::Start {
                *phase = if hello.version().is_1_3() { Phase::MayRetry } else { Phase::Clear };
            }
            sink(Event::ClientHello(hello));
        }),
        (Some(&SERVER_HELLO), Direction::ToClient) => ServerHello::parse(message).map(|hello| {
            *phase = match hello.version().is_1_3() {
                true if hello.asks_for_retry() => Phase::MayRetry,
                true => Phase::Encrypted,
                false => Phase::Clear,
            };
            sink(Event::ServerHello(hello));
        }),
        (Some(&CERTIFICATE), _) => report_chain(message, sink),
        _ => None,
    };
    if reported.is_none() {
        sink(Event::Malformed);
    }
}

fn report_chain(message: &[u8], sink: &mut impl FnMut(Event)) -> Option<()> {
    let mut chain = Reader(Reader(message.get(4..)?).prefixed(3)?);
    let mut index = 0;
    while !chain.0.is_empty() {
        let der = chain.prefixed(3).filter(|der| !der.is_empty())?;
        sink(Event::Certificate { index, certificate: Certificate { der } });
        index += 1;
    }
    Some(())
}
