//! The way out of a port: checks the size, and finishes whatever offloads the link cannot take.

use arrayvec::ArrayVec;
use weir_engine::Traffic;
use weir_wire::numbers::ether;
use weir_wire::offload::{SCTP_CHECKSUM, Segmentation, finish_checksum};
use weir_wire::{Checksum, Meta};

use super::{BURST, Outgoing, PortCounters, PortDrop, Transmitter, one_packet, virtio};

pub const ETHERNET_HEADER: usize = 14;
const VLAN_TAG: usize = 4;

/// One worker's way out of one port.
#[derive(Default)]
pub struct Egress {
    pub transmitter: Option<Box<dyn Transmitter>>,
    /// None while the link cannot carry anything.
    pub mtu: Option<u32>,
    /// Packets that were finished in software.
    finished: Vec<u8>,
}

impl Egress {
    /// Sends frames in order, in as few system calls as the link allows.
    pub fn send<'a>(&mut self, frames: impl Iterator<Item = (&'a [u8], &'a Meta)>, counters: &mut PortCounters) {
        let (Some(link), Some(mtu)) = (self.transmitter.as_deref_mut(), self.mtu) else {
            return frames.for_each(|(bytes, meta)| counters.lose(PortDrop::LinkDown, traffic(bytes, meta).packets));
        };
        let takes_offloads = link.takes_offloads();
        let mut batch = ArrayVec::<Outgoing, BURST>::new();
        for (bytes, meta) in frames {
            let plan = Segmentation::of(bytes, meta);
            let (longest, traffic) = match &plan {
                Some(plan) => (plan.longest(bytes), segments(plan, bytes)),
                None => (bytes.len(), one_packet(bytes)),
            };
            if longest > longest_frame(bytes, mtu) {
                counters.lose(PortDrop::TxOversize, traffic.packets);
                continue;
            }
            let header = match meta.checksum {
                Checksum::Partial { start, offset } => {
                    (takes_offloads && offset != SCTP_CHECKSUM && plan.as_ref().is_none_or(|plan| plan.is_plain))
                        .then(|| virtio::write(start, offset, plan.as_ref()))
                }
                _ => plan.is_none().then(virtio::Header::default),
            };
            if header.is_none() || batch.is_full() {
                link.send(&batch, counters);
                batch.clear();
            }
            match (header, plan) {
                (Some(header), _) => batch.push(Outgoing { header, bytes, meta, traffic }),
                (None, Some(plan)) => send_segments(link, (bytes, meta), &plan, &mut self.finished, counters),
                (None, None) => {
                    bytes.clone_into(&mut self.finished);
                    finish_checksum(&mut self.finished, meta.checksum);
                    link.send(&[Outgoing::finished(&self.finished, meta)], counters);
                }
            }
        }
        link.send(&batch, counters);
        link.flush();
    }
}

/// What a frame amounts to on a wire.
#[inline]
pub fn traffic(bytes: &[u8], meta: &Meta) -> Traffic {
    Segmentation::of(bytes, meta).map_or_else(|| one_packet(bytes), |plan| segments(&plan, bytes))
}

/// Shows `take` the packets that a wire would carry for a frame, with what is then known of their checksums. It may refuse
/// the first, which ends that and gives false.
#[inline]
pub fn offer_finished(
    bytes: &[u8],
    meta: &Meta,
    scratch: &mut Vec<u8>,
    mut take: impl FnMut(&[u8], Meta) -> bool,
) -> bool {
    let finished = Meta { checksum: Checksum::Valid, segment_size: 0, ..*meta };
    if let Some(plan) = Segmentation::of(bytes, meta) {
        return (0..plan.packets(bytes)).all(|index| {
            scratch.clear();
            plan.cut(bytes, index, scratch);
            take(scratch, finished) || index > 0
        });
    }
    if !matches!(meta.checksum, Checksum::Partial { .. }) {
        return take(bytes, Meta { checksum: meta.checksum, ..finished });
    }
    bytes.clone_into(scratch);
    finish_checksum(scratch, meta.checksum);
    take(scratch, finished)
}

/// The same, for a taker that refuses nothing.
pub fn each_finished(bytes: &[u8], meta: &Meta, scratch: &mut Vec<u8>, mut take: impl FnMut(&[u8], Meta)) {
    offer_finished(bytes, meta, scratch, |packet, meta| {
        take(packet, meta);
        true
    });
}

#[inline]
pub fn segments(plan: &Segmentation, bytes: &[u8]) -> Traffic {
    Traffic { packets: plan.packets(bytes) as u64, bytes: plan.total(bytes) as u64 }
}

/// As on a Linux bridge, one VLAN tag does not count against the MTU.
fn longest_frame(bytes: &[u8], mtu: u32) -> usize {
    let kind = bytes.get(12..).and_then(<[u8]>::first_chunk).map(|&kind| u16::from_be_bytes(kind));
    let tag = if matches!(kind, Some(ether::VLAN | ether::SERVICE_VLAN)) { VLAN_TAG } else { 0 };
    mtu as usize + ETHERNET_HEADER + tag
}

fn send_segments(
    link: &mut dyn Transmitter,
    (bytes, meta): (&[u8], &Meta),
    plan: &Segmentation,
    out: &mut Vec<u8>,
    counters: &mut PortCounters,
) {
    let count = plan.packets(bytes);
    for first in (0..count).step_by(BURST) {
        out.clear();
        (first..count.min(first + BURST)).for_each(|index| plan.cut(bytes, index, out));
        let batch: ArrayVec<_, BURST> =
            out.chunks(plan.longest(bytes)).map(|packet| Outgoing::finished(packet, meta)).collect();
        link.send(&batch, counters);
    }
}
