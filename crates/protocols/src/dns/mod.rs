//! DNS messages (RFC 1035), and their framing on TCP.
//!
//! The libraries for this refuse a whole message for one bad record and present names escaped. Rules need the
//! bytes that were sent, and the question of a message whose tail is broken.

mod mnemonics;
mod stream;
#[cfg(test)]
pub(crate) mod tests;

use std::net::{Ipv4Addr, Ipv6Addr};

pub use mnemonics::{kind_name, rcode_name};
pub use stream::Stream;

use crate::reader::Reader;

/// The longest name that is read. The standard allows 255 bytes, but dnsmasq takes this many.
pub const MAX_NAME: usize = 1025;
/// The most bytes that a message's names may expand to. It bounds the work that compression can cause.
pub const MAX_NAME_BYTES: usize = 128 << 10;
/// The most pointers in one name, which ends a loop.
const MAX_POINTERS: usize = 127;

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
    /// Another type, or data that does not fit its type.
    Other(Vec<u8>),
}

impl Message {
    /// `None` unless the header and the questions are well formed.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let mut message = Self { id: reader.u16()?, flags: reader.u16()?, ..Self::default() };
        let [questions, records @ ..] = [reader.u16()?, reader.u16()?, reader.u16()?, reader.u16()?];
        let mut expander = Expander { message: bytes, budget: MAX_NAME_BYTES };
        for _ in 0..questions {
            message.questions.push(expander.question(&mut reader)?);
        }
        let sections = [&mut message.answers, &mut message.authorities, &mut message.additionals];
        message.complete = sections.into_iter().zip(records).all(|(section, count)| {
            section.extend((0..count).map_while(|_| expander.record(&mut reader)));
            section.len() == usize::from(count)
        });
        Some(message)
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

/// Reads the parts of a message that may hold compressed names.
struct Expander<'a> {
    message: &'a [u8],
    budget: usize,
}

impl<'a> Expander<'a> {
    fn question(&mut self, reader: &mut Reader<'a>) -> Option<Question> {
        Some(Question { name: self.name(reader)?, kind: reader.u16()?, class: reader.u16()? })
    }

    fn record(&mut self, reader: &mut Reader<'a>) -> Option<Record> {
        let Question { name, kind, class } = self.question(reader)?;
        let (ttl, bytes) = (reader.u32()?, reader.prefixed(2)?);
        let data = self.data(kind, bytes).unwrap_or_else(|| Data::Other(bytes.to_vec()));
        Some(Record { name, kind, class, ttl, data })
    }

    fn data(&mut self, kind: u16, bytes: &'a [u8]) -> Option<Data> {
        let mut name_at = |offset| self.name(&mut Reader(bytes.get(offset..)?));
        Some(match kind_name(kind)? {
            "A" => Data::A(<[u8; 4]>::try_from(bytes).ok()?.into()),
            "AAAA" => Data::Aaaa(<[u8; 16]>::try_from(bytes).ok()?.into()),
            "CNAME" => Data::Cname(name_at(0)?),
            "NS" | "PTR" | "DNAME" | "SOA" => Data::Name(name_at(0)?),
            "MX" => Data::Name(name_at(2)?),
            "SRV" => Data::Name(name_at(6)?),
            "TXT" => Data::Text(Reader(bytes).each_prefixed(1).flatten().copied().collect()),
            _ => return None,
        })
    }

    fn name(&mut self, reader: &mut Reader<'a>) -> Option<Name> {
        let mut name = Vec::with_capacity(32);
        let mut pointer = self.labels(reader, &mut name)?;
        for _ in 0..=MAX_POINTERS {
            let Some(offset) = pointer else { return Some(name) };
            pointer = self.labels(&mut Reader(self.message.get(offset..)?), &mut name)?;
        }
        None
    }

    /// Appends labels up to the name's end, or up to a pointer, which it returns.
    fn labels(&mut self, reader: &mut Reader, name: &mut Name) -> Option<Option<usize>> {
        loop {
            self.budget = self.budget.checked_sub(1)?;
            match usize::from(reader.u8()?) {
                0 => return Some(None),
                high @ 0xc0.. => return Some(Some((high & 0x3f) << 8 | usize::from(reader.u8()?))),
                length @ ..0x40 if name.len() + length < MAX_NAME => {
                    self.budget = self.budget.checked_sub(length)?;
                    if !name.is_empty() {
                        name.push(b'.');
                    }
                    name.extend_from_slice(reader.take(length)?);
                }
                _ => return None,
            }
        }
    }
}
