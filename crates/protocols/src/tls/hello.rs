//! The two hellos. Each keeps its bytes and finds an extension when it is asked.

use std::fmt;

use super::CLIENT_HELLO;
use crate::footprint;
use crate::reader::Reader;

pub(super) const SERVER_NAME: u16 = 0;
pub(super) const ALPN: u16 = 16;
const SUPPORTED_VERSIONS: u16 = 43;

/// The random of a ServerHello that is a HelloRetryRequest (RFC 8446, 4.1.3).
pub(super) const RETRY_RANDOM: &[u8; 32] = b"\xcf\x21\xad\x74\xe5\x9a\x61\x11\xbe\x1d\x8c\x02\x1e\x65\xb8\x91\
                                             \xc2\xa2\x11\x16\x7a\xbb\x8c\x5e\x07\x9e\x09\xe2\xc8\xa8\x33\x9c";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Tcp,
    Quic,
    Dtls,
}

/// A version as on the wire. It prints as in EVE: `TLS 1.2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u16);

impl Version {
    /// Whether it is TLS 1.3 or one of its drafts.
    pub fn is_1_3(self) -> bool {
        matches!(self.0.to_be_bytes(), [3, 4] | [0x7f | 0xfb, _])
    }

    /// Grows with the version's date. DTLS counts downwards, and drafts have higher numbers than their standard.
    fn recency(self) -> (u8, u8) {
        match self.0.to_be_bytes() {
            [3, minor] => (minor, u8::MAX),
            [0x7f | 0xfb, draft] => (4, draft),
            [0xfe, minor] => (!minor, u8::MAX),
            _ => (0, 0),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0.to_be_bytes() {
            [0, 2] | [2, 0] => f.write_str("SSLv2"),
            [3, 0] => f.write_str("SSLv3"),
            [3, 1] => f.write_str("TLSv1"),
            [3, minor @ 2..=4] => write!(f, "TLS 1.{}", minor - 1),
            [0x7f, draft] => write!(f, "TLS 1.3 draft-{draft}"),
            [0xfb, draft] => write!(f, "TLS 1.3 draft-{draft}-fb"),
            [0xfe, minor @ (0xff | 0xfd | 0xfc)] => write!(f, "DTLS 1.{}", !minor),
            _ => write!(f, "{:#06x}", self.0),
        }
    }
}

/// Whether it is one of the values that clients add only to keep servers tolerant (RFC 8701).
pub(super) fn is_grease(value: u16) -> bool {
    value & 0x0f0f == 0x0a0a && value >> 8 == value & 0xff
}

/// The 16-bit numbers of a list, without GREASE.
pub(super) fn numbers(list: &[u8]) -> impl Iterator<Item = u16> {
    list.as_chunks().0.iter().map(|&pair| u16::from_be_bytes(pair)).filter(|&number| !is_grease(number))
}

/// What both hellos have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Hello {
    pub legacy_version: u16,
    random: [u8; 32],
    /// The cipher suites, then the extensions.
    lists: Vec<u8>,
    extensions_at: usize,
}

footprint!(Hello: lists);

impl Hello {
    /// `tail` is what follows the compression methods. Extensions that are cut off are read as far as they go.
    fn new(legacy_version: u16, random: [u8; 32], ciphers: &[u8], mut tail: Reader) -> Self {
        let length = tail.number(2).unwrap_or(0);
        let lists = [ciphers, tail.take_up_to(length)].concat();
        Self { legacy_version, random, lists, extensions_at: ciphers.len() }
    }

    pub fn ciphers(&self) -> impl Iterator<Item = u16> {
        numbers(&self.lists[..self.extensions_at])
    }

    fn extensions(&self) -> impl Iterator<Item = (u16, &[u8])> {
        let mut reader = Reader(&self.lists[self.extensions_at..]);
        std::iter::from_fn(move || Some((reader.u16()?, reader.prefixed(2)?)))
    }

