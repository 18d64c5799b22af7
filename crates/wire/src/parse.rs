//! Reads a frame once, into its key and its layout.
//!
//! Each layer checks its length before it writes a field, so a field in the key was really in the packet, and the
//! fields of a missing layer are zero. The layout's flaw says which those are.

use crate::bytes::{array, be16, be32, be48, be64, be128};
use crate::extensions::Chain;
use crate::numbers::{VLAN_PRESENT, ether, exthdr, frag, icmp, ip};
use crate::{Field, Flaw, FlowKey, Frame, Layout};

pub const MAX_VLAN_TAGS: usize = 8;
pub const MAX_EXTENSION_HEADERS: usize = 8;

const SNAP_WITH_ETHER_TYPE: [u8; 6] = [0xaa, 0xaa, 3, 0, 0, 0];

/// What parsing a frame found. One value serves frame after frame.
#[derive(Clone, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Headers {
    pub layout: Layout,
    pub key: FlowKey,
}

impl Headers {
    pub fn of(frame: &Frame) -> Self {
        let mut headers = Self::default();
        headers.parse(frame);
        headers
    }

    /// For a frame that is all there, and whose port does not matter.
    #[inline]
    pub fn of_bytes(bytes: &[u8]) -> Self {
        let mut headers = Self::default();
        if headers.plain_ipv4(bytes, 0).is_none() {
            headers.parse_bytes(bytes, bytes.len(), 0);
        }
        headers
    }

    #[inline(always)]
    pub fn parse(&mut self, frame: &Frame) {
        if self.plain_ipv4(frame.bytes(), frame.meta.in_port).is_none() {
            self.parse_bytes(frame.bytes(), frame.wire_len(), frame.meta.in_port);
        }
    }

    /// Whole, untagged TCP or UDP over IPv4 without options, where every offset is a constant.
    #[inline(always)]
    fn plain_ipv4(&mut self, bytes: &[u8], in_port: u32) -> Option<()> {
        let start: &[u8; 42] = bytes.first_chunk()?;
        let end = 14 + usize::from(be16(start, 16)?);
        if be32(start, 12)? >> 8 != 0x08_0045 || be16(start, 20)? & 0x3fff != 0 || end > bytes.len() {
            return None;
        }
        let (payload, flags) = match start[23] {
            ip::TCP => {
                be16(bytes, 46).filter(|word| word >> 12 >= 5).map(|word| (34 + (word >> 12) * 4, word & 0xfff))?
            }
            ip::UDP if 34 + usize::from(be16(start, 38)?) == end => (42, 0),
            _ => return None,
        };
        if usize::from(payload) > end {
            return None;
        }
        self.key.clear();
        self.key.set_word(0, u64::from(in_port) << 32 | u64::from(ether::IPV4) << 16 | u64::from(start[23]) << 8);
        self.key.set_word(1, be64(start, 26)?);
        let class_and_ttl = u64::from(start[15]) << 8 | u64::from(start[22]);
        self.key.set_word(2, u64::from(be32(start, 34)?) << 32 | u64::from(flags) << 16 | class_and_ttl);
        self.key.set_word(3, be64(start, 6)? & !0xffff);
        self.key.set_word(4, be64(start, 0)? & !0xffff);
        let (network, transport, final_destination, end) = (14, 34, 30, end as u32);
        self.layout = Layout { network, transport, payload, final_destination, last_link: 0, end, flaw: None };
        Some(())
    }

    #[inline(never)]
    pub(crate) fn parse_bytes(&mut self, bytes: &[u8], wire_len: usize, in_port: u32) {
        self.key.clear();
        self.key.set(Field::InPort, in_port.into());
        self.layout = Layout::default();
        self.layout.flaw = self.ethernet(bytes, wire_len).err();
    }

    /// Parses the frame again after its headers have moved, and keeps the fields that do not come from its bytes.
    pub(crate) fn refresh(&mut self, frame: &Frame) {
        let old = self.key.clone();
        self.parse(frame);
        self.key.inherit(&old);
        if old.is_ip() && old.get(Field::IpFrag) != 0 && self.key.is_ip() && self.key.get(Field::IpFrag) == 0 {
            self.mark_reassembled();
        }
    }

