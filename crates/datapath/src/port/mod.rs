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
use weir_wire::{Frame, HEADROOM, Meta};

pub use counters::{PortCounters, PortDrop};
pub use device::{Device, LinkState, Setting};
pub use egress::{Egress, traffic};
pub use ingress::admit;
pub use packet::Steering;
pub use pair::PortPair;
pub use shaper::{PortQueues, Shaper};
pub use spec::{Interface, InterfaceError, PortKind};
pub use vxlan::Vxlan;

/// The most frames that are taken from one queue at a time.
pub const BURST: usize = weir_engine::BATCH;

/// The longest frame: a whole IPv6 datagram behind an Ethernet header and a few tags.
pub const MAX_FRAME: usize = 65_535 + 40 + 64;

/// The room before a received frame: [`HEADROOM`], after the VLAN tag that the kernel took out is back in.
const LEAD: usize = HEADROOM + 4;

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
    /// Fills an empty `burst` with what has arrived, without waiting. Each frame's metadata starts from `meta`, but
    /// a tunnel may give it another port. Frames that do not lie in a ring are read into `spill`, which has room for at
    /// least one. Returns how near the burst came to the most that it could have held, from 0 to 1.
    fn receive<'a>(
        &'a mut self,
        spill: &'a mut [u8],
        meta: Meta,
        burst: &mut Burst<'a>,
        counters: &mut PortCounters,
    ) -> f64;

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

/// Hands out a spill buffer, frame by frame.
struct Spill<'a> {
    rest: &'a mut [u8],
    size: usize,
}

impl<'a> Spill<'a> {
    fn new(buffer: &'a mut [u8]) -> Self {
        Self { size: buffer.len(), rest: buffer }
    }

    /// Where to read the next virtio header and its frame, while there is room for the longest. That room is one byte
    /// more, so that a frame that was cut off can be told from one that just fits.
    fn next(&mut self) -> Option<&mut [u8]> {
        self.rest.get_mut(LEAD - virtio::HEADER_LEN..=LEAD + MAX_FRAME)
    }

    /// Keeps the `length` bytes that were just read.
    fn keep(&mut self, length: usize, meta: Meta) -> Result<Frame<'a>, PortDrop> {
        let length = length.checked_sub(virtio::HEADER_LEN).filter(|&length| length <= MAX_FRAME);
        let end = LEAD + length.ok_or(PortDrop::RxOversize)?;
        let header = self.rest[..LEAD].last_chunk();
        let meta = header.and_then(|header| virtio::read(header, meta)).ok_or(PortDrop::Offload)?;
        let (buffer, rest) = std::mem::take(&mut self.rest).split_at_mut(end);
        self.rest = rest;
        Ok(Frame::new(buffer, LEAD, meta))
    }

    /// How full a burst is, by its count or by its bytes.
    fn fullness(&self, burst: &Burst) -> f64 {
        let used = (self.size - self.rest.len()) as f64 / (self.size - LEAD - MAX_FRAME) as f64;
        used.max(burst.len() as f64 / BURST as f64).min(1.0)
    }
}
