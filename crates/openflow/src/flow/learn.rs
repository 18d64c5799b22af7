//! Open vSwitch's `learn`, as bytes.

use super::cursor::{Cursor, Put};
use super::{Header, WireSlice};
use crate::error::{BadAction, Refusal};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WireLearn {
    pub idle_timeout: u16,
    pub hard_timeout: u16,
    pub priority: u16,
    pub cookie: u64,
    pub flags: u16,
    pub table: u8,
    pub fin_idle_timeout: u16,
    pub fin_hard_timeout: u16,
    /// Only the action's second form has one.
    pub limit: Option<u32>,
    /// In the second form, the bit that is told whether the rule was made.
    pub result: Option<WireSlice>,
    pub specs: Vec<WireSpec>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WireSpec {
    Match(WireSource, WireSlice),
    Load(WireSource, WireSlice),
    /// With the number of bits.
    Output(WireSource, u16),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WireSource {
    /// Two bytes for each 16 bits or part of them.
    Constant(Vec<u8>),
    Field(WireSlice),
}

impl WireLearn {
    pub const SEND_FLOW_REMOVED: u16 = 1;
    pub const DELETE_LEARNED: u16 = 2;
    pub const WRITE_RESULT: u16 = 4;

    pub(super) fn decode(from: &mut Cursor, is_second_form: bool) -> Result<Self, Refusal> {
        let mut learn = Self {
            idle_timeout: from.u16()?,
            hard_timeout: from.u16()?,
            priority: from.u16()?,
            cookie: from.u64()?,
            flags: from.u16()?,
            table: from.u8()?,
            fin_idle_timeout: from.skip(1)?.u16()?,
            fin_hard_timeout: from.u16()?,
            limit: None,
            result: None,
            specs: Vec::new(),
        };
        if is_second_form {
            learn.limit = Some(from.u32()?);
            let offset = from.u16()?;
            from.skip(2)?;
            if learn.flags & Self::WRITE_RESULT != 0 {
                learn.result = Some(WireSlice { field: Header::decode(from)?, offset, bits: 1 });
            }
        }
        while from.rest.iter().take(2).any(|&byte| byte != 0) {
            learn.specs.push(WireSpec::decode(from)?);
        }
        Ok(learn)
    }

    pub(super) fn encode<'o>(&self, out: &'o mut Vec<u8>) -> &'o mut Vec<u8> {
        out.u16(self.idle_timeout).u16(self.hard_timeout).u16(self.priority).u64(self.cookie).u16(self.flags);
        out.u8(self.table).zeros(1).u16(self.fin_idle_timeout).u16(self.fin_hard_timeout);
        if let Some(limit) = self.limit {
            out.u32(limit).u16(self.result.map_or(0, |result| result.offset)).zeros(2);
            out.each(self.result.as_slice(), |result, out| _ = result.field.encode(out));
        }
        out.each(&self.specs, WireSpec::encode)
    }
}

impl WireSpec {
    /// The parts of its first 16 bits.
    const WIDTH: u16 = 0x03ff;
    const LOAD: u16 = 0x0800;
    const OUTPUT: u16 = 0x1000;
    const CONSTANT: u16 = 0x2000;

    fn decode(from: &mut Cursor) -> Result<Self, Refusal> {
        let header = from.u16()?;
        let bits = header & Self::WIDTH;
        let slice = |from: &mut Cursor| -> Result<_, Refusal> {
            Ok(WireSlice { field: Header::decode(from)?, offset: from.u16()?, bits })
        };
        let source = match header & Self::CONSTANT {
            0 => WireSource::Field(slice(from)?),
            _ => WireSource::Constant(from.take(usize::from(bits.div_ceil(16) * 2))?.into()),
        };
        match header & !(Self::WIDTH | Self::CONSTANT) {
            0 => Ok(Self::Match(source, slice(from)?)),
            Self::LOAD => Ok(Self::Load(source, slice(from)?)),
            Self::OUTPUT => Ok(Self::Output(source, bits)),
            _ => Err(BadAction::BadArgument.because(format!("`learn` has no part of the kind {header:#06x}"))),
        }
    }

    fn encode(&self, out: &mut Vec<u8>) {
        let (header, source, to) = match *self {
            Self::Match(ref source, to) => (to.bits, source, Some(to)),
            Self::Load(ref source, to) => (Self::LOAD | to.bits, source, Some(to)),
            Self::Output(ref source, bits) => (Self::OUTPUT | bits, source, None),
        };
        match source {
            WireSource::Constant(value) => out.u16(header | Self::CONSTANT).bytes(value),
            WireSource::Field(from) => from.field.encode(out.u16(header)).u16(from.offset),
        };
        out.each(to.as_slice(), |to, out| _ = to.field.encode(out).u16(to.offset));
    }
}
