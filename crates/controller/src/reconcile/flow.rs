//! A flow as the bytes that add it, which are made once and copied to every switch that needs them.

use std::ops::Range;

use weir_openflow::message::numbers::flow;
use weir_openflow::message::{FlowMod, FlowStats, Message};

use crate::Owner;
use crate::session::xid;

/// Where the fields of a flow-mod lie.
const LENGTH: Range<usize> = 2..4;
const COOKIE: Range<usize> = 8..16;
const COOKIE_MASK: Range<usize> = 16..24;
const TABLE: usize = 24;
const COMMAND: usize = 25;
const PRIORITY: usize = 30;
const MATCH: usize = 48;
const FLOW_MOD: u8 = 14;

/// With what a bundle puts around it, it fits into a message.
const MAX_BYTES: usize = 65_000;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Flow {
    pub cookie: u64,
    bytes: Box<[u8]>,
}

/// What no two flows of a switch have in common: the table, the priority and the match.
pub type Place<'a> = (u8, u16, &'a [u8]);

impl Flow {
    /// Its cookie is a digest that every controller, of any version, finds the same. None if it is too long.
    pub fn of_program(flow: &FlowMod) -> Option<Self> {
        let mut bytes = encode(FlowMod { cookie: 0, cookie_mask: 0, command: flow::ADD, ..flow.clone() })?;
        let digest = ring::digest::digest(&ring::digest::SHA256, &bytes[TABLE..]);
        let cookie = Owner::Program.cookie(u64::from_be_bytes(*digest.as_ref().first_chunk()?));
        bytes[COOKIE].copy_from_slice(&cookie.to_be_bytes());
        Some(Self { cookie, bytes })
    }

    /// Enough of it to remove it.
    pub fn found(FlowStats { table, priority, cookie, matches, .. }: FlowStats) -> Option<Self> {
        Some(Self { cookie, bytes: encode(FlowMod { table, priority, cookie, matches, ..FlowMod::new(flow::ADD) })? })
    }

    pub fn place(&self) -> Place<'_> {
        let (table, priority) = rank(&self.bytes).unwrap_or_default();
        (table, priority, &self.bytes[MATCH..self.end_of_match()])
    }

    pub fn write_addition(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.bytes);
    }

    /// It names the cookie too, and so spares a flow that has taken this one's place.
    pub fn write_removal(&self, out: &mut Vec<u8>) {
        let (start, length) = (out.len(), self.end_of_match());
        out.extend_from_slice(&self.bytes[..length]);
        let message = &mut out[start..];
        message[LENGTH].copy_from_slice(&(length as u16).to_be_bytes());
        message[COOKIE_MASK].fill(0xff);
        message[COMMAND] = flow::DELETE_STRICT;
    }

    fn end_of_match(&self) -> usize {
        MATCH + usize::from(u16::from_be_bytes([self.bytes[MATCH + 2], self.bytes[MATCH + 3]])).next_multiple_of(8)
    }
}

/// The table and the priority, if these bytes are the beginning of a flow-mod.
pub fn rank(message: &[u8]) -> Option<(u8, u16)> {
    let priority = u16::from_be_bytes(*message.get(PRIORITY..)?.first_chunk()?);
    (message[1] == FLOW_MOD).then_some((message[TABLE], priority))
}

fn encode(flow: FlowMod) -> Option<Box<[u8]>> {
    let mut bytes = Vec::with_capacity(256);
    Message::new(xid::UPDATE, weir_openflow::message::Body::FlowMod(flow)).encode(&mut bytes).ok()?;
    (bytes.len() <= MAX_BYTES).then(|| bytes[..].into())
}
