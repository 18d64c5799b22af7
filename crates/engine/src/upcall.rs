//! What goes between the engine and whoever keeps its tables.

use weir_wire::{Field, Meta};

use crate::Action;
use crate::learn::Amendment;

#[derive(Clone, Debug)]
pub enum Upcall {
    PacketIn(Box<PacketIn>),
    /// To be given to [`Tables::amend`](crate::Tables::amend).
    Amend(Box<Amendment>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Cause {
    /// As the cause of a packet-in, also that of a plain action in a rule of priority 0 that matches everything.
    NoMatch,
    #[default]
    Action,
    InvalidTtl,
}

/// The action that sends a packet to the controllers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Controller {
    /// Only reported back. The switch has no buffers, so it always sends the whole packet.
    pub max_len: u16,
    pub cause: Cause,
    /// Only for connections that have given themselves this id.
    pub id: u16,
    pub userdata: Box<[u8]>,
}

#[derive(Clone, Debug)]
pub struct PacketIn {
    pub cause: Cause,
    pub controller_id: u16,
    pub userdata: Box<[u8]>,
    pub table: u8,
    /// All ones if no rule sent it.
    pub cookie: u64,
    /// The fields that are not in the frame and are not zero, besides `meta.in_port`.
    pub context: Vec<(Field, u128)>,
    /// It may stand for several packets, or have a checksum that is still to be finished.
    pub frame: Vec<u8>,
    pub meta: Meta,
}

/// A packet that a controller sends.
#[derive(Clone, Debug)]
pub struct PacketOut {
    pub in_port: u32,
    pub actions: Vec<Action>,
    pub frame: Vec<u8>,
}

/// What a controller has asked of a port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortConfig {
    pub is_down: bool,
    pub receives_nothing: bool,
    pub sends_nothing: bool,
    pub makes_no_packet_ins: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TableCounters {
    pub lookups: u64,
    pub matches: u64,
}
