//! Ports: the ways that frames get in and out.
//!
//! A port has two sides. Its [`Device`] belongs to the control side, follows the interface as it comes and goes, and
//! holds all that is attached to it. Each time the interface becomes usable, the device opens one [`Queue`] for each
//! worker, which the worker then uses with no lock and without asking anyone.

mod counters;
mod device;
mod egress;
pub mod fuzz;
mod ingress;
mod intake;
mod packet;
mod pair;
mod shaper;
mod spec;
mod tap;
pub(crate) mod virtio;
mod vxlan;
mod xdp;

use std::os::fd::AsFd;
use std::sync::Arc;

use arrayvec::ArrayVec;
use weir_engine::Traffic;
use weir_wire::{Frame, Meta};

pub use counters::{PortCounters, PortDrop};
pub use device::{Device, LinkState, Setting};
pub use egress::{Egress, each_finished, offer_finished, traffic};
pub use ingress::admit;
pub use intake::Intake;
pub use packet::Steering;
pub use pair::PortPair;
pub use shaper::{PortQueues, Shaper};
pub use spec::{Interface, InterfaceError, PortKind};
pub use vxlan::Vxlan;

/// The most frames that are taken from one queue at a time.
pub const BURST: usize = weir_engine::BATCH;

/// The longest frame: a whole IPv6 datagram behind an Ethernet header and a few tags.
pub const MAX_FRAME: usize = 65_535 + 40 + 64;

pub type Burst<'a> = ArrayVec<Frame<'a>, BURST>;

/// One worker's share of a port.
pub struct Queue {
    pub receivers: Vec<Box<dyn Receiver>>,
    pub transmitter: Box<dyn Transmitter>,
    /// By the worker that a frame's tuple hashes to, where that frame may wait. Empty for a TAP.
    pub backlogs: Backlogs,
}

/// Rings, as any thread may see them.
pub trait Backlog: Send + Sync {
    /// Whether every frame that the kernel has put there has been dealt with.
    fn is_empty(&self) -> bool;

    /// For each ring, a position that lies behind all the frames which it has now.
    fn horizon(&self) -> Vec<u64>;

    /// Whether the frames that were there at a horizon have been dealt with, however many have come since.
    fn is_past(&self, horizon: &[u64]) -> bool;

    /// All the frames that the kernel has had no room for.
    fn lost(&self) -> u64;

    /// Whether more than one worker reads them.
    fn is_shared(&self) -> bool {
        false
    }
}

pub type Backlogs = Vec<Arc<dyn Backlog>>;

/// A source of frames. Its descriptor is readable when it has some, and in error once it must be opened again.
pub trait Receiver: AsFd + Send {
    /// Fills an empty `intake` with what has arrived, without waiting.
    fn receive<'a>(&'a mut self, intake: &mut Intake<'a>);

    /// The number of the NIC's queue that it reads, if it reads just one.
    fn queue(&self) -> Option<u32> {
        None
    }

    /// Gives the last burst's buffers back to the kernel.
    fn release(&mut self) {}

    /// The frames that the kernel had no room for since the last call.
    fn overruns(&mut self) -> u64 {
        0
    }
}

pub trait Transmitter: Send {
    /// Whether it reads [`Outgoing::header`]. If not, it gets only finished frames.
    fn takes_offloads(&self) -> bool;

    /// Takes up to [`BURST`] frames without waiting, and counts each as sent or lost.
    fn send(&mut self, frames: &[Outgoing], counters: &mut PortCounters);

    /// Makes sure that all that was taken is on its way.
    fn flush(&mut self) {}
}

pub struct Outgoing<'a> {
    header: virtio::Header,
    pub bytes: &'a [u8],
    meta: &'a Meta,
    traffic: Traffic,
}

impl<'a> Outgoing<'a> {
    fn finished(bytes: &'a [u8], meta: &'a Meta) -> Self {
        Self { header: virtio::Header::default(), bytes, meta, traffic: one_packet(bytes) }
    }
}

fn one_packet(frame: &[u8]) -> Traffic {
    Traffic { packets: 1, bytes: frame.len() as u64 }
}
