//! Which connections earn a slot in a faster table. No I/O and no clock: all times are arguments, in nanoseconds.
//!
//! An [`Admission`] is shown the packets of connections that have no slot, and answers by its [`Strategy`]. One
//! strategy asks a [`Model`], which is learned from the [`Record`]s of connections that have ended. An [`evaluation`] drives
//! the same `Admission` from recorded traffic.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod admission;
mod budget;
pub mod evaluation;
mod heat;
mod memo;
mod model;
mod slots;
mod strategy;

use weir_wire::Tuple;
use weir_wire::numbers::ip;

pub use admission::{Admission, Config};
pub use model::{Algorithm, LARGE, Model, ModelError, Record, SharedModel, WINDOW};
pub use strategy::Strategy;

const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1000 * MILLISECOND;

/// An entry is idle this long after its last packet.
pub const IDLE: u64 = 3 * SECOND;

/// Unique among the live flows of one [`Admission`]. It may be reused later.
pub type FlowId = u64;

/// What is known of a connection from its first packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features {
    /// The initiator's.
    pub tuple: Tuple,
    /// The bytes of the first frame, or 0 if that is unknown.
    pub first_packet: u16,
}

/// A frame of a connection that has no slot.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sighting {
    pub flow: FlowId,
    pub now: u64,
    pub started: u64,
    pub features: Features,
    /// What this frame stands for: an offloaded segment is many packets.
    pub packets: u64,
    pub bytes: u64,
    /// Both directions so far, this frame included.
    pub total_packets: u64,
    pub total_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Stay,
    Install,
    /// Free that flow's slot, then install.
    Replace(FlowId),
}

/// Whether this is a protocol that slots are for.
pub fn can_hold(tuple: &Tuple) -> bool {
    matches!(tuple.protocol, ip::TCP | ip::UDP)
}
