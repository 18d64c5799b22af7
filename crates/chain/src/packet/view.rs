//! The values of a frame's fields: their digest, and how two frames differ in them.

use std::hash::{BuildHasher, Hasher};

use foldhash::SharedSeed;
use foldhash::quality::SeedableRandomState;
use weir_wire::numbers::{ether, ip, tcp};

use super::anatomy::{Anatomy, MACS, Network, Transport};
use crate::{Field, Fields};

/// A finished frame, with no offload left to do.
#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    pub bytes: &'a [u8],
    pub anatomy: &'a Anatomy,
}

/// A field's bits, wherever in the frame they lie. One that the frame lacks has the default.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Value<'a> {
    pub number: u64,
    pub bytes: &'a [u8],
    /// What is left of a field that has another in its midst.
    pub rest: &'a [u8],
}

impl From<u64> for Value<'_> {
    fn from(number: u64) -> Self {
        Self { number, ..Self::default() }
    }
}

impl<'a> From<&'a [u8]> for Value<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self { bytes, ..Self::default() }
    }
}

impl<'a> View<'a> {
    /// Equal for frames that do not differ in these fields. Beside `seed` it has a secret of this process.
    pub fn digest(self, fields: Fields, seed: u64) -> u64 {
        let mut hasher = SeedableRandomState::with_seed(seed, SharedSeed::global_random()).build_hasher();
        for field in fields.iter() {
            let Value { number, bytes, rest } = self.value(field);
            hasher.write_u64(number);
            for part in [bytes, rest].into_iter().filter(|part| !part.is_empty()) {
                hasher.write_usize(part.len());
                hasher.write(part);
            }
        }
        hasher.finish()
    }

    pub fn differences(self, other: View) -> Fields {
        if self.bytes == other.bytes {
            return Fields::NONE;
        }
        Fields::ALL.iter().filter(|&field| self.value(field) != other.value(field)).collect()
    }

    /// None are set if it is not TCP.
    pub fn tcp_flags(self) -> u8 {
        if self.anatomy.transport == Transport::Tcp { self.value(Field::L4Flags).number as u8 } else { 0 }
    }

    /// A reset or an ICMP error, with which any function may turn a packet down.
    pub fn is_refusal(self) -> bool {
        self.anatomy.is_icmp_error() || self.tcp_flags() & tcp::RST != 0
    }

    /// Whether it is of a kind that a host sends unasked: ARP, neighbour and router discovery, MLD or IGMP.
    pub fn is_housekeeping(self) -> bool {
        const IGMP: u8 = 2;
        let protocol = self.value(Field::IpProto).number;
        match (self.anatomy.network, protocol as u8) {
            (Network::Other, _) => (protocol >> 8) as u16 == ether::ARP,
            (Network::V4, IGMP) => true,
            (Network::V6, ip::ICMPV6) => matches!(self.value(Field::L4Flags).number >> 8, 130..=137 | 143 | 151..=153),
            _ => false,
        }
    }

    #[inline]
    pub(super) fn value(self, field: Field) -> Value<'a> {
        use Field::*;
        let (anatomy, network) = (self.anatomy, usize::from(self.anatomy.network_at));
        match field {
            Payload => self.part(anatomy.payload_at.into(), anatomy.end as usize).into(),
            _ if anatomy.network == Network::Runt => Value::default(),
            EthDst => self.number(0, 6).into(),
            EthSrc => self.number(6, 6).into(),
            Vlan => self.part(MACS, network - 2).into(),
            IpProto => {
                let protocol = if anatomy.is_ip() { self.number(anatomy.protocol_at.into(), 1) } else { 0 };
                (self.number(network - 2, 2) << 8 | protocol).into()
            }
            IpSrc | IpDst | IpTtl | IpTos | IpId | IpOptions => self.of_network(field, network),
            L4Src | L4Dst | L4Flags | L4Seq | L4Options => self.of_transport(field, anatomy.transport_at.into()),
        }
    }

    #[inline]
    fn of_network(self, field: Field, at: usize) -> Value<'a> {
        use {Field::*, Network::*};
        let (protocol, end) = (usize::from(self.anatomy.protocol_at), usize::from(self.anatomy.transport_at));
        match (self.anatomy.network, field) {
            (V4, IpTos) => self.number(at + 1, 1).into(),
            (V4, IpId) => self.number(at + 4, 4).into(),
            (V4, IpTtl) => self.number(at + 8, 1).into(),
            (V4, IpSrc) => self.number(at + 12, 4).into(),
            (V4, IpDst) => self.number(at + 16, 4).into(),
            (V4, IpOptions) => self.part(at + 20, end).into(),
            (V6, IpTos) => (self.number(at, 2) >> 4 & 0xff).into(),
            (V6, IpId) => (self.number(at, 4) & 0xf_ffff).into(),
            (V6, IpTtl) => self.number(at + 7, 1).into(),
            (V6, IpSrc) => self.part(at + 8, at + 24).into(),
            (V6, IpDst) => self.part(at + 24, at + 40).into(),
            // The fixed header names the first extension, and the last extension names the protocol.
            (V6, IpOptions) if end > at + 40 => Value {
                number: self.number(at + 6, 1),
                bytes: self.part(at + 40, protocol),
                rest: self.part(protocol + 1, end),
            },
            _ => Value::default(),
        }
    }

    #[inline]
    fn of_transport(self, field: Field, at: usize) -> Value<'a> {
        use {Field::*, Transport::*};
        match (self.anatomy.transport, field) {
            (Tcp | Udp | Sctp, L4Src) => self.number(at, 2).into(),
            (Tcp | Udp | Sctp, L4Dst) => self.number(at + 2, 2).into(),
            (Tcp, L4Flags) => (self.number(at + 12, 2) & 0xfff).into(),
            (Tcp, L4Seq) => {
                let window_and_urgent = self.number(at + 14, 2) << 16 | self.number(at + 18, 2);
                Value { number: window_and_urgent, ..self.part(at + 4, at + 12).into() }
            }
            (Tcp, L4Options) => self.part(at + 20, self.anatomy.payload_at.into()).into(),
            (IcmpQuery | IcmpAnswer | IcmpError | IcmpOther, L4Flags) => self.number(at, 2).into(),
            (IcmpQuery, L4Src) | (IcmpAnswer, L4Dst) => self.number(at + 4, 2).into(),
            (IcmpQuery | IcmpAnswer, L4Seq) => self.number(at + 6, 2).into(),
            (IcmpError | IcmpOther | Sctp, L4Seq) => self.number(at + 4, 4).into(),
            _ => Value::default(),
        }
    }

    #[inline(always)]
    pub(super) fn part(self, from: usize, to: usize) -> &'a [u8] {
        self.bytes.get(from..to).unwrap_or_default()
    }

    #[inline(always)]
    pub(super) fn number(self, at: usize, length: usize) -> u64 {
        number(self.bytes, at, length)
    }
}

/// Big-endian, and zero if it is not all there.
#[inline(always)]
pub(super) fn number(bytes: &[u8], at: usize, length: usize) -> u64 {
    bytes.get(at..at + length).unwrap_or_default().iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