    pub fn extension_kinds(&self) -> impl Iterator<Item = u16> {
        self.extensions().map(|(kind, _)| kind).filter(|&kind| !is_grease(kind))
    }

    fn extension(&self, wanted: u16) -> Option<Reader<'_>> {
        self.extensions().find_map(|(kind, data)| (kind == wanted).then_some(Reader(data)))
    }

    /// The list in an extension, whose length is `width` bytes wide. Empty if there is none.
    pub fn list(&self, kind: u16, width: usize) -> &[u8] {
        self.extension(kind).and_then(|mut data| data.prefixed(width)).unwrap_or_default()
    }

    fn alpn(&self) -> impl Iterator<Item = &[u8]> {
        Reader(self.list(ALPN, 2)).each_prefixed(1)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientHello(pub(super) Hello);

footprint!(ClientHello: 0);

impl ClientHello {
    /// Parses a handshake message, from its type byte on. With `Transport::Dtls` it has DTLS's header and cookie,
    /// and must be the whole message and not a fragment.
    pub fn parse(message: &[u8], transport: Transport) -> Option<Self> {
        let mut reader = Reader(message);
        reader.u8().filter(|&kind| kind == CLIENT_HELLO)?;
        let length = reader.number(3)?;
        if transport == Transport::Dtls {
            let _sequence = reader.u16()?;
            ((reader.number(3)?, reader.number(3)?) == (0, length)).then_some(())?;
        }
        let mut body = Reader(reader.take(length)?);
        let (version, random, _session) = (body.u16()?, body.array()?, body.prefixed(1)?);
        if transport == Transport::Dtls {
            let _cookie = body.prefixed(1)?;
        }
        let (ciphers, _compression) = (body.prefixed(2)?, body.prefixed(1)?);
        Some(Self(Hello::new(version, random, ciphers, body)))
    }

    /// The first host name, as it was sent.
    pub fn sni(&self) -> Option<&[u8]> {
        let mut names = self.0.extension(SERVER_NAME)?;
        // Some servers ignore the list's length, so a wrong one must not hide the name.
        names.u16()?;
        std::iter::from_fn(|| Some((names.u8()?, names.prefixed(2)?)))
            .find_map(|(kind, name)| (kind == 0 && !name.is_empty()).then_some(name))
    }

    pub fn alpn(&self) -> impl Iterator<Item = &[u8]> {
        self.0.alpn()
    }

    /// The highest version offered.
    pub fn version(&self) -> Version {
        self.versions().max_by_key(|version| version.recency()).unwrap_or(Version(self.0.legacy_version))
    }

    /// What the supported_versions extension lists.
    pub fn versions(&self) -> impl Iterator<Item = Version> {
        numbers(self.0.list(SUPPORTED_VERSIONS, 1)).map(Version)
    }

    pub fn random(&self) -> &[u8] {
        &self.0.random
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerHello(pub(super) Hello);

footprint!(ServerHello: 0);

impl ServerHello {
    pub(super) fn parse(message: &[u8]) -> Option<Self> {
        let mut body = Reader(message.get(4..)?);
        let (version, random) = (body.u16()?, body.array()?);
        // The drafts of TLS 1.3 that put their number here had neither a session nor compression.
        let cipher = if version >> 8 == 0x7f { body.take(2)? } else { body.prefixed(1).and(body.take(3))? };
        Some(Self(Hello::new(version, random, &cipher[..2], body)))
    }

    /// The version chosen.
    pub fn version(&self) -> Version {
        Version(self.0.extension(SUPPORTED_VERSIONS).and_then(|mut data| data.u16()).unwrap_or(self.0.legacy_version))
    }

    pub fn alpn(&self) -> Option<&[u8]> {
        self.0.alpn().next()
    }

    pub fn random(&self) -> &[u8] {
        &self.0.random
    }

    /// Whether it is a HelloRetryRequest, after which both hellos are sent again.
    pub fn asks_for_retry(&self) -> bool {
        self.0.random == *RETRY_RANDOM
    }
}
