//! Packets as plain values, which model functions change without the code under test.

use std::net::{IpAddr, SocketAddr};

use weir_wire::build::{Draft, Mac};
use weir_wire::numbers::{ether, ip, tcp};
use weir_wire::{Field as KeyField, Headers, Meta, Packet};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Model {
    pub macs: [Mac; 2],
    pub vlan: Option<u16>,
    pub src: SocketAddr,
    pub dst: SocketAddr,
    pub ttl: u8,
    /// Of IPv4 only.
    pub id: u16,
    pub tcp: Option<Tcp>,
    pub payload: Vec<u8>,
    /// Its checksum is wrong.
    pub is_damaged: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tcp {
    pub flags: u8,
    pub seq: u32,
    pub options: Vec<u8>,
}

pub const SERVER: [u8; 4] = [192, 0, 2, 1];

/// A datagram of a client, whose address and port end in its number.
pub fn udp(client: u8, payload: &str) -> Model {
    Model {
        macs: [[2, 0, 0, 0, 1, client], [2, 0, 0, 0, 2, 1]],
        vlan: None,
        src: SocketAddr::from(([10, 0, 0, client], 0x1000 + u16::from(client))),
        dst: SocketAddr::from((SERVER, 80)),
        ttl: 64,
        id: 0,
        tcp: None,
        payload: payload.into(),
        is_damaged: false,
    }
}

pub fn segment(client: u8, flags: u8, payload: &str) -> Model {
    Model { tcp: Some(Tcp { flags, ..Tcp::default() }), ..udp(client, payload) }
}

impl Model {
    pub fn of(bytes: &[u8]) -> Option<Self> {
        let (headers, meta) = (Headers::of_bytes(bytes), Meta::default());
        let packet = Packet { bytes, meta: &meta, key: &headers.key, layout: &headers.layout };
        let tuple = packet.tuple().filter(|tuple| matches!(tuple.protocol, ip::TCP | ip::UDP))?;
        let word = |at: usize| u16::from_be_bytes([bytes[at], bytes[at + 1]]);
        headers.layout.flaw.is_none().then(|| Self {
            macs: [6, 0].map(|at| bytes[at..at + 6].try_into().unwrap()),
            vlan: (word(12) == ether::VLAN).then(|| word(14)),
            src: SocketAddr::new(tuple.src_ip(), tuple.src_port),
            dst: SocketAddr::new(tuple.dst_ip(), tuple.dst_port),
            ttl: headers.key.get(KeyField::IpTtl) as u8,
            id: if tuple.v6 { 0 } else { word(usize::from(headers.layout.network) + 4) },
            tcp: packet.tcp().map(|it| Tcp { flags: it.flags, seq: it.seq, options: it.options.to_vec() }),
            payload: packet.payload().to_vec(),
            is_damaged: !packet.checksums_ok(),
        })
    }

    pub fn bytes(&self) -> Vec<u8> {
        let draft = match &self.tcp {
            Some(tcp) => Draft::tcp(self.src, self.dst).flags(tcp.flags).seq(tcp.seq).tcp_options(&tcp.options),
            None => Draft::udp(self.src, self.dst),
        };
        let draft = self.vlan.into_iter().fold(draft, |draft, tag| draft.vlan(ether::VLAN, tag));
        let mut bytes =
            draft.macs(self.macs[0], self.macs[1]).ttl(self.ttl).id(self.id).payload(&self.payload).finish();
        if self.is_damaged {
            let from_end = self.payload.len() + self.tcp.as_ref().map_or(2, |tcp| 4 + tcp.options.len());
            let at = bytes.len() - from_end;
            bytes[at] = if bytes[at] == 1 { 2 } else { 1 };
        }
        bytes
    }

    pub fn reversed(self) -> Self {
        Self { macs: [self.macs[1], self.macs[0]], src: self.dst, dst: self.src, ..self }
    }

    pub fn reset(self) -> Self {
        Self { tcp: Some(Tcp { flags: tcp::RST, ..Tcp::default() }), payload: Vec::new(), ..self.reversed() }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.payload).into()
    }
}

/// An address of the same version as another.
pub fn address_like(other: SocketAddr, v4: [u8; 4]) -> IpAddr {
    if other.is_ipv4() { v4.into() } else { (0xfd00 << 112 | u128::from(u32::from_be_bytes(v4))).to_be_bytes().into() }
}
