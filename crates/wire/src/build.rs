//! Building frames, for traces, the demo, tests and benchmarks.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use crate::Address;
use crate::bytes::put;
use crate::checksum::{self, Sum};
use crate::numbers::{ether, icmp, ip, tcp};

pub type Mac = [u8; 6];

pub const BROADCAST: Mac = [0xff; 6];

/// A locally administered address made from the last four bytes of an IP address.
pub fn mac_for(address: IpAddr) -> Mac {
    let [.., a, b, c, d] = Address::from(address).low.to_be_bytes();
    [2, 0, a, b, c, d]
}

pub fn ethernet(src: Mac, dst: Mac, kind: u16, payload: &[u8]) -> Vec<u8> {
    [&dst[..], &src, &kind.to_be_bytes(), payload].concat()
}

/// A request (1) is broadcast; any other operation goes to the target.
pub fn arp(operation: u16, sender: (Mac, Ipv4Addr), target: (Mac, Ipv4Addr)) -> Vec<u8> {
    let fixed = [0, 1, 8, 0, 6, 4];
    let parts = [&fixed[..], &operation.to_be_bytes(), &sender.0, &sender.1.octets(), &target.0, &target.1.octets()];
    ethernet(sender.0, if operation == 1 { BROADCAST } else { target.0 }, ether::ARP, &parts.concat())
}

/// An IP packet in the making. It is IPv6 if either address is.
#[derive(Clone, Debug)]
pub struct Draft {
    src: IpAddr,
    dst: IpAddr,
    macs: (Mac, Mac),
    tags: Vec<u8>,
    protocol: u8,
    ttl: u8,
    id: u16,
    ip_options: Vec<u8>,
    extensions: Vec<(u8, Vec<u8>)>,
    transport: Vec<u8>,
    payload: Vec<u8>,
}

impl Draft {
    /// A packet without a transport header.
    pub fn ip(src: IpAddr, dst: IpAddr, protocol: u8) -> Self {
        Self {
            src,
            dst,
            macs: (mac_for(src), mac_for(dst)),
            tags: Vec::new(),
            protocol,
            ttl: 64,
            id: 0,
            ip_options: Vec::new(),
            extensions: Vec::new(),
            transport: Vec::new(),
            payload: Vec::new(),
        }
    }

    /// A SYN with sequence number 0 and the largest window.
    pub fn tcp(src: SocketAddr, dst: SocketAddr) -> Self {
        Self::with_ports(src, dst, ip::TCP, 20).field(12, &[5 << 4]).flags(tcp::SYN).window(u16::MAX)
    }

    pub fn udp(src: SocketAddr, dst: SocketAddr) -> Self {
        Self::with_ports(src, dst, ip::UDP, 8)
    }

    pub fn sctp(src: SocketAddr, dst: SocketAddr) -> Self {
        Self::with_ports(src, dst, ip::SCTP, 12)
    }

    /// `rest` is the second word of the ICMP header. An error's payload is the quoted packet, from its IP header on.
    pub fn icmp(src: IpAddr, dst: IpAddr, kind: u8, code: u8, rest: u32) -> Self {
        let transport = [[kind, code, 0, 0], rest.to_be_bytes()].concat();
        Self { transport, ..Self::ip(src, dst, ip::icmp(src.is_ipv6() || dst.is_ipv6())) }
    }

    pub fn echo_request(src: IpAddr, dst: IpAddr, id: u16) -> Self {
        Self::icmp(src, dst, icmp::queries(src.is_ipv6())[0].0, 0, u32::from(id) << 16)
    }

    pub fn echo_reply(src: IpAddr, dst: IpAddr, id: u16) -> Self {
        Self::icmp(src, dst, icmp::queries(src.is_ipv6())[0].1, 0, u32::from(id) << 16)
    }

    pub fn macs(self, src: Mac, dst: Mac) -> Self {
        Self { macs: (src, dst), ..self }
    }

    /// Adds a tag inside those added before.
    pub fn vlan(mut self, kind: u16, tci: u16) -> Self {
        self.tags.extend([kind.to_be_bytes(), tci.to_be_bytes()].concat());
        self
    }

    pub fn ttl(self, ttl: u8) -> Self {
        Self { ttl, ..self }
    }

    /// The IPv4 identifier.
    pub fn id(self, id: u16) -> Self {
        Self { id, ..self }
    }

    /// IPv4 options, which are padded to whole words.
    pub fn ip_options(self, options: &[u8]) -> Self {
        Self { ip_options: padded(options, 0, 4), ..self }
    }

    /// Adds an IPv6 extension header. `body` is what follows its length byte, and is padded.
    pub fn extension(mut self, kind: u8, body: &[u8]) -> Self {
        self.extensions.push((kind, padded(body, 2, 8)));
        self
    }

    pub fn flags(self, flags: u8) -> Self {
        self.field(13, &[flags])
    }

