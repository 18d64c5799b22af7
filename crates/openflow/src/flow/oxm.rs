//! The extensible match: fields with their values, and the names by which actions refer to fields.

use super::cursor::{Cursor, Put};
use crate::error::{BadMatch, Refusal};

/// The class of the fields that name their experimenter.
pub(super) const EXPERIMENTER: u16 = 0xffff;
/// The type of the only `ofp_match` there is.
const EXTENSIBLE: u16 = 1;

/// What stands before a field's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub class: u16,
    pub field: u8,
    pub has_mask: bool,
    /// Of the value and the mask together.
    pub length: u8,
    /// For class 0xffff.
    pub experimenter: Option<u32>,
}

/// One field of a match.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Oxm {
    pub class: u16,
    pub field: u8,
    /// For class 0xffff.
    pub experimenter: Option<u32>,
    pub value: Vec<u8>,
    pub mask: Option<Vec<u8>>,
}

/// `ofp_match`, with its header and padding.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WireMatch(pub Vec<Oxm>);

/// Some neighbouring bits of a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WireSlice {
    pub field: Header,
    pub offset: u16,
    pub bits: u16,
}

impl Header {
    /// Where an action has only 32 bits for a header, it cannot name an experimenter.
    pub(super) fn of_word(word: u32) -> Self {
        let (class, field) = ((word >> 16) as u16, (word >> 9) as u8 & 0x7f);
        Self { class, field, has_mask: word & 0x100 != 0, length: word as u8, experimenter: None }
    }

    pub fn word(self) -> u32 {
        let length = self.length.wrapping_add(if self.experimenter.is_some() { 4 } else { 0 });
        u32::from(self.class) << 16 | u32::from(self.field) << 9 | u32::from(self.has_mask) << 8 | u32::from(length)
    }

    /// It must have none yet.
    pub(super) fn with_mask(self, has_mask: bool) -> Self {
        Self { has_mask, length: self.length << u8::from(has_mask), ..self }
    }

    pub(super) fn decode(from: &mut Cursor) -> Result<Self, Refusal> {
        let header = Self::of_word(from.u32()?);
        if header.class != EXPERIMENTER {
            return Ok(header);
        }
        let length = header.length.checked_sub(4).ok_or_else(|| from.wrong_length())?;
        Ok(Self { length, experimenter: Some(from.u32()?), ..header })
    }

    pub(super) fn encode(self, out: &mut Vec<u8>) -> &mut Vec<u8> {
        out.u32(self.word()).each(self.experimenter.as_slice(), |&id, out| _ = out.u32(id))
    }
}

impl Oxm {
    pub fn header(&self) -> Header {
        let Self { class, field, experimenter, .. } = *self;
        Header { class, field, has_mask: false, length: self.value.len() as u8, experimenter }
            .with_mask(self.mask.is_some())
    }

    pub(super) fn decode(from: &mut Cursor) -> Result<Self, Refusal> {
        let Header { class, field, has_mask, length, experimenter } = Header::decode(from)?;
        if has_mask && length % 2 != 0 {
            return Err(from.wrong_length());
        }
        let length = usize::from(length >> u8::from(has_mask));
        let value = from.take(length)?.into();
        let mask = if has_mask { Some(from.take(length)?.into()) } else { None };
        Ok(Self { class, field, experimenter, value, mask })
    }

    pub(super) fn encode<'o>(&self, out: &'o mut Vec<u8>) -> &'o mut Vec<u8> {
        self.header().encode(out).bytes(&self.value).bytes(self.mask.as_deref().unwrap_or_default())
    }
}

impl WireMatch {
    /// Takes it off the front.
    pub fn decode(bytes: &mut &[u8]) -> Result<Self, Refusal> {
        let mut from = Cursor::new(bytes, BadMatch::BadLen);
        if { from }.u16()? != EXTENSIBLE {
            return Err(BadMatch::BadType.into());
        }
        let ((_, mut body), mut fields) = (from.element()?, Vec::new());
        while !body.rest.is_empty() {
            fields.push(Oxm::decode(&mut body)?);
        }
        *bytes = from.rest;
        Ok(Self(fields))
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.element(EXTENSIBLE, |out| out.each(&self.0, |field, out| _ = field.encode(out)));
    }
}

impl WireSlice {
    /// `place` has the offset in its upper 10 bits, and one less than the width in the rest.
    pub(super) fn packed(place: u16, field: Header) -> Self {
        Self { field, offset: place >> 6, bits: (place & 0x3f) + 1 }
    }

    pub(super) fn place(self) -> u16 {
        self.offset << 6 | self.bits.wrapping_sub(1) & 0x3f
    }
}
