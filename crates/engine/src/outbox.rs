//! What comes out of the engine: frames to send, and events.
//!
//! An output names the frame where it lies. Only if a later action is about to change that frame are its bytes copied.

use std::ops::Range;

use weir_wire::{Frame, Meta};

use crate::{Event, Upcall};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Port(u32),
    /// The owner of the frame's connection, which must be given the frame as it is, metadata included.
    Worker(u32),
}

/// A frame on its way.
#[derive(Clone, Copy, Debug)]
pub struct Parcel<'a> {
    pub to: Destination,
    pub bytes: &'a [u8],
    pub meta: &'a Meta,
    /// The position in the batch of the frame that holds these very bytes. None if they are a copy.
    pub frame: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
enum Content {
    Frame(u32),
    Copy(u32),
}

#[derive(Debug, Default)]
pub struct Outbox {
    parcels: Vec<(Destination, Content)>,
    copies: Vec<(Range<usize>, Meta)>,
    copied_bytes: Vec<u8>,
    pub(crate) hands_over: bool,
    /// These stay until the caller takes them.
    pub events: Vec<Event>,
    pub upcalls: Vec<Upcall>,
}

impl Outbox {
    /// The outputs of the last batch, in order. `frames` is that batch.
    #[inline]
    pub fn parcels<'a>(&'a self, frames: &'a [Frame]) -> impl Iterator<Item = Parcel<'a>> {
        self.parcels.iter().filter_map(|&(to, content)| match content {
            Content::Frame(at) => {
                let frame = frames.get(at as usize)?;
                Some(Parcel { to, bytes: frame.bytes(), meta: &frame.meta, frame: Some(at as usize) })
            }
            Content::Copy(at) => {
                let (range, meta) = self.copies.get(at as usize)?;
                Some(Parcel { to, bytes: self.copied_bytes.get(range.clone())?, meta, frame: None })
            }
        })
    }

    /// Whether any parcel of the last batch is for another worker.
    #[inline]
    pub fn hands_over(&self) -> bool {
        self.hands_over
    }

    pub(crate) fn len(&self) -> usize {
        self.parcels.len()
    }

    /// The port of the parcels from `start` on, if they all have the same.
    pub(crate) fn only_port_since(&self, start: usize) -> Option<u32> {
        let ((first @ Destination::Port(port), _), rest) = self.parcels.get(start..)?.split_first()? else {
            return None;
        };
        rest.iter().all(|(to, _)| to == first).then_some(*port)
    }

    pub(crate) fn clear_parcels(&mut self) {
        self.hands_over = false;
        self.parcels.clear();
        self.copies.clear();
        self.copied_bytes.clear();
    }

    /// Sends the frame at `position` in the batch, or a copy if it is not in the batch.
    #[inline(always)]
    pub(crate) fn send(&mut self, to: Destination, frame: &Frame, position: Option<u32>) {
        match position {
            Some(position) => self.parcels.push((to, Content::Frame(position))),
            None => self.send_copy(to, frame.bytes(), frame.meta),
        }
    }

    pub(crate) fn send_copy(&mut self, to: Destination, bytes: &[u8], meta: Meta) {
        let copy = self.copy(bytes, meta);
        self.parcels.push((to, copy));
    }

    /// Makes the outputs of the frame at `position`, which are the latest, independent of what now happens to it.
    #[inline]
    pub(crate) fn detach(&mut self, frame: &Frame, position: u32) {
        let shares = |&&(_, content): &&(Destination, Content)| matches!(content, Content::Frame(at) if at == position);
        let sharing = self.parcels.iter().rev().take_while(shares).count();
        if sharing > 0 {
            let copy = self.copy(frame.bytes(), frame.meta);
            self.parcels.iter_mut().rev().take(sharing).for_each(|(_, content)| *content = copy);
        }
    }

    fn copy(&mut self, bytes: &[u8], meta: Meta) -> Content {
        let start = self.copied_bytes.len();
        self.copied_bytes.extend_from_slice(bytes);
        self.copies.push((start..self.copied_bytes.len(), meta));
        Content::Copy(self.copies.len() as u32 - 1)
    }
}
