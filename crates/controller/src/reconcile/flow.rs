//! A flow as the bytes that add it, which are made once and copied to every switch that needs them.

use std::ops::Range;
use std::sync::LazyLock;

use weir_openflow::message::numbers::{flow, kind};
use weir_openflow::message::{Body, FlowMod, Message};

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

/// The same for a flow's statistics, whose match lies where a flow-mod's does.
mod record {
    pub const TABLE: usize = 2;
    pub const PRIORITY: std::ops::Range<usize> = 12..14;
    pub const COOKIE: std::ops::Range<usize> = 24..32;
}

static BLANK: LazyLock<Option<Box<[u8]>>> = LazyLock::new(|| encode(FlowMod::new(flow::ADD)));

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

    /// Enough to remove it, from its record in a reply. None if that is malformed.
    pub fn found(record: &[u8]) -> Option<Self> {
        let (head, rest) = record.split_first_chunk::<MATCH>()?;
        let length = usize::from(u16::from_be_bytes(*rest.get(2..)?.first_chunk()?)).next_multiple_of(8);
        let matches = rest.get(..length).filter(|_| (1..=MAX_BYTES - MATCH).contains(&length))?;
        let mut bytes: Box<[u8]> = [&BLANK.as_ref()?[..MATCH], matches].concat().into();
        bytes[TABLE] = head[record::TABLE];
        bytes[PRIORITY..][..2].copy_from_slice(&head[record::PRIORITY]);
        bytes[COOKIE].copy_from_slice(&head[record::COOKIE]);
        Some(Self { cookie: u64::from_be_bytes(*bytes[COOKIE].first_chunk()?), bytes })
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
    (message[1] == kind::FLOW_MOD).then_some((message[TABLE], priority))
}

fn encode(flow: FlowMod) -> Option<Box<[u8]>> {
    let mut bytes = Vec::with_capacity(256);
    Message::new(xid::UPDATE, Body::FlowMod(flow)).encode(&mut bytes).ok()?;
    (bytes.len() <= MAX_BYTES).then(|| bytes[..].into())
}
