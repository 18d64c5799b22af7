//! What a rule asks of a packet's headers.

use weir_wire::numbers::{icmp, ip, tcp};

use crate::Context;

/// The numbers whose bits under `mask` lie from `low` to `high`, or else all the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub mask: u64,
    pub low: u64,
    pub high: u64,
    pub is_negated: bool,
}

impl Interval {
    pub const fn between(low: u64, high: u64) -> Self {
        Self { mask: u64::MAX, low, high, is_negated: false }
    }

    pub const fn exactly(value: u64) -> Self {
        Self::between(value, value)
    }

    pub const fn negated_if(self, is_negated: bool) -> Self {
        Self { is_negated: self.is_negated != is_negated, ..self }
    }

    #[inline]
    pub fn has(&self, value: u64) -> bool {
        (self.low..=self.high).contains(&(value & self.mask)) != self.is_negated
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantity {
    PayloadSize,
    Protocol,
    Ttl,
    Tos,
    Id,
    /// Reserved, don't fragment and more fragments, from the highest bit of three.
    FragmentBits,
    FragmentOffset,
    TcpFlags,
    Seq,
    Ack,
    Window,
    Mss,
    IcmpType,
    IcmpCode,
    IcmpId,
    IcmpSeq,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Test {
    Number(Quantity, Interval),
    /// An IPv4 option of this type, or any.
    IpOption(Option<u8>),
    SameAddress,
    Reassembled(bool),
    /// Of the client's stream and of the server's, those that count, and whether one of them is enough.
    StreamSize {
        sides: [bool; 2],
        either: bool,
        size: Interval,
    },
}

impl Test {
    /// `sent` is the length of each direction's stream.
    pub fn holds(&self, context: &Context, payload: &[u8], sent: [u64; 2]) -> bool {
        let Context { packet, tuple, .. } = context;
        match *self {
            Self::Number(quantity, interval) => quantity.of(context, payload).is_some_and(|value| interval.has(value)),
            Self::IpOption(wanted) => {
                let options = usize::from(packet.layout.network) + 20..packet.layout.transport.into();
                !tuple.v6 && has_option(packet.bytes.get(options).unwrap_or_default(), wanted)
            }
            Self::SameAddress => tuple.src == tuple.dst,
            Self::Reassembled(wanted) => packet.meta.reassembled.is_some() == wanted,
            Self::StreamSize { sides, either, size } => {
                // The SYN counts as a byte.
                let mut fits = (0..2).filter(|&side| sides[side]).map(|side| size.has(sent[side].saturating_add(1)));
                tuple.protocol == ip::TCP && if either { fits.any(|fits| fits) } else { fits.all(|fits| fits) }
            }
        }
    }

    pub fn needs_syn(&self) -> bool {
        matches!(self, Self::Number(Quantity::TcpFlags, flags)
            if (0..=u8::MAX).all(|value| value & tcp::SYN != 0 || !flags.has(value.into())))
    }
}

impl Quantity {
    fn of(self, Context { packet, tuple, .. }: &Context, payload: &[u8]) -> Option<u64> {
        let number = |bytes: &[u8]| bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
        let read =
            |start: u16, at: usize, length| Some(number(packet.bytes.get(usize::from(start) + at..)?.get(..length)?));
        let ipv4 = |at, length| read(packet.layout.network, at, length).filter(|_| !tuple.v6);
        let icmp = |at, length| {
            read(packet.layout.transport, at, length).filter(|_| tuple.is_icmp() && packet.layout.payload != 0)
        };
        let is_query =
            || icmp::queries(tuple.v6).iter().any(|&(ask, answer)| [ask, answer].contains(&(tuple.src_port as u8)));
        match self {
            Self::PayloadSize => Some(payload.len() as u64),
            Self::Protocol => Some(tuple.protocol.into()),
            Self::Ttl => read(packet.layout.network, if tuple.v6 { 7 } else { 8 }, 1),
            Self::Tos => ipv4(1, 1),
            Self::Id => ipv4(4, 2),
            Self::FragmentBits => ipv4(6, 1).map(|byte| byte >> 5),
            Self::FragmentOffset => ipv4(6, 2).map(|word| (word & 0x1fff) * 8),
            Self::TcpFlags => packet.tcp().map(|segment| segment.flags.into()),
            Self::Seq => packet.tcp().map(|segment| segment.seq.into()),
            Self::Ack => packet.tcp().map(|segment| segment.ack.into()),
            Self::Window => packet.tcp().map(|segment| segment.window.into()),
            Self::Mss => packet.tcp()?.option(2).filter(|size| size.len() == 2).map(number),
            Self::IcmpType => icmp(0, 1),
            Self::IcmpCode => icmp(1, 1),
            Self::IcmpId => icmp(4, 2).filter(|_| is_query()),
            Self::IcmpSeq => icmp(6, 2).filter(|_| is_query()),
        }
    }
}

fn has_option(mut options: &[u8], wanted: Option<u8>) -> bool {
    while let [kind, rest @ ..] = options {
        if wanted.is_none_or(|wanted| wanted == *kind) {
            return true;
        }
        options = match (kind, rest) {
            (1, _) => rest,
            (2.., [length @ 2..=255, ..]) => options.get(usize::from(*length)..).unwrap_or_default(),
            _ => &[],
        };
    }
    false
}
