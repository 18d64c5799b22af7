//! What goes between the engine and whoever keeps its tables.

use weir_wire::{Field, Meta};

use crate::Action;
use crate::learn::Amendment;
use crate::shared::{Pace, TokenBucket};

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

impl TableCounters {
    /// Keeps what a rule has matched, when the rule's own counter goes.
    pub(crate) fn retire(&mut self, packets: u64) {
        self.lookups += packets;
        self.matches += packets;
    }
}

/// What the controllers that are connected want to get.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Audience {
    pub packet_ins: bool,
    pub invalid_ttl: bool,
    /// Alerts, with their packets.
    pub alerts: bool,
}

/// The ports that have no link, and those that make no packet-ins. Both are sorted.
#[derive(Default)]
pub(crate) struct Conditions {
    down: Vec<u32>,
    muted: Vec<u32>,
}

impl Conditions {
    pub fn is_down(&self, port: u32) -> bool {
        self.down.binary_search(&port).is_ok()
    }

    pub fn is_muted(&self, port: u32) -> bool {
        self.muted.binary_search(&port).is_ok()
    }

    /// True if that is a change.
    pub fn set_down(&mut self, port: u32, is_down: bool) -> bool {
        list(&mut self.down, port, is_down)
    }

    pub fn set_muted(&mut self, port: u32, is_muted: bool) {
        list(&mut self.muted, port, is_muted);
    }
}

fn list(sorted: &mut Vec<u32>, port: u32, is_listed: bool) -> bool {
    match (sorted.binary_search(&port), is_listed) {
        (Err(at), true) => sorted.insert(at, port),
        (Ok(at), false) => _ = sorted.remove(at),
        _ => return false,
    }
    true
}

/// Limits the packet-ins of each port, for all workers together.
pub(crate) struct PacketInLimit {
    pace: Option<Pace>,
    /// By the port's number, so that ports share one only if their numbers are a multiple of its length apart.
    ports: Box<[TokenBucket]>,
}

impl PacketInLimit {
    /// A burst is a quarter of a second at that rate. 0 sets no limit.
    pub fn new(per_second: u32) -> Self {
        let pace = (per_second > 0).then(|| Pace::new(per_second.into(), per_second.div_ceil(4).into()));
        Self { pace, ports: (0..4096).map(|_| TokenBucket::default()).collect() }
    }

    pub fn admits(&self, port: u32, packets: u64, now: u64) -> bool {
        self.pace.is_none_or(|pace| self.ports[port as usize % self.ports.len()].take(pace, packets, packets, now))
    }
}
