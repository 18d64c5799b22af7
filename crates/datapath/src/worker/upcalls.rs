//! Turns packet-ins into the packets that a wire would have carried.

use weir_engine::{PacketIn, Upcall};
use weir_wire::{Checksum, Meta};

use crate::port::each_finished;

/// Takes all the upcalls out of the list, without ever waiting.
pub type UpcallSink = Box<dyn FnMut(&mut Vec<Upcall>) + Send>;

/// Cuts offloaded segments, and finishes checksums.
pub fn finish(upcalls: &mut Vec<Upcall>) {
    let is_offloaded = |meta: &Meta| meta.segment_size != 0 || matches!(meta.checksum, Checksum::Partial { .. });
    if !upcalls.iter().any(|upcall| matches!(upcall, Upcall::PacketIn(packet) if is_offloaded(&packet.meta))) {
        return;
    }
    for upcall in std::mem::take(upcalls) {
        match upcall {
            Upcall::PacketIn(packet) if is_offloaded(&packet.meta) => cut(*packet, upcalls),
            other => upcalls.push(other),
        }
    }
}

fn cut(mut packet: PacketIn, out: &mut Vec<Upcall>) {
    let whole = std::mem::take(&mut packet.frame);
    each_finished(&whole, &packet.meta, &mut Vec::new(), |frame, meta| {
        out.push(Upcall::PacketIn(Box::new(PacketIn { frame: frame.into(), meta, ..packet.clone() })));
    });
}

#[cfg(test)]
mod tests {
    use weir_engine::Cause;
    use weir_wire::build::Draft;

    use super::*;

    #[test]
    fn an_offloaded_segment_becomes_its_packets() {
        let draft = Draft::udp("10.0.0.1:1".parse().unwrap(), "10.0.0.2:2".parse().unwrap());
        let meta = Meta { checksum: Checksum::Partial { start: 34, offset: 6 }, segment_size: 100, ..Meta::default() };
        let (frame, userdata, context) = (draft.clone().payload(&[7; 250]).finish(), [].into(), Vec::new());
        let whole =
            PacketIn { cause: Cause::Action, controller_id: 0, userdata, table: 3, cookie: 9, context, frame, meta };
        let mut upcalls = vec![Upcall::PacketIn(Box::new(whole))];
        finish(&mut upcalls);
        assert_eq!(upcalls.len(), 3);
        for (upcall, length) in upcalls.iter().zip([100, 100, 50]) {
            let Upcall::PacketIn(packet) = upcall else { unreachable!() };
            assert_eq!(packet.frame[34..], draft.clone().payload(&vec![7; length]).finish()[34..]);
            assert_eq!((packet.table, packet.cookie, packet.meta.segment_size), (3, 9, 0));
        }
    }
}
