//! Matches, actions and instructions on the wire, and what they mean to the engine.
//!
//! Decoding checks lengths only, and encodes back to the same bytes. Lowering checks the meaning, and gives the
//! engine's form. Raising is its reverse.
#![allow(unused_variables)]

use std::sync::Arc;

use weir_engine::{Action, Match, Rule};
use weir_facts::Label;
use weir_wire::Field;

use crate::Vocabulary;
use crate::error::Refusal;

/// weir's experimenter id: the locally administered OUI that spells "wei", with its group bit cleared.
pub const WEIR: u32 = 0x0076_6569;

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WireAction {}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Instruction {}

/// Where a list of actions stands, which decides what it may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Bucket,
    PacketOut,
}

impl WireMatch {
    /// Takes it off the front.
    pub fn decode(bytes: &mut &[u8]) -> Result<Self, Refusal> {
        todo!()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        todo!()
    }

    /// If there is a label, the match asks for it already.
    pub fn lower(&self, vocabulary: &Vocabulary) -> Result<(Match, Option<Arc<Label>>), Refusal> {
        todo!()
    }

    pub fn raise(rule: &Rule) -> Self {
        todo!()
    }

    /// That of a packet-in.
    pub fn of_context(in_port: u32, context: &[(Field, u128)]) -> Self {
        todo!()
    }
}

impl WireAction {
    /// `bytes` are the whole list.
    pub fn decode_all(bytes: &[u8]) -> Result<Vec<Self>, Refusal> {
        todo!()
    }

    pub fn encode_all(actions: &[Self], out: &mut Vec<u8>) {
        todo!()
    }

    /// Whether groups and meters exist is not checked.
    pub fn lower_all(actions: &[Self], place: Place, vocabulary: &mut Vocabulary) -> Result<Vec<Action>, Refusal> {
        todo!()
    }

    pub fn raise_all(actions: &[Action]) -> Vec<Self> {
        todo!()
    }
}

impl Instruction {
    /// `bytes` are the whole list.
    pub fn decode_all(bytes: &[u8]) -> Result<Vec<Self>, Refusal> {
        todo!()
    }

    pub fn encode_all(instructions: &[Self], out: &mut Vec<u8>) {
        todo!()
    }

    /// The actions of a rule with this table and match. Whether groups and meters exist is not checked.
    pub fn lower_all(
        instructions: &[Self],
        table: u8,
        matches: &Match,
        vocabulary: &mut Vocabulary,
    ) -> Result<Vec<Action>, Refusal> {
        todo!()
    }

    /// Those that a controller sent, or else some that mean the same as its actions.
    pub fn raise_all(rule: &Rule) -> Vec<Self> {
        todo!()
    }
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
    todo!()
}
