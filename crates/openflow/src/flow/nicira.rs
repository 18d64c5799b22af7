//! The actions of Open vSwitch, as bytes.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::cursor::{Cursor, Put};
use super::{Header, Oxm, WireAction, WireLearn, WireSlice};
use crate::error::Refusal;

/// Ports have 16 bits here, as in OpenFlow 1.0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Nicira {
    Resubmit {
        in_port: u16,
    },
    SetTunnel(u32),
    PopQueue,
    Move {
        from: WireSlice,
        to: WireSlice,
    },
    Load {
        to: WireSlice,
        value: u64,
    },
    /// With its padding, from which it cannot be told apart.
    Note(Vec<u8>),
    SetTunnel64(u64),
    ResubmitTable {
        in_port: u16,
        table: u8,
        original: bool,
    },
    OutputField {
        from: WireSlice,
        max_len: u16,
    },
    /// The form that has room for an experimenter's field.
    OutputField2 {
        from: WireSlice,
        max_len: u16,
    },
    Learn(Box<WireLearn>),
    Exit,
    FinTimeout {
        idle: u16,
        hard: u16,
    },
    Controller {
        max_len: u16,
        id: u16,
        reason: u8,
    },
    /// The controllers that are told if the TTL runs out.
    DecTtl(Vec<u16>),
    Push(WireSlice),
    Pop(WireSlice),
    /// `set_field` with a mask.
    Load2(Oxm),
    /// `clause` counts from 0.
    Conjunction {
        clause: u8,
        clauses: u8,
        id: u32,
    },
    Ct(WireCt),
    Nat(WireNat),
    Controller2(Vec<Property>),
    OutputTruncated {
        port: u16,
        max_len: u32,
    },
    Clone(Vec<WireAction>),
    CtClear,
    Unknown {
        subtype: u16,
        data: Vec<u8>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WireCt {
    pub flags: u16,
    /// The zone, or with `zone_field` the offset and width of its bits.
    pub zone: u16,
    pub zone_field: Option<Header>,
    /// 255 for none.
    pub table: u8,
    pub alg: u16,
    pub actions: Vec<WireAction>,
}

/// Each pair is the least and the greatest.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WireNat {
    pub flags: u16,
    pub ipv4: [Option<Ipv4Addr>; 2],
    pub ipv6: [Option<Ipv6Addr>; 2],
    pub ports: [Option<u16>; 2],
}

/// An argument of [`Nicira::Controller2`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Property {
    MaxLen(u16),
    Id(u16),
    Reason(u8),
    Userdata(Vec<u8>),
    Pause,
    Unknown { kind: u16, data: Vec<u8> },
}

