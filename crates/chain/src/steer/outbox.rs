//! What comes out of steering.

use std::ops::Range;

use weir_wire::Meta;

use super::Notice;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Port(u32),
    /// To be run through the tables, as having come by [`Meta::in_port`].
    Engine,
}

/// The frames must be sent in this order.
#[derive(Default)]
pub struct Outbox {
    pub notices: Vec<Notice>,
    bytes: Vec<u8>,
    frames: Vec<(Destination, Range<usize>, Meta)>,
}

impl Outbox {
    pub fn frames(&self) -> impl Iterator<Item = (Destination, &[u8], &Meta)> {
        self.frames.iter().map(|(to, range, meta)| (*to, &self.bytes[range.clone()], meta))
    }

    /// Leaves the notices.
    pub fn clear_frames(&mut self) {
        self.bytes.clear();
        self.frames.clear();
    }

    /// Returns the copy.
    pub(super) fn send(&mut self, to: Destination, meta: Meta, frame: &[u8]) -> &mut [u8] {
        self.write(to, meta, |bytes| bytes.extend_from_slice(frame))
    }

    /// Sends what `append` appends, and returns it.
    pub(super) fn write(&mut self, to: Destination, meta: Meta, append: impl FnOnce(&mut Vec<u8>)) -> &mut [u8] {
        let start = self.bytes.len();
        append(&mut self.bytes);
        if self.bytes.len() > start {
            self.frames.push((to, start..self.bytes.len(), meta));
        }
        &mut self.bytes[start..]
    }
}
