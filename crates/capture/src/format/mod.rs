//! The two file formats, as parsers that look at buffered bytes and do no I/O.

pub mod pcap;
pub mod pcapng;

use crate::Record;

/// What a parser found at the start of the bytes that it was shown.
pub enum Step<'a> {
    /// A packet, which takes up this many bytes.
    Packet(Record<'a>, usize),
    /// This many bytes hold no packet. They need not all have been read yet.
    Skip(usize),
    /// More bytes are needed.
    Incomplete,
}

/// A file's byte order. Its readers give `None` past the end of `bytes`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Little,
    Big,
}

impl Order {
    #[inline]
    fn u16(self, bytes: &[u8], at: usize) -> Option<u16> {
        let field = *bytes.get(at..)?.first_chunk()?;
        Some(if self == Self::Big { u16::from_be_bytes(field) } else { u16::from_le_bytes(field) })
    }

    #[inline]
    fn u32(self, bytes: &[u8], at: usize) -> Option<u32> {
        let field = *bytes.get(at..)?.first_chunk()?;
        Some(if self == Self::Big { u32::from_be_bytes(field) } else { u32::from_le_bytes(field) })
    }

    fn i64(self, bytes: &[u8]) -> Option<i64> {
        let field = *bytes.first_chunk()?;
        Some(if self == Self::Big { i64::from_be_bytes(field) } else { i64::from_le_bytes(field) })
    }
}
