//! The TCP options that say which session a segment belongs to, and where in it its data goes.

use weir_wire::Segment;
use weir_wire::numbers::tcp::MULTIPATH_OPTION;

use crate::Version;

pub(crate) const CAPABLE: u8 = 0;
pub(crate) const JOIN: u8 = 1;
pub(crate) const DATA_SEQUENCE_SIGNAL: u8 = 2;

pub(crate) const HAS_ACK: u8 = 1;
pub(crate) const WIDE_ACK: u8 = 2;
pub(crate) const HAS_MAPPING: u8 = 4;
pub(crate) const WIDE_MAPPING: u8 = 8;
pub(crate) const DATA_FIN: u8 = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    pub capable: Option<Capable>,
    pub join: Option<Join>,
    pub data_ack: Option<Sequence>,
    pub mapping: Option<Mapping>,
    /// One of these is cut short, or is given twice, so receivers may read them differently.
    pub is_malformed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capable {
    pub version: Version,
    pub sender_key: Option<u64>,
    pub receiver_key: Option<u64>,
    /// In version 1, it maps this many bytes from the start of the subflow to the start of the session.
    pub data_length: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Join {
    /// The token is that of the receiver's key.
    Request { token: u32 },
    /// The rest of the handshake, which does not name the session.
    Confirmation,
}

/// A data sequence number, or its low half.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub value: u64,
    pub is_wide: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub sequence: Sequence,
    /// Counted from the subflow's SYN.
    pub subflow_sequence: u32,
    /// The end of the data counts as a byte. Zero maps all that follows: the session falls back to plain TCP.
    pub length: u16,
    pub ends_data: bool,
}

impl Options {
    /// None if the segment has no Multipath option at all.
    #[inline]
    pub fn of(segment: &Segment) -> Option<Self> {
        let mut found = None;
        for option in segment.options_of(MULTIPATH_OPTION) {
            let options: &mut Self = found.get_or_insert_default();
            options.is_malformed |= options.add(option).is_none();
        }
        found
    }

    fn add(&mut self, option: &[u8]) -> Option<()> {
        if option.first()? >> 4 > DATA_SEQUENCE_SIGNAL {
            return Some(());
        }
        let (&[first, flags], mut rest) = option.split_first_chunk()?;
        let rest = &mut rest;
        let is_first = match first >> 4 {
            CAPABLE => {
                let version = if first & 15 == 0 { Version::V0 } else { Version::V1 };
                let [sender_key, receiver_key] = [(); 2].map(|()| take(rest).map(u64::from_be_bytes));
                let data_length = receiver_key.and_then(|_| take(rest)).map(u16::from_be_bytes);
                self.capable.replace(Capable { version, sender_key, receiver_key, data_length }).is_none()
            }
            JOIN if rest.len() == 8 => {
                self.join.replace(Join::Request { token: u32::from_be_bytes(take(rest)?) }).is_none()
            }
            JOIN => self.join.replace(Join::Confirmation).is_none(),
            _ => {
                let is_first = self.data_ack.is_none() && self.mapping.is_none();
                if flags & HAS_ACK != 0 {
                    self.data_ack = Some(Sequence::take(rest, flags & WIDE_ACK != 0)?);
                }
                if flags & HAS_MAPPING != 0 {
                    self.mapping = Some(Mapping {
                        sequence: Sequence::take(rest, flags & WIDE_MAPPING != 0)?,
                        subflow_sequence: u32::from_be_bytes(take(rest)?),
                        length: u16::from_be_bytes(take(rest)?),
                        ends_data: flags & DATA_FIN != 0,
                    });
                }
                // A checksum may follow a mapping.
                is_first && (rest.is_empty() || rest.len() == 2 && self.mapping.is_some())
            }
        };
        is_first.then_some(())
    }
}

impl Sequence {
    fn take(rest: &mut &[u8], is_wide: bool) -> Option<Self> {
        let value = if is_wide { u64::from_be_bytes(take(rest)?) } else { u32::from_be_bytes(take(rest)?).into() };
        Some(Self { value, is_wide })
    }

    /// How far it is ahead of another, by as many bits as both have.
    pub fn since(self, other: Self) -> i64 {
        let difference = self.value.wrapping_sub(other.value);
        if self.is_wide && other.is_wide { difference as i64 } else { (difference as i32).into() }
    }

    /// The same number, with the high half that puts it nearest to another, and as wide as that.
    pub fn near(self, other: Self) -> Self {
        Self { value: other.value.wrapping_add_signed(self.since(other)), ..other }
    }
}

impl Mapping {
    /// Without the end of the data.
    pub fn data_length(&self) -> u16 {
        self.length.saturating_sub(self.ends_data.into())
    }
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}
