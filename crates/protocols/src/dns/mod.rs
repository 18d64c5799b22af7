//! DNS messages. The signatures here are final; the bodies follow.
#![allow(unused_variables)]

use std::net::{Ipv4Addr, Ipv6Addr};

/// Labels joined by dots, in the case that was sent and without a final dot: `dns.query`.
pub type Name = Vec<u8>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    pub id: u16,
    pub flags: u16,
    pub questions: Vec<Question>,
    pub answers: Vec<Record>,
    pub authorities: Vec<Record>,
    pub additionals: Vec<Record>,
    /// False if a record was malformed or cut off, or a cap was reached. Those before it are kept.
    pub complete: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    pub name: Name,
    pub kind: u16,
    pub class: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub name: Name,
    pub kind: u16,
    pub class: u16,
    pub ttl: u32,
    pub data: Data,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Data {
    A(Ipv4Addr),
    Aaaa(Ipv6Addr),
    Cname(Name),
    /// The name that an NS, PTR, DNAME, MX, SRV or SOA record points to.
    Name(Name),
    /// The strings of a TXT record, joined.
    Text(Vec<u8>),
    Other(Vec<u8>),
}

impl Message {
    /// `None` unless the header and the questions are well formed.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        None
    }
    pub fn is_response(&self) -> bool {
        self.flags & 0x8000 != 0
    }
    pub fn opcode(&self) -> u8 {
        (self.flags >> 11) as u8 & 15
    }
    pub fn rcode(&self) -> u8 {
        self.flags as u8 & 15
    }
}

/// A record type's name, as `AAAA`.
pub fn kind_name(kind: u16) -> Option<&'static str> {
    None
}

/// A response code's name, as `NXDOMAIN`.
pub fn rcode_name(rcode: u8) -> Option<&'static str> {
    None
}

/// Cuts one direction of a TCP connection into messages.
#[derive(Default)]
pub struct Stream {}

impl Stream {
    /// Gives each whole message, without its length, to `sink`.
    pub fn feed(&mut self, data: &[u8], sink: &mut impl FnMut(&[u8])) {}
    /// Bytes were lost. The next are taken to begin a message.
    pub fn gap(&mut self) {}
    /// The bytes held on the heap.
    pub fn memory(&self) -> usize {
        0
    }
}
