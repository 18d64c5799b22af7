//! How the values of each axis are written as matches.

use std::fmt::{self, Display};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use weir_facts::End;

use super::layout::{self, Bits, Table};
use crate::{Axis, Ranges, mac_name};

pub const TAG_WORDS: usize = 8;
const PORT_BITS: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    V4,
    V6,
}

/// A part of a match.
#[derive(Clone, Debug, Default)]
pub struct Piece {
    pub family: Option<Family>,
    pub is_reply: Option<bool>,
    pub metadata: Bits,
    pub tags: [Bits; TAG_WORDS],
    pub words: Vec<Arc<str>>,
}

/// The packets in which an axis is one field.
#[derive(Clone, Copy)]
pub struct View {
    axis: Axis,
    family: Option<Family>,
    is_reply: Option<bool>,
}

/// The first value of an aligned block, and how many low bits it leaves open.
pub type Block = (u128, u32);

impl Family {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];

    /// The words for IP and for TCP.
    pub fn words(self) -> (&'static str, &'static str) {
        if self == Self::V4 { ("ip", "tcp") } else { ("ipv6", "tcp6") }
    }

    /// The addresses of this version among `values`.
    pub fn part_of(self, values: &Ranges) -> Ranges {
        let ipv4 = Axis::ipv4();
        if self == Self::V4 {
            return values.intersection(&ipv4);
        }
        // No IPv6 packet is from the place where IPv4 is kept. A hole there would take a hundred prefixes to describe.
        let is_around = ipv4.first().is_some_and(|first| values.contains(first - 1));
        if is_around { values.union(&ipv4) } else { values.without(&ipv4) }
    }

    pub fn prefix(self, (start, open): Block) -> String {
        match (self, open) {
            (Self::V4, 0) => Ipv4Addr::from_bits(start as u32).to_string(),
            (Self::V6, 0) => Ipv6Addr::from_bits(start).to_string(),
            (Self::V4, _) => format!("{}/{}", Ipv4Addr::from_bits(start as u32), 32 - open),
            (Self::V6, _) => format!("{}/{}", Ipv6Addr::from_bits(start), 128 - open),
        }
    }
}

pub fn mac((start, open): Block) -> String {
    match open {
        0 => mac_name(start as u64),
        _ => format!("{}/{}", mac_name(start as u64), mac_name(!0 << open)),
    }
}

pub fn number(start: u128, open: u32, bits: u32) -> String {
    if open == 0 { start.to_string() } else { format!("{start:#x}/{:#x}", ((1u32 << bits) - 1) >> open << open) }
}

impl View {
    pub fn all(axis: Axis) -> Vec<Self> {
        let plain = Self { axis, family: None, is_reply: None };
        match axis {
            Axis::Address(_) | Axis::Service => {
                Family::BOTH.map(|family| Self { family: Some(family), ..plain }).into()
            }
            Axis::Mac(_) => [false, true].map(|is_reply| Self { is_reply: Some(is_reply), ..plain }).into(),
            Axis::Port(_) | Axis::Vlan | Axis::Minute => vec![plain],
        }
    }

    /// The block of all its values.
    pub fn root(self) -> Block {
        match self.axis {
            Axis::Address(_) if self.family == Some(Family::V4) => (Axis::ipv4().first().unwrap_or(0), 32),
            Axis::Address(_) => (0, 128),
            Axis::Mac(_) => (0, 48),
            Axis::Port(_) | Axis::Vlan => (0, 12),
            Axis::Service => (0, 8 + PORT_BITS),
            Axis::Minute => (0, 14),
        }
    }

    /// Those of the values that it can see, and those that it can see besides.
    pub fn split(self, values: &Ranges) -> (Ranges, Ranges) {
        let (start, open) = self.root();
        let inside = match (self.axis, self.family) {
            (Axis::Address(_), Some(family)) => family.part_of(values),
            _ => values.clone(),
        };
        let outside = Ranges::from(start..=start | u128::MAX >> (128 - open)).without(&inside);
        (inside, outside)
    }

