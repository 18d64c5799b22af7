//! Overwriting bytes of an IP packet, and adjusting the checksums that cover them.
//!
//! Sums are adjusted, never recomputed, so a packet that arrived damaged still looks damaged. The packet may be the
//! quote inside an ICMP error, which can end before its own checksum.

use crate::bytes::{array, be16, put};
use crate::checksum::{self, Sum};
use crate::numbers::ip;
use crate::{Address, Layout, Tuple};

pub struct Rewriter<'a> {
    /// The frame, up to the end of the datagram.
    pub bytes: &'a mut [u8],
    pub layout: Layout,
    pub v6: bool,
    pub protocol: u8,
    /// The transport checksum holds only the sum of the pseudo-header so far.
    pub partial: bool,
}

impl Rewriter<'_> {
    /// Writes whole 16-bit words at an offset into the IP header. Returns their old and new sums.
    pub fn network(&mut self, offset: usize, new: &[u8]) -> (u16, u16) {
        let header = usize::from(self.layout.network);
        let change = self.overwrite(header + offset, new);
        if !self.v6 {
            self.adjust(header + 10, change);
        }
        change
    }

    /// Writes whole 16-bit words at an offset into the transport header.
    pub fn transport(&mut self, offset: usize, new: &[u8]) {
        let header = usize::from(self.layout.transport);
        if self.protocol == ip::SCTP && !self.partial {
            return self.sctp(header, offset, new);
        }
        let change = self.overwrite(header + offset, new);
        self.covered_changed(change);
    }

    /// Accounts for a change to bytes that the transport checksum covers.
    pub fn covered_changed(&mut self, change: (u16, u16)) {
        if let Some(at) = self.checksum_at().filter(|_| !self.partial) {
            self.adjust(at, change);
        }
    }

    pub fn source(&mut self, address: Address) {
        let change = self.address(if self.v6 { 8 } else { 12 }, address);
        self.pseudo_header_changed(change);
    }

    pub fn destination(&mut self, address: Address) {
        let offset = if self.v6 { 24 } else { 16 };
        let change = self.address(offset, address);
        if usize::from(self.layout.final_destination) == usize::from(self.layout.network) + offset {
            self.pseudo_header_changed(change);
        }
    }

    /// The transport checksum stays where the old protocol keeps it, and follows the pseudo-header.
    pub fn set_protocol(&mut self, protocol: u8) {
        if self.v6 {
            put(self.bytes, self.layout.last_link.into(), &[protocol]);
        } else if let Some(&ttl) = self.bytes.get(usize::from(self.layout.network) + 8) {
            self.network(8, &[ttl, protocol]);
        }
        self.pseudo_header_changed((self.protocol.into(), protocol.into()));
    }

    /// Gives the packet the addresses and ports of `tuple`, or its addresses and `icmp_id`.
    pub fn tuple(&mut self, tuple: &Tuple, icmp_id: Option<u16>) {
        self.source(tuple.src);
        self.destination(tuple.dst);
        if tuple.has_ports() {
            self.transport(0, &(u32::from(tuple.src_port) << 16 | u32::from(tuple.dst_port)).to_be_bytes());
        } else if let Some(id) = icmp_id {
            self.transport(4, &id.to_be_bytes());
        }
    }

    fn address(&mut self, offset: usize, address: Address) -> (u16, u16) {
        let octets = address.bits().to_be_bytes();
        if self.v6 { self.network(offset, &octets) } else { self.network(offset, &octets[12..]) }
    }

    fn pseudo_header_changed(&mut self, (old, new): (u16, u16)) {
        if let Some(at) = self.checksum_at().filter(|_| self.protocol != ip::ICMP) {
            // A partial checksum is stored without the final complement, so it moves the other way.
            self.adjust(at, if self.partial { (new, old) } else { (old, new) });
        }
    }

    fn checksum_at(&self) -> Option<usize> {
        let header = usize::from(self.layout.transport);
        match self.protocol {
            ip::TCP => Some(header + 16),
            ip::UDP => Some(header + 6).filter(|&at| self.partial || be16(self.bytes, at) != Some(0)),
            protocol => (protocol == ip::icmp(self.v6)).then_some(header + 2),
        }
    }

    #[inline]
    fn overwrite(&mut self, at: usize, new: &[u8]) -> (u16, u16) {
        let Some(place) = self.bytes.get_mut(at..at + new.len()) else { return (0, 0) };
        let old = Sum::of(place).fold();
        place.copy_from_slice(new);
        (old, Sum::of(new).fold())
    }

    fn adjust(&mut self, at: usize, (old, new): (u16, u16)) {
        let Some(stored) = be16(self.bytes, at).filter(|_| old != new) else { return };
        let udp = self.protocol == ip::UDP && at == usize::from(self.layout.transport) + 6;
        let adjusted = match !checksum::replace(!stored, old, new) {
            0 if udp => 0xffff,
            sum => sum,
        };
        put(self.bytes, at, &adjusted.to_be_bytes());
    }

    fn sctp(&mut self, header: usize, offset: usize, new: &[u8]) {
        let Some(packet) = self.bytes.get_mut(header..) else { return };
        let before = u32::from_le_bytes(checksum::sctp(packet));
        put(packet, offset, new);
        if let Some(&stored) = array(packet, 8) {
            let adjusted = u32::from_le_bytes(stored) ^ before ^ u32::from_le_bytes(checksum::sctp(packet));
            put(packet, 8, &adjusted.to_le_bytes());
        }
    }
}
