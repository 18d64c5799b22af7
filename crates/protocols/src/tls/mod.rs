//! The clear part of a TLS connection. The signatures here are final; the bodies follow.
#![allow(unused_variables)]

use crate::Direction;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    ClientHello(ClientHello),
    ServerHello(ServerHello),
    /// One certificate of the chain that the fed direction sent. The sender's own has index 0.
    Certificate {
        index: usize,
        certificate: Certificate<'a>,
    },
    /// Nothing more can be read in this direction.
    Encrypted,
    /// A handshake message is too long to be read.
    Limit,
    Malformed,
}

#[derive(Default)]
pub struct Parser {}

impl Parser {
    pub fn feed(&mut self, direction: Direction, data: &[u8], sink: &mut impl FnMut(Event)) {}
    /// Bytes of this direction were lost, which ends its parsing.
    pub fn gap(&mut self, direction: Direction) {}
    /// Whether this direction will give no more events.
    pub fn is_done(&self, direction: Direction) -> bool {
        false
    }
    /// The bytes held on the heap.
    pub fn memory(&self) -> usize {
        0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Tcp,
    Quic,
    Dtls,
}

/// A version as on the wire. It prints as in EVE: `TLS 1.2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u16);

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientHello {}

impl ClientHello {
    /// Parses a handshake message, from its type byte on. With `Transport::Dtls` it has DTLS's header and cookie.
    pub fn parse(message: &[u8], transport: Transport) -> Option<Self> {
        None
    }
    pub fn sni(&self) -> Option<&[u8]> {
        None
    }
    pub fn alpn(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::empty()
    }
    /// The highest version offered.
    pub fn version(&self) -> Version {
        Version(0)
    }
    /// What the supported_versions extension lists.
    pub fn versions(&self) -> impl Iterator<Item = Version> {
        std::iter::empty()
    }
    pub fn random(&self) -> &[u8] {
        &[]
    }
    pub fn ja3_string(&self) -> String {
        String::new()
    }
    pub fn ja3_hash(&self) -> String {
        String::new()
    }
    pub fn ja4(&self, transport: Transport) -> String {
        String::new()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerHello {}

impl ServerHello {
    /// The version chosen.
    pub fn version(&self) -> Version {
        Version(0)
    }
    pub fn alpn(&self) -> Option<&[u8]> {
        None
    }
    pub fn random(&self) -> &[u8] {
        &[]
    }
    pub fn ja3s_string(&self) -> String {
        String::new()
    }
    pub fn ja3s_hash(&self) -> String {
        String::new()
    }
}

/// An X.509 certificate. Each field is read when it is asked for, and is `None` if it is malformed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Certificate<'a> {
    pub der: &'a [u8],
}

impl<'a> Certificate<'a> {
    /// As `C=US, O=Example, CN=example.org`.
    pub fn subject(&self) -> Option<String> {
        None
    }
    pub fn issuer(&self) -> Option<String> {
        None
    }
    /// As `0A:1B`.
    pub fn serial(&self) -> Option<String> {
        None
    }
    /// SHA-1, as `0a:1b`.
    pub fn fingerprint(&self) -> String {
        String::new()
    }
    /// Not before and not after, in seconds since 1970.
    pub fn validity(&self) -> Option<(i64, i64)> {
        None
    }
    pub fn alt_names(&self) -> Vec<String> {
        Vec::new()
    }
}
