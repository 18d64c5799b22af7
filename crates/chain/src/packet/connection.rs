//! The connection to which a frame belongs.

use weir_wire::numbers::icmp;
use weir_wire::{Flaw, Layer, Packet, Tuple, fragment};

use super::view::number;

/// With the addresses and the protocol, the identifier names a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fragment {
    pub id: u32,
    pub is_first: bool,
}

impl Fragment {
    pub(super) fn of(packet: &Packet) -> Option<Self> {
        fragment::Fragment::of(packet).map(|piece| Self { id: piece.id, is_first: piece.offset == 0 })
    }
}

/// The connection as the packet travels, so that a reply's is the reverse of its request's. None if it is not IP.
///
/// The identifier of an ICMP query is the client's port. An ICMP error is a reply to the packet that it quotes. Ports
/// that the packet lacks, as a later fragment does, are zero.
pub fn connection_of(packet: &Packet) -> Option<Tuple> {
    let tuple = packet.tuple()?;
    if packet.layout.lacks(Layer::Transport).is_some() {
        return Some(of_first_fragment(packet, tuple).unwrap_or(Tuple { src_port: 0, dst_port: 0, ..tuple }));
    }
    if !tuple.is_icmp() {
        return Some(tuple);
    }
    Some(match packet.quote() {
        Some(quote) if quote.tuple.is_icmp() => of_icmp(quote.tuple, quote.icmp_id).reversed(),
        Some(quote) => quote.tuple.reversed(),
        None => of_icmp(tuple, packet.icmp_id()),
    })
}

fn of_first_fragment(packet: &Packet, tuple: Tuple) -> Option<Tuple> {
    let is_first = |piece: &fragment::Fragment| piece.offset == 0 && packet.layout.flaw == Some(Flaw::Fragment);
    let header: &[u8; 8] = fragment::Fragment::of(packet).filter(is_first)?.data.first_chunk()?;
    let word = |at| number(header, at, 2) as u16;
    if tuple.is_icmp() {
        return Some(of_icmp(Tuple { src_port: header[0].into(), ..tuple }, word(4)));
    }
    tuple.has_ports().then(|| Tuple { src_port: word(0), dst_port: word(2), ..tuple })
}

/// `tuple` has the message's type as its source port.
fn of_icmp(tuple: Tuple, id: u16) -> Tuple {
    let ports = icmp::queries(tuple.v6).iter().find_map(|&(query, answer)| match tuple.src_port as u8 {
        kind if kind == query => Some((id, 0)),
        kind if kind == answer => Some((0, id)),
        _ => None,
    });
    let (src_port, dst_port) = ports.unwrap_or_default();
    Tuple { src_port, dst_port, ..tuple }
}