    /// Makes a whole datagram match the rules that its first fragment would.
    pub fn mark_reassembled(&mut self) {
        self.mark_fragment(false);
        if self.key.is_ipv6() {
            self.note_extensions(exthdr::FRAGMENT);
        }
    }

    #[inline(always)]
    fn ethernet(&mut self, bytes: &[u8], wire_len: usize) -> Result<(), Flaw> {
        let header: &[u8; 14] = array(bytes, 0).ok_or(Flaw::Link)?;
        self.key.set_word(4, be64(header, 0).unwrap_or(0) & !0xffff);
        self.key.set_word(3, be64(header, 6).unwrap_or(0) & !0xffff);
        let (mut kind, mut at) = (u16::from_be_bytes([header[12], header[13]]), header.len());
        if kind != ether::IPV4 && kind != ether::IPV6 {
            (kind, at) = self.tags(bytes, kind)?;
        }
        self.key.set(Field::EthType, kind.into());
        self.layout.network = at as u16;
        match kind {
            ether::IPV4 => self.ipv4(bytes, at, wire_len)?,
            ether::IPV6 => self.ipv6(bytes, at, wire_len)?,
            _ => return self.not_ip(bytes, at, kind).ok_or(Flaw::Network),
        }
        self.transport(bytes)?;
        if self.layout.end as usize > wire_len { Err(Flaw::Length) } else { Ok(()) }
    }

    /// Passes VLAN tags and an LLC/SNAP header. Returns the type behind them, and where its header starts.
    fn tags(&mut self, bytes: &[u8], mut kind: u16) -> Result<(u16, usize), Flaw> {
        let (mut at, mut tags) = (14, 0);
        while matches!(kind, ether::VLAN | ether::SERVICE_VLAN) {
            let tag = be32(bytes, at).filter(|_| tags < MAX_VLAN_TAGS).ok_or(Flaw::Link)?;
            if tags == 0 {
                self.key.set(Field::VlanTci, ((tag >> 16) as u16 | VLAN_PRESENT).into());
            }
            (kind, at, tags) = (tag as u16, at + 4, tags + 1);
        }
        if kind >= ether::FIRST_TYPE {
            return Ok((kind, at));
        }
        match be16(bytes, at + 6) {
            Some(inner) if inner >= ether::FIRST_TYPE && array(bytes, at) == Some(&SNAP_WITH_ETHER_TYPE) => {
                Ok((inner, at + 8))
            }
            _ => Ok((ether::NO_TYPE, at)),
        }
    }

    fn not_ip(&mut self, bytes: &[u8], at: usize, kind: u16) -> Option<()> {
        match kind {
            ether::ARP | ether::RARP => {
                let arp: &[u8; 28] = array(bytes, at).filter(|arp| arp[2..6] == [8, 0, 6, 4] && arp[6] == 0)?;
                self.key.set(Field::ArpOp, arp[7].into());
                self.key.set(Field::ArpSha, be48(arp, 8)?.into());
                self.key.set(Field::ArpSpa, be32(arp, 14)?.into());
                self.key.set(Field::ArpTha, be48(arp, 18)?.into());
                self.key.set(Field::ArpTpa, be32(arp, 24)?.into());
            }
            ether::MPLS | ether::MPLS_MULTICAST => self.key.set_word(12, be32(bytes, at)?.into()),
            ether::PBB => self.key.set(Field::PbbIsid, be32(array::<18>(bytes, at)?, 0)?.into()),
            _ => {}
        }
        Some(())
    }

    #[inline(always)]
    pub(crate) fn ipv4(&mut self, bytes: &[u8], at: usize, wire_len: usize) -> Result<(), Flaw> {
        let header: &[u8; 20] = array(bytes, at).ok_or(Flaw::Network)?;
        let transport = at + usize::from(header[0] & 0xf) * 4;
        let end = match u16::from_be_bytes([header[2], header[3]]) {
            0 => wire_len,
            total => at + usize::from(total),
        };
        if !(0x45..=0x4f).contains(&header[0]) || end < transport || bytes.len() < transport {
            return Err(Flaw::Network);
        }
        self.key.set(Field::IpProto, header[9].into());
        self.key.set_word(1, be64(header, 12).unwrap_or(0));
        self.key.set_word(2, u64::from(header[1]) << 8 | u64::from(header[8]));
        self.layout.transport = transport as u16;
        self.layout.final_destination = at as u16 + 16;
        self.layout.end = end as u32;
        match u16::from_be_bytes([header[6], header[7]]) & 0x3fff {
            0 => Ok(()),
            more_and_offset => {
                self.mark_fragment(more_and_offset & 0x1fff != 0);
                Err(Flaw::Fragment)
            }
        }
    }

