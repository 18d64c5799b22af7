//! Tells the sender of a discarded packet: by a reset for TCP, and by an ICMP error for UDP.

use std::net::SocketAddr;

use weir_wire::build::{Draft, Mac};
use weir_wire::numbers::ip;
use weir_wire::numbers::tcp::{ACK, RST};
use weir_wire::{Meta, Packet, Tuple};

use super::{Recorder, Run};
use crate::{Destination, Side};

const ETHERNET_HEADER: usize = 14;
/// The type and code of "administratively prohibited", for IPv4 and IPv6.
const PROHIBITED: [(u8, u8); 2] = [(3, 13), (1, 1)];

impl<R: Recorder> Run<'_, '_, R> {
    #[cold]
    pub(super) fn reject(&mut self, slot: Option<u32>) {
        let packet = Packet::new(self.frame, &self.prepared.headers);
        let Some(seen) = packet.tuple() else { return };
        // NAT may have been applied, and the sender knows only what it sent.
        let translated = slot.map(|slot| self.state.connections.get(slot)).and_then(|connection| {
            let side = Side::BOTH.into_iter().find(|&side| connection.translation(side) == Some(seen))?;
            Some(connection.tuple(side))
        });
        if let Some(answer) = refusal(&packet, &translated.unwrap_or(seen)) {
            let meta = Meta { time: packet.meta.time, number: packet.meta.number, ..Meta::default() };
            self.outbox.send_copy(Destination::Port(packet.meta.in_port), &answer, meta);
        }
    }
}

fn refusal(packet: &Packet, sent: &Tuple) -> Option<Vec<u8>> {
    let (&dst, rest): (&Mac, _) = packet.bytes.get(..usize::from(packet.layout.network) - 2)?.split_first_chunk()?;
    let (&src, tags): (&Mac, _) = rest.split_first_chunk()?;
    let (sender, receiver) =
        (SocketAddr::new(sent.src_ip(), sent.src_port), SocketAddr::new(sent.dst_ip(), sent.dst_port));
    if (src[0] | dst[0]) & 1 != 0 || sender.ip().is_multicast() || receiver.ip().is_multicast() {
        return None;
    }
    let draft = match packet.tcp() {
        Some(segment) if segment.has(RST) => return None,
        Some(segment) if segment.has(ACK) => Draft::tcp(receiver, sender).flags(RST).seq(segment.ack),
        Some(segment) => Draft::tcp(receiver, sender).flags(RST | ACK).ack(segment.end()),
        None if sent.protocol == ip::UDP => {
            let ((kind, code), quote) = (PROHIBITED[usize::from(sent.v6)], Draft::udp(sender, receiver).finish());
            Draft::icmp(receiver.ip(), sender.ip(), kind, code, 0).payload(&quote[ETHERNET_HEADER..])
        }
        None => return None,
    };
    let tag =
        |draft: Draft, &[a, b, c, d]: &[u8; 4]| draft.vlan(u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d]));
    Some(tags.as_chunks().0.iter().fold(draft.macs(dst, src), tag).finish())
}
