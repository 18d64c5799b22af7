//! The bytes of IP fragments: reading one, joining a datagram, and splitting it again.

use crate::bytes::{be16, be32, put};
use crate::numbers::ip;
use crate::{Headers, Packet, checksum};

const MORE_V4: u16 = 0x2000;
const DONT_FRAGMENT: u16 = 0x4000;

#[derive(Clone, Copy, Debug)]
pub struct Fragment<'a> {
    pub id: u32,
    /// Where the data belongs in the datagram's data.
    pub offset: usize,
    pub more: bool,
    pub data: &'a [u8],
}

impl<'a> Fragment<'a> {
    /// None unless the packet is a fragment.
    pub fn of(packet: &Packet<'a>) -> Option<Self> {
        packet.layout.flaw.filter(|flaw| flaw.is_fragment())?;
        let data = packet.from(packet.layout.transport);
        if packet.key.is_ipv6() {
            let header = usize::from(packet.layout.transport) - 8;
            let place = be16(packet.bytes, header + 2)?;
            Some(Self { id: be32(packet.bytes, header + 4)?, offset: (place & !7).into(), more: place & 1 != 0, data })
        } else {
            let header = usize::from(packet.layout.network);
            let (id, place) = (be16(packet.bytes, header + 4)?.into(), be16(packet.bytes, header + 6)?);
            Some(Self { id, offset: usize::from(place & 0x1fff) * 8, more: place & MORE_V4 != 0, data })
        }
    }
}

/// The headers of a datagram's first fragment, from Ethernet on, as the whole datagram will have them.
#[derive(Clone, Debug)]
pub struct Head {
    bytes: Vec<u8>,
    network: usize,
    v6: bool,
}

impl Head {
    pub fn of(first: &Packet) -> Option<Self> {
        let (layout, v6) = (first.layout, first.key.is_ipv6());
        let mut bytes = first.bytes.get(..layout.transport.into())?.to_vec();
        let network = usize::from(layout.network);
        if v6 {
            let header = bytes.len().checked_sub(8)?;
            let next = bytes[header];
            put(&mut bytes, layout.last_link.into(), &[next]);
            bytes.truncate(header);
        } else {
            let flags = be16(&bytes, network + 6)? & DONT_FRAGMENT;
            put(&mut bytes, network + 6, &flags.to_be_bytes());
        }
        Some(Self { bytes, network, v6 })
    }

    /// The frame of the whole datagram. None if IP cannot state its length.
    pub fn join(&self, data: &[u8]) -> Option<Vec<u8>> {
        let mut frame = [&self.bytes, data].concat();
        set_length(&mut frame, self.network, self.bytes.len(), self.v6)?;
        Some(frame)
    }
}

/// Whether a router may split this IP packet.
pub fn is_allowed(packet: &Packet) -> bool {
    !packet.key.is_ipv6() && be16(packet.datagram(), 6).is_some_and(|flags| flags & DONT_FRAGMENT == 0)
}

/// The length of the IP headers that each fragment of this packet has.
pub fn overhead(packet: &Packet) -> usize {
    let (network, transport) = (usize::from(packet.layout.network), usize::from(packet.layout.transport));
    let data = if packet.key.is_ipv6() { unfragmentable(packet.bytes, network, transport).1 + 8 } else { transport };
    data.saturating_sub(network)
}

/// Splits an IP frame into fragments with at most `size` bytes of data each. IPv6 fragments get the identifier `id`;
/// IPv4 keeps its own. Returns nothing for any other frame.
pub fn split(frame: &[u8], size: usize, id: u32) -> Vec<Vec<u8>> {
    let headers = Headers::of_bytes(frame);
    let (layout, v6) = (headers.layout, headers.key.is_ipv6());
    let (network, transport) = (usize::from(layout.network), usize::from(layout.transport));
    if !headers.key.is_ip() || transport == 0 {
        return Vec::new();
    }
    let (link, split_at) = if v6 { unfragmentable(frame, network, transport) } else { (0, transport) };
    // Not the layout's end, which leaves out what follows a short UDP length.
    let end = match be16(frame, network + if v6 { 4 } else { 2 }).map_or(0, usize::from) {
        0 => frame.len(),
        stated => frame.len().min(network + stated + if v6 { 40 } else { 0 }),
    };
    let (Some(head), Some(data)) = (frame.get(..split_at), frame.get(split_at..end)) else { return Vec::new() };
    let size = (size & !7).max(8);
    let piece = |(index, chunk): (usize, &[u8])| {
        let offset = index * size;
        let more = offset + chunk.len() < data.len();
        let mut piece = head.to_vec();
        if v6 {
            piece.extend([head[link], 0]);
            piece.extend((offset as u16 | u16::from(more)).to_be_bytes());
            piece.extend(id.to_be_bytes());
            piece[link] = ip::FRAGMENT;
        } else {
            let flags = be16(head, network + 6)? & DONT_FRAGMENT | if more { MORE_V4 } else { 0 };
            put(&mut piece, network + 6, &(flags | (offset / 8) as u16).to_be_bytes());
        }
        piece.extend(chunk);
        set_length(&mut piece, network, split_at, v6)?;
        Some(piece)
    };
    data.chunks(size).enumerate().map(piece).collect::<Option<_>>().unwrap_or_default()
}

/// The part of an IPv6 packet that routers on the way read: its last next-header byte, and its end.
fn unfragmentable(frame: &[u8], network: usize, transport: usize) -> (usize, usize) {
    let (mut link, mut at) = (network + 6, network + 40);
    let mut found = (link, at);
    while let (Some(&kind), Some(&units), true) = (frame.get(link), frame.get(at + 1), at < transport) {
        if !matches!(kind, ip::HOP_BY_HOP | ip::ROUTING | ip::DESTINATION_OPTIONS) {
            break;
        }
        (link, at) = (at, at + (usize::from(units) + 1) * 8);
        if kind != ip::DESTINATION_OPTIONS {
            found = (link, at);
        }
    }
    found
}

fn set_length(frame: &mut [u8], network: usize, header_end: usize, v6: bool) -> Option<()> {
    let (at, counted_from) = if v6 { (network + 4, network + 40) } else { (network + 2, network) };
    let length = u16::try_from(frame.len().checked_sub(counted_from)?).ok()?;
    put(frame, at, &length.to_be_bytes());
    if !v6 {
        checksum::seal_ipv4(frame.get_mut(network..header_end)?);
    }
    Some(())
}