impl Nicira {
    pub(super) fn decode(from: &mut Cursor, depth: usize) -> Result<Self, Refusal> {
        let nested = |from: &mut Cursor| WireAction::decode_at(from.take_rest(), depth + 1);
        Ok(match from.u16()? {
            1 => Self::Resubmit { in_port: from.u16()? },
            2 => Self::SetTunnel(from.skip(2)?.u32()?),
            5 => Self::PopQueue,
            6 => {
                let (bits, offsets) = (from.u16()?, [from.u16()?, from.u16()?]);
                let mut slice = |offset| Header::decode(from).map(|field| WireSlice { field, offset, bits });
                Self::Move { from: slice(offsets[0])?, to: slice(offsets[1])? }
            }
            7 => Self::Load { to: packed(from)?, value: from.u64()? },
            8 => Self::Note(from.take_rest().into()),
            9 => Self::SetTunnel64(from.skip(6)?.u64()?),
            subtype @ (14 | 44) => {
                Self::ResubmitTable { in_port: from.u16()?, table: from.u8()?, original: subtype == 44 }
            }
            15 => Self::OutputField { from: packed(from)?, max_len: from.u16()? },
            subtype @ (16 | 45) => Self::Learn(Box::new(WireLearn::decode(from, subtype == 45)?)),
            17 => Self::Exit,
            19 => Self::FinTimeout { idle: from.u16()?, hard: from.u16()? },
            20 => Self::Controller { max_len: from.u16()?, id: from.u16()?, reason: from.u8()? },
            21 => {
                let count = from.u16()?;
                from.skip(4)?;
                Self::DecTtl((0..count).map(|_| from.u16()).collect::<Result<_, _>>()?)
            }
            subtype @ (27 | 28) => {
                let slice = WireSlice { offset: from.u16()?, field: Header::decode(from)?, bits: from.u16()? };
                if subtype == 27 { Self::Push(slice) } else { Self::Pop(slice) }
            }
            32 => {
                let (place, max_len) = (from.u16()?, from.u16()?);
                Self::OutputField2 { from: WireSlice::packed(place, Header::decode(from)?), max_len }
            }
            33 => Self::Load2(Oxm::decode(from)?),
            34 => Self::Conjunction { clause: from.u8()?, clauses: from.u8()?, id: from.u32()? },
            35 => Self::Ct(WireCt {
                flags: from.u16()?,
                zone_field: Some(from.u32()?).filter(|&word| word != 0).map(Header::of_word),
                zone: from.u16()?,
                table: from.u8()?,
                alg: from.skip(3)?.u16()?,
                actions: nested(from)?,
            }),
            36 => Self::Nat(WireNat::decode(from)?),
            37 => Self::Controller2(Property::decode_all(from.skip(6)?)?),
            39 => Self::OutputTruncated { port: from.u16()?, max_len: from.u32()? },
            42 => Self::Clone(nested(from.skip(6)?)?),
            43 => Self::CtClear,
            subtype => Self::Unknown { subtype, data: from.take_rest().into() },
        })
    }

    pub(super) fn encode<'o>(&self, out: &'o mut Vec<u8>) -> &'o mut Vec<u8> {
        match *self {
            Self::Resubmit { in_port } => out.u16(1).u16(in_port),
            Self::SetTunnel(id) => out.u16(2).zeros(2).u32(id),
            Self::PopQueue => out.u16(5),
            Self::Move { from, to } => {
                to.field.encode(from.field.encode(out.u16(6).u16(from.bits).u16(from.offset).u16(to.offset)))
            }
            Self::Load { to, value } => out.u16(7).u16(to.place()).u32(to.field.word()).u64(value),
            Self::Note(ref note) => out.u16(8).bytes(note),
            Self::SetTunnel64(id) => out.u16(9).zeros(6).u64(id),
            Self::ResubmitTable { in_port, table, original } => {
                out.u16(if original { 44 } else { 14 }).u16(in_port).u8(table)
            }
            Self::OutputField { from, max_len } => out.u16(15).u16(from.place()).u32(from.field.word()).u16(max_len),
            Self::OutputField2 { from, max_len } => from.field.encode(out.u16(32).u16(from.place()).u16(max_len)),
            Self::Learn(ref learn) => learn.encode(out.u16(if learn.limit.is_some() { 45 } else { 16 })),
            Self::Exit => out.u16(17),
            Self::FinTimeout { idle, hard } => out.u16(19).u16(idle).u16(hard),
            Self::Controller { max_len, id, reason } => out.u16(20).u16(max_len).u16(id).u8(reason),
            Self::DecTtl(ref ids) => out.u16(21).u16(ids.len() as u16).zeros(4).each(ids, |&id, out| _ = out.u16(id)),
            Self::Push(slice) => slice.field.encode(out.u16(27).u16(slice.offset)).u16(slice.bits),
            Self::Pop(slice) => slice.field.encode(out.u16(28).u16(slice.offset)).u16(slice.bits),
            Self::Load2(ref field) => field.encode(out.u16(33)),
            Self::Conjunction { clause, clauses, id } => out.u16(34).u8(clause).u8(clauses).u32(id),
            Self::Ct(WireCt { flags, zone, zone_field, table, alg, ref actions }) => {
                out.u16(35).u16(flags).u32(zone_field.map_or(0, Header::word)).u16(zone).u8(table).zeros(3).u16(alg);
                out.each(actions, WireAction::encode)
            }
            Self::Nat(ref nat) => nat.encode(out.u16(36)),
            Self::Controller2(ref properties) => out.u16(37).zeros(6).each(properties, Property::encode),
            Self::OutputTruncated { port, max_len } => out.u16(39).u16(port).u32(max_len),
            Self::Clone(ref actions) => out.u16(42).zeros(6).each(actions, WireAction::encode),
            Self::CtClear => out.u16(43),
            Self::Unknown { subtype, ref data } => out.u16(subtype).bytes(data),
        }
    }
}