    #[inline]
    pub(crate) fn ipv6(&mut self, bytes: &[u8], at: usize, wire_len: usize) -> Result<(), Flaw> {
        let header: &[u8; 40] = array(bytes, at).filter(|header| header[0] >> 4 == 6).ok_or(Flaw::Network)?;
        let first_word = be32(header, 0).unwrap_or(0);
        self.key.set_word(2, u64::from(first_word >> 20 & 0xff) << 8 | u64::from(header[7]));
        self.key.set(Field::Ipv6Label, first_word.into());
        self.key.set(Field::Ipv6Src, be128(header, 8).unwrap_or(0));
        self.key.set(Field::Ipv6Dst, be128(header, 24).unwrap_or(0));
        self.layout.end = match u16::from_be_bytes([header[4], header[5]]) {
            0 => wire_len as u32,
            length => (at + header.len()) as u32 + u32::from(length),
        };
        self.layout.final_destination = at as u16 + 24;
        self.layout.last_link = at as u16 + 6;
        self.layout.transport = (at + header.len()) as u16;
        if ip::is_extension_header(header[6]) {
            return self.extension_headers(self.datagram(bytes), header[6]);
        }
        self.key.set(Field::IpProto, header[6].into());
        Ok(())
    }

    fn extension_headers(&mut self, bytes: &[u8], mut kind: u8) -> Result<(), Flaw> {
        let mut chain = Chain::default();
        chain.add(kind);
        for _ in 0..MAX_EXTENSION_HEADERS {
            let at = usize::from(self.layout.transport);
            let header: &[u8; 8] = array(bytes, at).ok_or(Flaw::ExtensionHeader)?;
            let length = match kind {
                ip::FRAGMENT => 8,
                ip::AUTHENTICATION => (usize::from(header[1]) + 2) * 4,
                _ => (usize::from(header[1]) + 1) * 8,
            };
            if at + length > bytes.len() {
                return Err(Flaw::ExtensionHeader);
            }
            self.layout.transport = (at + length) as u16;
            chain.add(header[0]);
            self.note_extensions(chain.bits);
            let offset_and_more = u16::from_be_bytes([header[2], header[3]]) & 0xfff9;
            if kind == ip::FRAGMENT && offset_and_more != 0 {
                // Nothing behind this header is read, so that all the fragments of a datagram look alike.
                self.mark_fragment(offset_and_more > 1);
                let opaque = ip::is_extension_header(header[0]);
                self.key.set(Field::IpProto, if opaque { ip::FRAGMENT } else { header[0] }.into());
                return Err(if opaque { Flaw::OpaqueFragment } else { Flaw::Fragment });
            }
            if kind == ip::ROUTING && header[3] > 0 && length >= 24 {
                const SEGMENT_ROUTING: u8 = 4;
                let last_hop = if header[2] == SEGMENT_ROUTING { at + 8 } else { at + length - 16 };
                self.layout.final_destination = last_hop as u16;
            }
            self.layout.last_link = at as u16;
            kind = header[0];
            if !ip::is_extension_header(kind) {
                self.key.set(Field::IpProto, kind.into());
                return Ok(());
            }
        }
        Err(Flaw::HeaderChain)
    }

    fn note_extensions(&mut self, bits: u16) {
        self.key.set(Field::Ipv6Exthdr, self.key.get(Field::Ipv6Exthdr) | u128::from(bits));
    }

    fn mark_fragment(&mut self, later: bool) {
        self.key.set(Field::IpFrag, if later { frag::ANY | frag::LATER } else { frag::ANY }.into());
    }

