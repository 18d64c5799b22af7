//! Frames on their way to the worker that owns their connection, or to a port that is held.

use weir_engine::budget::PORT_MULTIPLE;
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
    /// What each port has [taken](Parcels::push_share). Ports whose numbers differ by a multiple of 32 count as one.
    shares: [usize; 32],
    shared_out: usize,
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

    /// The same, but a port gets no more than seven times what is free, so that a flood leaves room for the others.
    #[must_use]
    pub fn push_share(&mut self, bytes: &[u8], meta: Meta) -> bool {
        let cost = (HEADROOM + bytes.len()).max(MAX_BYTES / MAX_FRAMES);
        let (share, free) =
            (meta.in_port as usize % self.shares.len(), MAX_BYTES.saturating_sub(self.shared_out + cost));
        let is_taken = self.shares[share] + cost <= PORT_MULTIPLE * free && self.push(bytes, meta);
        if is_taken {
            self.shares[share] += cost;
            self.shared_out += cost;
        }
        is_taken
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
        (self.shares, self.shared_out) = Default::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_on_one_port_leaves_room_for_another() {
        let mut parcels = Parcels::default();
        for (length, expected) in [(60, [3584, 448]), ((64 << 10) - HEADROOM, [112, 14])] {
            let frame = vec![0; length];
            let flood =
                |in_port| (0..5000).filter(|_| parcels.push_share(&frame, Meta { in_port, ..Meta::default() })).count();
            assert_eq!([1, 2].map(flood), expected);
            parcels.clear();
        }
    }
}
