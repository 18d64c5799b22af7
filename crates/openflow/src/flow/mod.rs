//! Matches, actions and instructions on the wire, and what they mean to the engine.
//!
//! Decoding checks lengths only, and encodes back to the same bytes but for what stood in the padding. Lowering checks
//! the meaning, and gives the engine's form. Raising is its reverse: it prefers the standard's form, then that of Open
//! vSwitch, and carries the rest as text.

mod action;
mod cursor;
mod fields;
mod instruction;
mod learn;
mod lower;
mod matching;
mod nicira;
mod oxm;
mod raise;
#[cfg(test)]
mod tests;

pub use action::WireAction;
pub use instruction::Instruction;
pub use learn::{WireLearn, WireSource, WireSpec};
pub use nicira::{Nicira, Property, WireCt, WireNat};
pub use oxm::{Header, Oxm, WireMatch, WireSlice};

/// The class of OpenFlow's own fields.
pub const BASIC: u16 = 0x8000;
/// weir's experimenter id: the locally administered OUI that spells "wei", with its group bit cleared.
pub const WEIR: u32 = 0x0076_6569;
/// That of Open vSwitch.
pub const NICIRA: u32 = 0x0000_2320;

/// Where a list of actions stands, which decides what it may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Bucket,
    PacketOut,
}

/// What a table supports, for its features.
pub struct Support {
    pub instructions: Vec<u16>,
    pub actions: Vec<u16>,
    /// OXM headers, with the mask bit where a mask is allowed.
    pub matches: Vec<u32>,
    pub wildcards: Vec<u32>,
    pub set_fields: Vec<u32>,
}

pub fn support() -> Support {
    let fields = || fields::all().filter(|field| field.header.experimenter.is_none());
    Support {
        instructions: instruction::STANDARD.into(),
        actions: action::STANDARD.into(),
        matches: fields().map(|field| field.header.with_mask(field.takes_mask()).word()).collect(),
        wildcards: fields().map(|field| field.header.word()).collect(),
        set_fields: fields().filter(|field| field.is_for_set_field()).map(|field| field.header.word()).collect(),
    }
}
