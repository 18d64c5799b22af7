//! What a fuzzer calls, by name.

use super::{Carrier, Recogniser, google_quic_host};
use crate::Direction;

pub const TARGETS: &[weir_wire::FuzzTarget] = &[("apps", recognise)];

/// The input is a port, and then messages, each behind a byte of flags and a length.
fn recognise(input: &[u8]) {
    let Some((&port, messages)) = input.split_first_chunk() else { return };
    google_quic_host(messages);
    for carrier in [Carrier::Tcp, Carrier::Udp] {
        let mut recogniser = Recogniser::new(carrier, [40_000, u16::from_be_bytes(port)]);
        let (mut rest, mut streams) = (messages, [Vec::new(), Vec::new()]);
        while let [flags, high, low, ref tail @ ..] = *rest {
            let data;
            (data, rest) = tail.split_at(usize::from(u16::from_be_bytes([high & 15, low])).min(tail.len()));
            let direction = Direction::BOTH[usize::from(flags & 1)];
            if flags & 2 != 0 {
                recogniser.gap(direction);
            }
            if recogniser.feed(direction, data, usize::from(flags >> 4)).is_some() {
                let leads_up = |side: Direction| streams[side as usize].ends_with(recogniser.held(side));
                assert!(Direction::BOTH.into_iter().all(leads_up));
                break;
            }
            streams[direction as usize].extend_from_slice(data);
        }
    }
}
