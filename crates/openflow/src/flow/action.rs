//! The actions of OpenFlow 1.3, as bytes.

use super::cursor::{Cursor, Put};
use super::{NICIRA, Nicira, Oxm, WEIR};
use crate::error::{BadAction, Refusal};

/// The types that the standard defines, but for that of experimenters.
pub(super) const STANDARD: [u16; 16] = [0, 11, 12, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27];
const EXPERIMENTER: u16 = 0xffff;
/// The subtype of weir's only action.
const TEXT: u16 = 1;
/// How deep lists of actions may stand in each other.
const MAX_DEPTH: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WireAction {
    Output {
        port: u32,
        max_len: u16,
    },
    CopyTtlOut,
    CopyTtlIn,
    SetMplsTtl(u8),
    DecMplsTtl,
    PushVlan(u16),
    PopVlan,
    PushMpls(u16),
    PopMpls(u16),
    SetQueue(u32),
    Group(u32),
    SetNwTtl(u8),
    DecNwTtl,
    SetField(Oxm),
    PushPbb(u16),
    PopPbb,
    Nicira(Nicira),
    /// weir's: one action in the syntax of flow files.
    Text(String),
    /// Any other experimenter's.
    Experimenter {
        id: u32,
        data: Vec<u8>,
    },
}

impl WireAction {
    /// `bytes` are the whole list.
    pub fn decode_all(bytes: &[u8]) -> Result<Vec<Self>, Refusal> {
        Self::decode_at(bytes, 0)
    }

    pub(super) fn decode_at(bytes: &[u8], depth: usize) -> Result<Vec<Self>, Refusal> {
        if depth > MAX_DEPTH {
            return Err(BadAction::TooMany.because(format!("actions are nested more than {MAX_DEPTH} deep")));
        }
        Cursor::new(bytes, BadAction::BadLen).padded_elements(|kind, body| Self::decode(kind, body, depth))
    }

    fn decode(kind: u16, from: &mut Cursor, depth: usize) -> Result<Self, Refusal> {
        Ok(match kind {
            0 => Self::Output { port: from.u32()?, max_len: from.u16()? },
            11 => Self::CopyTtlOut,
            12 => Self::CopyTtlIn,
            15 => Self::SetMplsTtl(from.u8()?),
            16 => Self::DecMplsTtl,
            17 => Self::PushVlan(from.u16()?),
            18 => Self::PopVlan,
            19 => Self::PushMpls(from.u16()?),
            20 => Self::PopMpls(from.u16()?),
            21 => Self::SetQueue(from.u32()?),
            22 => Self::Group(from.u32()?),
            23 => Self::SetNwTtl(from.u8()?),
            24 => Self::DecNwTtl,
            25 => Self::SetField(Oxm::decode(from).map_err(|_| BadAction::BadSetLen)?),
            26 => Self::PushPbb(from.u16()?),
            27 => Self::PopPbb,
            EXPERIMENTER => match from.u32()? {
                NICIRA => Self::Nicira(Nicira::decode(from, depth)?),
                WEIR if from.rest.starts_with(&TEXT.to_be_bytes()) => Self::Text(text(from.skip(2)?.take_rest())?),
                id => Self::Experimenter { id, data: from.take_rest().into() },
            },
            _ => return Err(BadAction::BadType.because(format!("there is no action of type {kind}"))),
        })
    }

    pub fn encode_all(actions: &[Self], out: &mut Vec<u8>) {
        out.each(actions, Self::encode);
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.padded_element(self.kind(), |out| match *self {
            Self::Output { port, max_len } => out.u32(port).u16(max_len),
            Self::CopyTtlOut | Self::CopyTtlIn | Self::DecMplsTtl | Self::PopVlan | Self::DecNwTtl | Self::PopPbb => {
                out
            }
            Self::SetMplsTtl(ttl) | Self::SetNwTtl(ttl) => out.u8(ttl),
            Self::PushVlan(kind) | Self::PushMpls(kind) | Self::PopMpls(kind) | Self::PushPbb(kind) => out.u16(kind),
            Self::SetQueue(id) | Self::Group(id) => out.u32(id),
            Self::SetField(ref field) => field.encode(out),
            Self::Nicira(ref action) => action.encode(out.u32(NICIRA)),
            Self::Text(ref text) => out.u32(WEIR).u16(TEXT).bytes(text.as_bytes()),
            Self::Experimenter { id, ref data } => out.u32(id).bytes(data),
        });
    }

    /// Its `ofp_action_type`.
    pub fn kind(&self) -> u16 {
        match self {
            Self::Output { .. } => 0,
            Self::CopyTtlOut => 11,
            Self::CopyTtlIn => 12,
            Self::SetMplsTtl(_) => 15,
            Self::DecMplsTtl => 16,
            Self::PushVlan(_) => 17,
            Self::PopVlan => 18,
            Self::PushMpls(_) => 19,
            Self::PopMpls(_) => 20,
            Self::SetQueue(_) => 21,
            Self::Group(_) => 22,
            Self::SetNwTtl(_) => 23,
            Self::DecNwTtl => 24,
            Self::SetField(_) => 25,
            Self::PushPbb(_) => 26,
            Self::PopPbb => 27,
            Self::Nicira(_) | Self::Text(_) | Self::Experimenter { .. } => EXPERIMENTER,
        }
    }
}

fn text(padded: &[u8]) -> Result<String, Refusal> {
    let text = str::from_utf8(padded).map_err(|_| BadAction::BadArgument.because("the action's text is not UTF-8"))?;
    Ok(text.trim_end_matches('\0').into())
}
