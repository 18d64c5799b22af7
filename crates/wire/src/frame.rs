//! A frame's bytes, and what its port knows about it.

use crate::{Field, FlowKey};

/// The room to leave before a frame, so that adding a tag or a label moves no payload.
pub const HEADROOM: usize = 64;

/// What is known of the transport checksum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Checksum {
    #[default]
    Unverified,
    /// From a capture, which may have been taken before the NIC finished the sum.
    Captured,
    /// The NIC or the kernel has checked it.
    Valid,
    /// Still to be summed from `start`, counted from the frame's first byte, and stored `offset` bytes past that.
    /// Until then the field holds the sum of the pseudo-header.
    Partial { start: u16, offset: u16 },
}

/// How a datagram arrived, if it was put together from fragments. It leaves in fragments again.
/// A router gives one to a packet that is to be fragmented.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reassembled {
    pub fragments: std::num::NonZeroU16,
    /// The data in the largest fragment.
    pub fragment_size: u16,
    /// The bytes of all the fragments' frames.
    pub bytes: u32,
    pub id: u32,
}

/// The tunnel by which a frame came, or by which it is to leave. All zero if there is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tunnel {
    pub id: u32,
    pub src: u32,
    pub dst: u32,
}

impl Tunnel {
    pub fn of(key: &FlowKey) -> Self {
        let get = |field| key.get(field) as u32;
        Self { id: get(Field::TunnelId), src: get(Field::TunnelSrc), dst: get(Field::TunnelDst) }
    }

    /// Parsing leaves these fields zero, so that other frames do not pay for them.
    pub fn write_to(self, key: &mut FlowKey) {
        key.set(Field::TunnelId, self.id.into());
        key.set(Field::TunnelSrc, self.src.into());
        key.set(Field::TunnelDst, self.dst.into());
    }
}

/// A service chain, and the direction in which to go through it. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Detour(u16);

impl Detour {
    pub const MAX_CHAIN: u16 = u16::MAX >> 1;

    /// `chain` is from 1 to [`Detour::MAX_CHAIN`].
    pub const fn new(chain: u16, is_reverse: bool) -> Self {
        Self(chain << 1 | is_reverse as u16)
    }

    pub const fn chain(self) -> u16 {
        self.0 >> 1
    }

    pub const fn is_reverse(self) -> bool {
        self.0 & 1 == 1
    }

    pub const fn is_none(self) -> bool {
        self.0 == 0
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Meta {
    /// Nanoseconds since 1970.
    pub time: u64,
    /// The frame's number in its capture, from 1. Live frames have 0.
    pub number: u64,
    pub in_port: u32,
    /// The bytes that a snapshot length cut off.
    pub missing: u32,
    pub checksum: Checksum,
    /// For an offloaded TCP or UDP frame that stands for several packets, the payload of each. Otherwise 0.
    pub segment_size: u16,
    pub reassembled: Option<Reassembled>,
    /// The queue in which it is to wait, if the port that it leaves by has queues.
    pub queue: u32,
    pub tunnel: Tunnel,
    /// The chain through which it is to go before it leaves.
    pub detour: Detour,
    /// The chain through which it has come, and which it therefore does not take again.
    pub passed: Detour,
}

impl Meta {
    /// For a frame that goes into a built-in function by `port`. Such a frame waits in no queue, so that field keeps the
    /// port by which it came to the switch.
    pub fn for_built_in(&self, port: u32) -> Self {
        Self { time: self.time, number: self.number, in_port: port, queue: self.in_port, ..Self::default() }
    }

    /// For a frame that the switch makes, to go back the way that this one came.
    pub fn of_answer(&self) -> Self {
        let tunnel = Tunnel { src: self.tunnel.dst, dst: self.tunnel.src, ..self.tunnel };
        Self { time: self.time, number: self.number, tunnel, ..Self::default() }
    }
}

/// An Ethernet frame somewhere in a buffer. It can grow into the part of the buffer before it.
#[derive(Debug)]
pub struct Frame<'a> {
    /// Ends where the frame ends.
    buffer: &'a mut [u8],
    /// Never past the end of the buffer.
    start: usize,
    pub meta: Meta,
}

impl<'a> Frame<'a> {
    /// The frame is `buffer[start..]`.
    #[inline]
    pub fn new(buffer: &'a mut [u8], start: usize, meta: Meta) -> Self {
        Self { start: start.min(buffer.len()), buffer, meta }
    }

    /// A copy of `bytes`, kept in `storage` behind [`HEADROOM`].
    pub fn copy_into(storage: &'a mut Vec<u8>, bytes: &[u8], meta: Meta) -> Self {
        storage.resize(HEADROOM, 0);
        storage.extend_from_slice(bytes);
        Self::new(storage, HEADROOM, meta)
    }

    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    #[inline(always)]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[self.start..]
    }

    /// Where the frame now starts in its buffer.
    #[inline]
    pub fn start(&self) -> usize {
        self.start
    }

    /// The frame's length before any snapshot cut it.
    #[inline(always)]
    pub fn wire_len(&self) -> usize {
        self.bytes().len() + self.meta.missing as usize
    }

    /// Puts back bytes and metadata that were saved from this frame.
    pub fn restore(&mut self, bytes: &[u8], meta: Meta) {
        if let Some(start) = self.buffer.len().checked_sub(bytes.len()) {
            self.start = start;
            self.meta = meta;
            self.bytes_mut().copy_from_slice(bytes);
        }
    }

    /// Inserts a header at offset `at`. False if the headroom is used up or the frame is shorter than that.
    #[must_use]
    pub fn insert<const N: usize>(&mut self, at: usize, header: [u8; N]) -> bool {
        if self.start < N || at > self.bytes().len() {
            return false;
        }
        self.start -= N;
        let bytes = self.bytes_mut();
        bytes.copy_within(N..N + at, 0);
        bytes[at..at + N].copy_from_slice(&header);
        self.shift_checksum(N as i16);
        true
    }

    /// Removes `length` bytes at offset `at`, if the frame is that long.
    pub fn remove(&mut self, at: usize, length: usize) {
        if at + length <= self.bytes().len() {
            self.bytes_mut().copy_within(..at, length);
            self.start += length;
            self.shift_checksum(-(length as i16));
        }
    }

    /// Removes as [`Frame::remove`] does, and pads a frame that this would make too short for Ethernet.
    pub(crate) fn remove_and_pad(&mut self, at: usize, length: usize) {
        const SHORTEST: usize = 60;
        // A checksum that is still to be made would take in the padding.
        let is_finished = self.meta.missing == 0 && !matches!(self.meta.checksum, Checksum::Partial { .. });
        let least = if is_finished && self.bytes().len() >= SHORTEST { SHORTEST } else { 0 };
        self.remove(at, length);
        let left = self.bytes().len();
        if left < least {
            self.start -= least - left;
            self.bytes_mut().copy_within(least - left.., 0);
            self.bytes_mut()[left..].fill(0);
        }
    }

    fn shift_checksum(&mut self, by: i16) {
        if let Checksum::Partial { start, .. } = &mut self.meta.checksum {
            *start = start.saturating_add_signed(by);
        }
    }
}