    /// A protocol cannot be masked, so no block but the root spans several.
    pub fn blocks(self, values: &Ranges) -> impl Iterator<Item = Block> {
        values.blocks().flat_map(move |block @ (start, open)| {
            let is_split = self.axis == Axis::Service && block != self.root();
            let kept = if is_split { open.min(PORT_BITS) } else { open };
            (0..1u128 << (open - kept)).map(move |at| (start + at.checked_shl(kept).unwrap_or(0), kept))
        })
    }

    pub fn piece(self, block @ (start, open): Block) -> Piece {
        let mut piece = Piece { family: self.family, is_reply: self.is_reply, ..Piece::default() };
        let side = |end| if (end == End::Client) != (self.is_reply == Some(true)) { "src" } else { "dst" };
        let word = match (self.axis, self.family) {
            _ if block == self.root() => return piece,
            (Axis::Address(end), Some(Family::V4)) => format!("ct_nw_{}={}", side(end), Family::V4.prefix(block)),
            (Axis::Address(end), _) => format!("ct_ipv6_{}={}", side(end), Family::V6.prefix(block)),
            (Axis::Mac(end), _) => format!("dl_{}={}", side(end), mac(block)),
            (Axis::Vlan, _) => format!("vlan_tci={start:#x}/{:#x}", 0xfff >> open << open),
            (Axis::Minute, _) => format!("minute_of_week={}", number(start, open, 14)),
            (Axis::Service, _) if open == PORT_BITS => format!("ct_nw_proto={}", start >> PORT_BITS),
            (Axis::Service, _) => {
                format!("ct_nw_proto={},ct_tp_dst={}", start >> PORT_BITS, number(start & 0xffff, open, PORT_BITS))
            }
            (Axis::Port(end), _) => {
                piece.metadata = layout::side(end).1.within(block);
                return piece;
            }
        };
        piece.words.push(word.into());
        piece
    }
}

impl Piece {
    /// None if no packet can match both.
    pub fn and(&self, other: &Self) -> Option<Self> {
        fn agreed<T: PartialEq + Copy>(one: Option<T>, other: Option<T>) -> Option<Option<T>> {
            one.zip(other).is_none_or(|(one, other)| one == other).then_some(one.or(other))
        }
        Some(Self {
            family: agreed(self.family, other.family)?,
            is_reply: agreed(self.is_reply, other.is_reply)?,
            metadata: self.metadata.and(other.metadata),
            tags: std::array::from_fn(|word| self.tags[word].and(other.tags[word])),
            words: [&self.words[..], &other.words].concat(),
        })
    }
}

/// Each word has a comma behind it.
impl Display for Piece {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.family.iter().try_for_each(|family| write!(out, "{},", family.words().0))?;
        match self.is_reply {
            Some(is_reply) => write!(out, "ct_state=+trk-inv{}rpl,", if is_reply { '+' } else { '-' })?,
            None if self.family.is_some() => out.write_str("ct_state=+trk-inv,")?,
            None => {}
        }
        if self.metadata.mask != 0 {
            write!(out, "metadata={},", self.metadata)?;
        }
        let mut tags = self.tags.iter().enumerate().filter(|(_, bits)| bits.mask != 0);
        tags.try_for_each(|(word, bits)| write!(out, "xreg{word}={bits},"))?;
        self.words.iter().try_for_each(|word| write!(out, "{word},"))
    }
}

/// The axes with the tables that tag them, from the last table to the first.
pub const TAG_TABLES: [(Axis, Table); 9] = [
    (Axis::Minute, Table::TimeTags),
    (Axis::Service, Table::ServiceTags),
    (Axis::Vlan, Table::VlanTags),
    (Axis::Address(End::Server), Table::ServerTags),
    (Axis::Address(End::Client), Table::ClientTags),
    (Axis::Mac(End::Server), Table::ServerMacTags),
    (Axis::Mac(End::Client), Table::ClientMacTags),
    (Axis::Port(End::Server), Table::ServerPortTags),
    (Axis::Port(End::Client), Table::ClientPortTags),
];
