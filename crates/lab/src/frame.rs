//! A look into the frames that a [`RawSocket`](crate::RawSocket) has received.

use weir_wire::{Frame, Headers, Meta, Packet, Tuple};

pub fn parsed<T>(bytes: &[u8], look: impl FnOnce(Packet) -> T) -> T {
    let mut storage = Vec::new();
    let frame = Frame::copy_into(&mut storage, bytes, Meta::default());
    look(Packet::new(&frame, &Headers::of(&frame)))
}

pub fn tuple_of(frame: &[u8]) -> Option<Tuple> {
    parsed(frame, |packet| packet.tuple())
}

pub fn holds(frame: &[u8], text: &[u8]) -> bool {
    frame.windows(text.len()).any(|part| part == text)
}