fn packed(from: &mut Cursor) -> Result<WireSlice, Refusal> {
    Ok(WireSlice::packed(from.u16()?, Header::of_word(from.u32()?)))
}

impl WireCt {
    pub const COMMIT: u16 = 1;
    pub const FORCE: u16 = 2;
}

impl WireNat {
    pub const SOURCE: u16 = 1;
    pub const DESTINATION: u16 = 2;
    pub const PERSISTENT: u16 = 4;
    pub const HASH: u16 = 8;
    pub const RANDOM: u16 = 16;

    fn decode(from: &mut Cursor) -> Result<Self, Refusal> {
        /// The lowest two bits of `present` say which of them there are.
        fn pair<T, const N: usize>(
            from: &mut Cursor,
            present: u16,
            read: fn([u8; N]) -> T,
        ) -> Result<[Option<T>; 2], Refusal> {
            let mut one = |bit: u16| (present & bit != 0).then(|| from.array().map(read)).transpose();
            Ok([one(1)?, one(2)?])
        }
        let (flags, present) = (from.skip(2)?.u16()?, from.u16()?);
        Ok(Self {
            flags,
            ipv4: pair(from, present, Ipv4Addr::from_octets)?,
            ipv6: pair(from, present >> 2, Ipv6Addr::from_octets)?,
            ports: pair(from, present >> 4, u16::from_be_bytes)?,
        })
    }

    fn encode<'o>(&self, out: &'o mut Vec<u8>) -> &'o mut Vec<u8> {
        fn present<T>([least, greatest]: [Option<T>; 2]) -> u16 {
            u16::from(least.is_some()) | u16::from(greatest.is_some()) << 1
        }
        let Self { flags, ipv4, ipv6, ports } = *self;
        out.zeros(2).u16(flags).u16(present(ipv4) | present(ipv6) << 2 | present(ports) << 4);
        out.extend(ipv4.iter().flatten().flat_map(Ipv4Addr::octets));
        out.extend(ipv6.iter().flatten().flat_map(Ipv6Addr::octets));
        out.extend(ports.into_iter().flatten().flat_map(u16::to_be_bytes));
        out
    }
}

impl Property {
    fn decode_all(from: &mut Cursor) -> Result<Vec<Self>, Refusal> {
        let mut all = Vec::new();
        while !from.rest.is_empty() {
            let (kind, body) = from.element()?;
            all.push(match (kind, body.rest) {
                (0, &[high, low] | &[high, low, _, _]) => Self::MaxLen(u16::from_be_bytes([high, low])),
                (1, &[high, low] | &[high, low, _, _]) => Self::Id(u16::from_be_bytes([high, low])),
                (2, &[reason]) => Self::Reason(reason),
                (3, data) => Self::Userdata(data.into()),
                (4, []) => Self::Pause,
                (kind, data) => Self::Unknown { kind, data: data.into() },
            });
        }
        Ok(all)
    }

    fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Self::MaxLen(length) => out.element(0, |out| out.u16(length).zeros(2)),
            Self::Id(id) => out.element(1, |out| out.u16(id).zeros(2)),
            Self::Reason(reason) => out.element(2, |out| out.u8(reason)),
            Self::Userdata(ref data) => out.element(3, |out| out.bytes(data)),
            Self::Pause => out.element(4, |out| out),
            Self::Unknown { kind, ref data } => out.element(kind, |out| out.bytes(data)),
        };
    }
}