    /// All twelve bits of the TCP flags.
    pub fn all_flags(self, flags: u16) -> Self {
        let [high, low] = flags.to_be_bytes();
        let length = self.transport.get(12).map_or(0, |byte| byte & 0xf0);
        self.field(12, &[length | high & 0x0f, low])
    }

    pub fn seq(self, seq: u32) -> Self {
        self.field(4, &seq.to_be_bytes())
    }

    pub fn ack(self, ack: u32) -> Self {
        self.field(8, &ack.to_be_bytes())
    }

    pub fn window(self, window: u16) -> Self {
        self.field(14, &window.to_be_bytes())
    }

    pub fn tcp_options(mut self, options: &[u8]) -> Self {
        self.transport.extend(padded(options, 0, 4));
        let words = (self.transport.len() / 4) as u8;
        self.field(12, &[words << 4])
    }

    pub fn payload(self, payload: &[u8]) -> Self {
        Self { payload: payload.to_vec(), ..self }
    }

    /// The frame, with every length and checksum right. A length too large for its field is written as 0.
    pub fn finish(&self) -> Vec<u8> {
        let v6 = self.src.is_ipv6() || self.dst.is_ipv6();
        let (src, dst) = (Address::from(self.src).bits().to_be_bytes(), Address::from(self.dst).bits().to_be_bytes());
        let (src, dst) = if v6 { (&src[..], &dst[..]) } else { (&src[12..], &dst[12..]) };
        let body = self.body(src, dst);
        let (kind, header) = if v6 {
            (ether::IPV6, self.ipv6_headers(src, dst, body.len()))
        } else {
            (ether::IPV4, self.ipv4_header(src, dst, body.len()))
        };
        [&self.macs.1[..], &self.macs.0, &self.tags, &kind.to_be_bytes(), &header, &body].concat()
    }

    fn with_ports(src: SocketAddr, dst: SocketAddr, protocol: u8, length: usize) -> Self {
        let draft = Self { transport: vec![0; length], ..Self::ip(src.ip(), dst.ip(), protocol) };
        draft.field(0, &src.port().to_be_bytes()).field(2, &dst.port().to_be_bytes())
    }

    fn field(mut self, at: usize, value: &[u8]) -> Self {
        put(&mut self.transport, at, value);
        self
    }

    fn body(&self, src: &[u8], dst: &[u8]) -> Vec<u8> {
        let mut body = [&self.transport[..], &self.payload].concat();
        let length = body.len();
        let pseudo_header = Sum::pseudo_header(src, dst, self.protocol, length).fold();
        let (at, start) = match self.protocol {
            _ if self.transport.is_empty() => return body,
            ip::SCTP => {
                let crc = checksum::sctp(&body);
                put(&mut body, 8, &crc);
                return body;
            }
            ip::TCP => (16, pseudo_header),
            ip::UDP => {
                put(&mut body, 4, &length_field(length));
                (6, pseudo_header)
            }
            ip::ICMP => (2, 0),
            _ => (2, pseudo_header),
        };
        put(&mut body, at, &start.to_be_bytes());
        checksum::finish_partial(&mut body, 0, at);
        body
    }

    fn ipv4_header(&self, src: &[u8], dst: &[u8], body: usize) -> Vec<u8> {
        let length = 20 + self.ip_options.len();
        let start = [[0x40 | (length / 4) as u8, 0], length_field(length + body), self.id.to_be_bytes(), [0, 0]];
        let mut header = [start.as_flattened(), &[self.ttl, self.protocol, 0, 0], src, dst, &self.ip_options].concat();
        checksum::seal_ipv4(&mut header);
        header
    }

    fn ipv6_headers(&self, src: &[u8], dst: &[u8], body: usize) -> Vec<u8> {
        let kind_of = |index: usize| self.extensions.get(index).map_or(self.protocol, |(kind, _)| *kind);
        let mut chain = Vec::new();
        for (index, (kind, body)) in self.extensions.iter().enumerate() {
            let length = body.len() + 2;
            let units = if *kind == ip::AUTHENTICATION { length / 4 - 2 } else { length / 8 - 1 };
            chain.extend([kind_of(index + 1), units as u8]);
            chain.extend(body);
        }
        [&[0x60, 0, 0, 0][..], &length_field(chain.len() + body), &[kind_of(0), self.ttl], src, dst, &chain].concat()
    }
}

fn length_field(length: usize) -> [u8; 2] {
    u16::try_from(length).unwrap_or(0).to_be_bytes()
}

/// Pads with zeros until `bytes` and the `before` bytes ahead of it are a multiple of `unit`.
fn padded(bytes: &[u8], before: usize, unit: usize) -> Vec<u8> {
    let mut padded = bytes.to_vec();
    padded.resize((before + bytes.len()).next_multiple_of(unit) - before, 0);
    padded
}
