//! The way into the engine: makes sure that what is left to do to a frame cannot change what the rules saw.
//!
//! A guest chooses its own offload requests. If a checksum were finished at the wrong place after the rules had run, it
//! could rewrite a port number. So only a checksum at its protocol's own place stays partial. Any other is finished
//! here, as it would have been before it reached a wire.

use weir_engine::Traffic;
use weir_wire::offload::{Segmentation, finish_checksum, own_checksum};
use weir_wire::{Checksum, Frame, Headers};

use super::egress::segments;
use super::{PortDrop, one_packet};

/// What the frame amounts to on a wire, or why it must not go on.
#[inline]
pub fn admit(frame: &mut Frame) -> Result<Traffic, PortDrop> {
    if frame.meta.segment_size != 0 {
        return Ok(segments(&Segmentation::of(frame.bytes(), &frame.meta).ok_or(PortDrop::Offload)?, frame.bytes()));
    }
    let checksum = frame.meta.checksum;
    if matches!(checksum, Checksum::Partial { .. }) && own_checksum(&Headers::of(frame)) != Some(checksum) {
        finish_checksum(frame.bytes_mut(), checksum);
        frame.meta.checksum = Checksum::Unverified;
    }
    Ok(one_packet(frame.bytes()))
}

#[cfg(test)]
mod tests {
    use weir_wire::Meta;
    use weir_wire::build::Draft;

    use super::*;

    /// Admits a TCP frame with `padding` bytes behind its datagram. Returns its packets, and what is left to do.
    fn admitted(start: u16, offset: u16, segment_size: u16, padding: usize) -> Result<(u64, Checksum), PortDrop> {
        let draft = Draft::tcp("10.0.0.1:1".parse().unwrap(), "10.0.0.2:2".parse().unwrap());
        let mut bytes = [draft.payload(&[7; 250]).finish(), vec![0; padding]].concat();
        let meta = Meta { checksum: Checksum::Partial { start, offset }, segment_size, ..Meta::default() };
        let mut frame = Frame::new(&mut bytes, 0, meta);
        Ok((admit(&mut frame)?.packets, frame.meta.checksum))
    }

    #[test]
    fn ordinary_offloads_are_left_for_later() {
        let partial = Checksum::Partial { start: 34, offset: 16 };
        assert_eq!(admitted(34, 16, 0, 0), Ok((1, partial)));
        assert_eq!(admitted(34, 16, 100, 0), Ok((3, partial)));
    }

    #[test]
    fn a_checksum_at_another_place_is_finished_before_the_rules_run() {
        for (start, offset) in [(34, 2), (14, 16), (60, 6), (9000, 0)] {
            assert_eq!(admitted(start, offset, 0, 0), Ok((1, Checksum::Unverified)));
        }
    }

    #[test]
    fn segments_that_would_differ_from_the_inspected_frame_are_refused() {
        for (start, offset, padding) in [(34, 2, 0), (14, 16, 0), (34, 16, 50)] {
            assert_eq!(admitted(start, offset, 100, padding), Err(PortDrop::Offload));
        }
    }
}
