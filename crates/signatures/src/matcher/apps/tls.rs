//! The buffers of TLS handshakes, over TCP and in QUIC.

use weir_protocols::quic::{Initials, Progress};
use weir_protocols::tls::{Certificate, ClientHello, Event, Parser, ServerHello, Transport};
use weir_protocols::{Footprint, footprint};

use crate::matcher::Scene;
use crate::matcher::message::Message;
use crate::matcher::values::{Source, Values};
use crate::rule::{Buffer, Family, Stage};
use crate::{Direction, Limit};

/// What one side has said.
#[derive(Default)]
struct Said {
    client: Option<(ClientHello, Transport)>,
    server: Option<ServerHello>,
    /// Its own certificate, and the latest of its chain.
    own: Vec<u8>,
    latest: Vec<u8>,
    is_encrypted: bool,
}

impl Footprint for Said {
    fn footprint(&self) -> usize {
        self.client.as_ref().map_or(0, |(hello, _)| hello.footprint())
            + self.server.footprint()
            + self.own.footprint()
            + self.latest.footprint()
    }
}

pub struct Handshake {
    parser: Parser,
    sides: [(Message, Said); 2],
}

impl Footprint for Handshake {
    fn footprint(&self) -> usize {
        let sides = self.sides.iter().map(|(message, said)| message.footprint() + said.footprint());
        self.parser.footprint() + sides.sum::<usize>()
    }
}

impl Default for Handshake {
    fn default() -> Self {
        let side = |direction| (Message::new(Family::Tls, direction), Said::default());
        Self { parser: Parser::default(), sides: Direction::BOTH.map(side) }
    }
}

impl Handshake {
    /// True once both sides have said hello, and then begun to encrypt.
    pub fn feed(&mut self, scene: &mut Scene, bytes: &[u8]) -> bool {
        let (message, said) = &mut self.sides[scene.direction as usize];
        self.parser.feed(scene.direction, bytes, &mut |event| {
            let stage = if matches!(event, Event::Certificate { .. }) { Stage::Head } else { Stage::Opening };
            match event {
                Event::ClientHello(hello) => said.client = Some((hello, Transport::Tcp)),
                Event::ServerHello(hello) => said.server = Some(hello),
                Event::Certificate { index, certificate } => {
                    certificate.der.clone_into(&mut said.latest);
                    if index == 0 {
                        certificate.der.clone_into(&mut said.own);
                    }
                }
                Event::Encrypted => return said.is_encrypted = said.client.is_some() || said.server.is_some(),
                Event::Limit => return scene.findings.meet(Limit::Buffer),
                Event::Malformed => return,
            }
            // A second hello may name another server.
            if stage == Stage::Opening {
                message.reopen(scene.set);
            }
            message.advance(scene, said, stage);
        });
        message.revisit(scene, said);
        self.sides.iter().all(|(_, said)| said.is_encrypted)
    }

    pub fn gap(&mut self, direction: Direction) {
        self.parser.gap(direction);
    }
}

#[derive(Default)]
pub struct Quic(Initials);

footprint!(Quic: 0);

impl Quic {
    /// True once there is no more to learn.
    pub fn feed(&mut self, scene: &mut Scene) -> bool {
        match (scene.direction == Direction::ToServer).then(|| self.0.feed(scene.datagram)) {
            Some(Progress::Hello(hello)) => {
                let said = Said { client: Some((hello, Transport::Quic)), ..Said::default() };
                Message::new(Family::Quic, Direction::ToServer).advance(scene, &said, Stage::Opening);
                true
            }
            progress => progress == Some(Progress::Failed),
        }
    }
}

impl Source for Said {
    fn fill(&self, buffer: Buffer, values: &mut Values) {
        let (client, server) = (self.client.as_ref().map(|client| &client.0), self.server.as_ref());
        let (random, own) =
            (client.map(ClientHello::random).or(server.map(ServerHello::random)), Certificate { der: &self.own });
        match buffer {
            Buffer::Sni | Buffer::QuicSni => values.add_all(client.and_then(ClientHello::sni)),
            Buffer::Alpn => {
                values.add_all(client.into_iter().flat_map(ClientHello::alpn).chain(server.and_then(ServerHello::alpn)))
            }
            Buffer::Random => values.add_all(random),
            Buffer::RandomTime => values.add_all(random.and_then(|random| random.get(..4))),
            Buffer::RandomBytes => values.add_all(random.and_then(|random| random.get(4..))),
            Buffer::Ja3Hash => values.add_all(client.map(ClientHello::ja3_hash)),
            Buffer::Ja3String => values.add_all(client.map(ClientHello::ja3_string)),
            Buffer::Ja3sHash => values.add_all(server.map(ServerHello::ja3s_hash)),
            Buffer::Ja3sString => values.add_all(server.map(ServerHello::ja3s_string)),
            Buffer::Ja4 => values.add_all(self.client.as_ref().map(|(hello, transport)| hello.ja4(*transport))),
            Buffer::TlsVersion => {
                let version = client.map(ClientHello::version).or(server.map(ServerHello::version));
                values.add_all(version.map(|version| version.0.to_be_bytes()));
            }
            Buffer::HelloType => values.add_all(client.map(|_| [1]).or(server.map(|_| [2]))),
            Buffer::Subject => values.add_all(own.subject()),
            Buffer::Issuer => values.add_all(own.issuer()),
            Buffer::Serial => values.add_all(own.serial()),
            Buffer::Fingerprint => values.add(own.fingerprint()),
            Buffer::AltNames => values.add_all(own.alt_names()),
            Buffer::Certificates => values.add(&self.latest),
            _ => {}
        }
    }
}
