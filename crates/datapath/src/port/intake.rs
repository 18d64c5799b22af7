//! What a receiver fills: one burst, with room for the frames that do not lie in a ring.

use weir_wire::{Frame, HEADROOM, Meta};

use super::{BURST, Burst, MAX_FRAME, PortCounters, PortDrop, virtio};

/// The room before a received frame: [`HEADROOM`], after the VLAN tag that the kernel took out is back in.
const LEAD: usize = HEADROOM + 4;

pub struct Intake<'a> {
    pub burst: Burst<'a>,
    pub counters: PortCounters,
    /// What each frame's metadata starts from. A tunnel may give a frame another port.
    pub(super) meta: Meta,
    /// What is left of the spill buffer, and its whole size.
    rest: &'a mut [u8],
    size: usize,
}

impl<'a> Intake<'a> {
    /// `spill` must have room for more than the longest frame.
    #[inline]
    pub fn new(spill: &'a mut [u8], meta: Meta) -> Self {
        Self { burst: Burst::new(), counters: PortCounters::default(), meta, size: spill.len(), rest: spill }
    }

    /// Takes a frame, or counts why there is none.
    #[inline]
    pub(super) fn take(&mut self, frame: Result<Frame<'a>, PortDrop>) {
        match frame {
            Ok(frame) => self.burst.push(frame),
            Err(reason) => self.counters.lose(reason, 1),
        }
    }

    /// Where to read the next virtio header and its frame, while there is room for the longest. That room is one byte
    /// more, so that a frame that was cut off can be told from one that just fits.
    pub(super) fn room(&mut self) -> Option<&mut [u8]> {
        self.rest.get_mut(LEAD - virtio::HEADER_LEN..=LEAD + MAX_FRAME)
    }

    /// The frame in the `length` bytes that were just read there.
    pub(super) fn keep(&mut self, length: usize, meta: Meta) -> Result<Frame<'a>, PortDrop> {
        let length = length.checked_sub(virtio::HEADER_LEN).filter(|&length| length <= MAX_FRAME);
        let end = LEAD + length.ok_or(PortDrop::RxOversize)?;
        let header = self.rest[..LEAD].last_chunk();
        let meta = header.and_then(|header| virtio::read(header, meta)).ok_or(PortDrop::Offload)?;
        let (buffer, rest) = std::mem::take(&mut self.rest).split_at_mut(end);
        self.rest = rest;
        Ok(Frame::new(buffer, LEAD, meta))
    }

    /// How near it has come to the most that it could hold, by its count or by its bytes. From 0 to 1.
    pub fn fullness(&self) -> f64 {
        let used = (self.size - self.rest.len()) as f64 / (self.size - LEAD - MAX_FRAME) as f64;
        used.max(self.burst.len() as f64 / BURST as f64).min(1.0)
    }
}
