//! Frames on their way to the worker that owns their connection, or to a port that is held.

use weir_wire::{Frame, HEADROOM, Meta};

/// Deep enough for as long a stall as a port's own buffers ride out.
const MAX_BYTES: usize = 8 << 20;
const MAX_FRAMES: usize = 4096;

/// A bounded queue of copied frames. Its owner swaps it for an empty one and works through the frames where they lie,
/// so once both have grown a hand-over allocates nothing.
#[derive(Default)]
pub struct Parcels {
    bytes: Vec<u8>,
    /// Each frame's length with its headroom.
    frames: Vec<(usize, Meta)>,
}

impl Parcels {
    /// False if it is full.
    #[must_use]
    pub fn push(&mut self, bytes: &[u8], meta: Meta) -> bool {
        let has_room = self.frames.len() < MAX_FRAMES && self.bytes.len() + HEADROOM + bytes.len() <= MAX_BYTES;
        if has_room {
            self.bytes.extend_from_slice(&[0; HEADROOM]);
            self.bytes.extend_from_slice(bytes);
            self.frames.push((HEADROOM + bytes.len(), meta));
        }
        has_room
    }

    pub fn frames(&mut self) -> impl Iterator<Item = Frame<'_>> {
        let mut rest = &mut self.bytes[..];
        self.frames
            .iter()
            .map_while(move |&(length, meta)| Some(Frame::new(rest.split_off_mut(..length)?, HEADROOM, meta)))
    }

    pub fn contents(&self) -> impl Iterator<Item = (&[u8], &Meta)> {
        let mut rest = &self.bytes[..];
        self.frames.iter().map_while(move |(length, meta)| Some((rest.split_off(..*length)?.get(HEADROOM..)?, meta)))
    }

    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.frames.clear();
    }
}
