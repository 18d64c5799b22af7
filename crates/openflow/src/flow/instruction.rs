//! Instructions, as bytes.

use super::WireAction;
use super::cursor::{Cursor, Put};
use crate::error::{BadInstruction, Refusal};

/// The types that the standard defines, but for that of experimenters.
pub(super) const STANDARD: [u16; 6] = [1, 2, 3, 4, 5, 6];
const EXPERIMENTER: u16 = 0xffff;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Instruction {
    GotoTable(u8),
    WriteMetadata { value: u64, mask: u64 },
    WriteActions(Vec<WireAction>),
    ApplyActions(Vec<WireAction>),
    ClearActions,
    Meter(u32),
    Experimenter { id: u32, data: Vec<u8> },
}

impl Instruction {
    /// `bytes` are the whole list.
    pub fn decode_all(bytes: &[u8]) -> Result<Vec<Self>, Refusal> {
        Cursor::new(bytes, BadInstruction::BadLen).padded_elements(|kind, from| {
            Ok(match kind {
                1 => Self::GotoTable(from.u8()?),
                2 => Self::WriteMetadata { value: from.skip(4)?.u64()?, mask: from.u64()? },
                3 => Self::WriteActions(WireAction::decode_all(from.skip(4)?.take_rest())?),
                4 => Self::ApplyActions(WireAction::decode_all(from.skip(4)?.take_rest())?),
                5 => Self::ClearActions,
                6 => Self::Meter(from.u32()?),
                EXPERIMENTER => Self::Experimenter { id: from.u32()?, data: from.take_rest().into() },
                _ => return Err(BadInstruction::UnknownInst.because(format!("there is no instruction of type {kind}"))),
            })
        })
    }

    pub fn encode_all(instructions: &[Self], out: &mut Vec<u8>) {
        for instruction in instructions {
            out.padded_element(instruction.kind(), |out| match *instruction {
                Self::GotoTable(table) => out.u8(table),
                Self::WriteMetadata { value, mask } => out.zeros(4).u64(value).u64(mask),
                Self::WriteActions(ref actions) | Self::ApplyActions(ref actions) => {
                    out.zeros(4).each(actions, WireAction::encode)
                }
                Self::ClearActions => out,
                Self::Meter(id) => out.u32(id),
                Self::Experimenter { id, ref data } => out.u32(id).bytes(data),
            });
        }
    }

    /// Its `ofp_instruction_type`.
    pub fn kind(&self) -> u16 {
        match self {
            Self::GotoTable(_) => 1,
            Self::WriteMetadata { .. } => 2,
            Self::WriteActions(_) => 3,
            Self::ApplyActions(_) => 4,
            Self::ClearActions => 5,
            Self::Meter(_) => 6,
            Self::Experimenter { .. } => EXPERIMENTER,
        }
    }
}