    /// The frame without its padding.
    #[inline(always)]
    fn datagram<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        bytes.get(..self.layout.end as usize).unwrap_or(bytes)
    }

    #[inline(always)]
    fn transport(&mut self, bytes: &[u8]) -> Result<(), Flaw> {
        let (bytes, at) = (self.datagram(bytes), usize::from(self.layout.transport));
        let claimed = (self.layout.end as usize).saturating_sub(at);
        let (ports, flags, length) = match self.key.protocol() {
            ip::TCP => {
                let header: &[u8; 20] = array(bytes, at).ok_or(Flaw::Transport)?;
                let length = usize::from(header[12] >> 4) * 4;
                if length < header.len() || length > claimed {
                    return Err(Flaw::Transport);
                }
                (be32(header, 0), u16::from_be_bytes([header[12], header[13]]) & 0xfff, length)
            }
            ip::UDP => (be32(array::<8>(bytes, at).ok_or(Flaw::Transport)?, 0), 0, 8),
            ip::SCTP => (be32(array::<12>(bytes, at).ok_or(Flaw::Transport)?, 0), 0, 12),
            protocol if protocol == ip::icmp(self.key.is_ipv6()) => return self.icmp(bytes, at).ok_or(Flaw::Transport),
            protocol @ (ip::ESP | ip::NO_NEXT_HEADER) if self.key.is_ipv6() => {
                self.note_extensions(if protocol == ip::ESP { exthdr::ESP } else { exthdr::NO_NEXT_HEADER });
                (None, 0, 0)
            }
            _ => (None, 0, 0),
        };
        self.key.set_word(2, self.key.words()[2] | u64::from(ports.unwrap_or(0)) << 32 | u64::from(flags) << 16);
        self.layout.payload = (at + length) as u16;
        if self.key.protocol() == ip::UDP {
            let own = usize::from(be16(bytes, at + 4).unwrap_or(0));
            if own != claimed && own != 0 {
                if own < 8 || own > claimed {
                    return Err(Flaw::Length);
                }
                // Hosts ignore what follows the UDP length, so it is padding here too.
                self.layout.end = (at + own) as u32;
            }
        }
        Ok(())
    }

    fn icmp(&mut self, bytes: &[u8], at: usize) -> Option<()> {
        let &[kind, code, ..] = array::<8>(bytes, at)?;
        let discovery = matches!(kind, icmp::NEIGHBOUR_SOLICITATION | icmp::NEIGHBOUR_ADVERTISEMENT);
        if self.key.is_ipv6() && discovery && code == 0 {
            self.key.set(Field::NdTarget, be128(bytes, at + 8)?);
            for field in [Field::NdSll, Field::NdTll] {
                let address = link_address_option(bytes, at, field).and_then(|place| be48(bytes, place));
                self.key.set(field, address.unwrap_or(0).into());
            }
        }
        self.key.set(Field::IcmpType, kind.into());
        self.key.set(Field::IcmpCode, code.into());
        self.layout.payload = at as u16 + 8;
        Some(())
    }
}

/// Where the neighbour discovery message at `message` keeps the address of `NdSll` or `NdTll`.
pub(crate) fn link_address_option(bytes: &[u8], message: usize, field: Field) -> Option<usize> {
    let wanted = if field == Field::NdSll { 1 } else { 2 };
    let mut at = message + 24;
    loop {
        match array::<8>(bytes, at)? {
            [_, 0, ..] => return None,
            &[kind, 1, ..] if kind == wanted => return Some(at + 2),
            &[_, units, ..] => at += usize::from(units) * 8,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Meta;
    use crate::build::Draft;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(20_000))]

        #[test]
        fn the_plain_case_is_parsed_like_any_other(
            tcp: bool,
            damage in prop::collection::vec((12..48usize, any::<u8>()), 0..3),
            length in 36..70usize,
        ) {
            let (src, dst) = ("10.1.2.3:4567".parse().unwrap(), "10.8.9.10:80".parse().unwrap());
            let mut bytes = if tcp { Draft::tcp(src, dst) } else { Draft::udp(src, dst) }.payload(b"12345678").finish();
            damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
            bytes.resize(length, 0);
            let mut general = Headers::default();
            general.parse_bytes(&bytes, length, 7);
            prop_assert_eq!(Headers::of(&Frame::new(&mut bytes, 0, Meta { in_port: 7, ..Meta::default() })), general);
        }
    }
}
