//! The fuzz targets for a frame's way in and out of ports.

use weir_wire::{Frame, Headers, Meta, Packet, Tuple};

use super::{Egress, Outgoing, PortCounters, Transmitter, admit, virtio, vxlan};

/// A virtio header and a frame, as a guest writes them.
pub fn virtio(bytes: &[u8]) {
    let Some((header, frame)) = bytes.split_first_chunk() else { return };
    if let Some(meta) = virtio::read(header, Meta::default()) {
        pass(Frame::copy_into(&mut Vec::new(), frame, meta));
    }
}

/// What a tunnel's UDP socket receives.
pub fn vxlan(bytes: &[u8]) {
    if vxlan::key_of(bytes).is_some() {
        pass(vxlan::with_offloads(Frame::copy_into(&mut Vec::new(), &bytes[8..], Meta::default())));
    }
}

/// Whatever is left to do to a frame, the packets on the wire are those that were counted, and that the rules saw.
fn pass(mut frame: Frame) {
    let Ok(traffic) = admit(&mut frame) else { return };
    let (headers, (sent, received)) = (Headers::of(&frame), std::sync::mpsc::channel());
    let seen = Packet::new(&frame, &headers).tuple().filter(|_| headers.layout.flaw.is_none());
    let mut egress = Egress::default();
    egress.transmitter = Some(Box::new(Cable(sent)));
    egress.mtu = Some(u32::MAX);
    egress.send([(frame.bytes(), &frame.meta)].into_iter(), &mut PortCounters::default());
    let (tuples, lengths): (Vec<_>, Vec<_>) = received.try_iter().unzip();
    assert_eq!((lengths.len() as u64, lengths.iter().sum()), (traffic.packets, traffic.bytes));
    assert!(seen.is_none() || tuples.iter().all(|tuple| *tuple == seen), "{seen:?} has become {tuples:?}");
}

/// Tells the tuple and the length of each packet.
struct Cable(std::sync::mpsc::Sender<(Option<Tuple>, u64)>);

impl Transmitter for Cable {
    fn takes_offloads(&self) -> bool {
        false
    }

    fn send(&mut self, frames: &[Outgoing], _: &mut PortCounters) {
        for Outgoing { bytes, .. } in frames {
            let mut storage = Vec::new();
            let frame = Frame::copy_into(&mut storage, bytes, Meta::default());
            let _ = self.0.send((Packet::new(&frame, &Headers::of(&frame)).tuple(), bytes.len() as u64));
        }
    }
}
