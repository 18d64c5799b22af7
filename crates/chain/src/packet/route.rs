//! Makes a function that routes look like a piece of wire.
//!
//! Such a function takes only untagged frames for its own MAC address, counts the TTL down, and asks for the next
//! hop's address before it sends. So a frame is *dressed* for it, with one more in its TTL, and gets its own Ethernet
//! header back afterwards. Every next hop is the switch.

use weir_wire::build::Mac;
use weir_wire::discovery::Message;
use weir_wire::{Headers, MAX_VLAN_TAGS, checksum};

use super::View;
use super::anatomy::{MACS, Network, TAG};
use super::view::number;
use crate::{Field, Fields};

/// The switch's address on the links to functions. It is locally administered, and spells "weir".
pub const OWN_MAC: Mac = [0x02, b'w', b'e', b'i', b'r', 0];

/// What the hop changes, whatever the function does.
pub const HOP: Fields = Fields::of(&[Field::EthSrc, Field::EthDst, Field::Vlan, Field::IpTtl]);

/// What dressing takes from a frame: its MAC addresses and tags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope {
    dst: Mac,
    src: Mac,
    tags: [[u8; TAG]; MAX_VLAN_TAGS],
    tag_count: u8,
    /// The TTL was too large to be raised beforehand.
    is_ttl_owed: bool,
}

impl Envelope {
    pub fn of(frame: View) -> Self {
        let mac = |at| frame.part(at, at + 6).try_into().unwrap_or_default();
        let is_ttl_owed = frame.value(Field::IpTtl).number == u8::MAX.into();
        let mut envelope = Self { dst: mac(0), src: mac(6), is_ttl_owed, ..Self::default() };
        let (tags, _) = frame.part(MACS, MACS + TAG * usize::from(frame.anatomy.tags)).as_chunks();
        for (own, tag) in envelope.tags.iter_mut().zip(tags) {
            (*own, envelope.tag_count) = (*tag, envelope.tag_count + 1);
        }
        envelope
    }

    /// For what goes back to the sender.
    pub fn reversed(&self) -> Self {
        Self { dst: self.src, src: self.dst, is_ttl_owed: false, ..*self }
    }
}

/// Appends the frame as a function with the address `function` must get it. False, with nothing appended, unless it
/// is IP with no LLC header.
#[must_use]
pub fn dress(frame: View, function: Mac, out: &mut Vec<u8>) -> bool {
    let envelope = Envelope { dst: function, src: OWN_MAC, ..Envelope::default() };
    rewrap(frame, &envelope, |ttl| ttl.saturating_add(1), out)
}

/// Appends what a function has sent, as a wire would have carried it. False, as for [`dress`].
///
/// `envelope` is that of the frame that went in or, if none is known, of another that went the same way.
#[must_use]
pub fn undress(back: View, envelope: &Envelope, out: &mut Vec<u8>) -> bool {
    rewrap(back, envelope, |ttl| if envelope.is_ttl_owed && ttl == u8::MAX - 1 { u8::MAX } else { ttl }, out)
}

/// The reply to a function's ARP request or neighbour solicitation.
///
/// A function that tries out an address of its own gets none, since it would give that address up.
pub fn answer(frame: View) -> Option<Vec<u8>> {
    if !frame.is_housekeeping() {
        return None;
    }
    Message::of(&Headers::of_bytes(frame.bytes).key).filter(|asked| !asked.address.is_unspecified())?.answer(OWN_MAC)
}

fn rewrap(frame: View, envelope: &Envelope, new_ttl: impl Fn(u8) -> u8, out: &mut Vec<u8>) -> bool {
    let anatomy = frame.anatomy;
    if !anatomy.is_ip() || !anatomy.is_ethernet_ii() {
        return false;
    }
    out.extend(envelope.dst);
    out.extend(envelope.src);
    out.extend(envelope.tags.iter().take(envelope.tag_count.into()).flatten());
    let network = out.len() + 2;
    out.extend_from_slice(frame.part(usize::from(anatomy.network_at) - 2, frame.bytes.len()));
    match (anatomy.network, out.get_mut(network..).and_then(<[u8]>::first_chunk_mut::<12>)) {
        (Network::V4, Some(header)) => set_ipv4_ttl(header, new_ttl(header[8])),
        (_, Some(header)) => header[7] = new_ttl(header[7]),
        (_, None) => {}
    }
    true
}

/// The checksum is updated and not made again, so that a bad one stays bad.
fn set_ipv4_ttl(header: &mut [u8; 12], ttl: u8) {
    if header[8] != ttl {
        let (old, stored) = (number(header, 8, 2) as u16, number(header, 10, 2) as u16);
        let sum = checksum::replace(!stored, old, u16::from_be_bytes([ttl, header[9]]));
        header[8] = ttl;
        header[10..].copy_from_slice(&(!sum).to_be_bytes());
    }
}
