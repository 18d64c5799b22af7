//! Changing a parsed frame, so that its bytes, its checksums and its key stay in step.

use crate::bytes::{be16, be32, put};
use crate::checksum::Sum;
use crate::numbers::{VLAN_PRESENT, ether, icmp, ip, tcp};
use crate::parse::link_address_option;
use crate::rewrite::Rewriter;
use crate::{Address, Checksum, Field, Flaw, Frame, Headers, Layer, Packet, Tunnel, Tuple};

/// Where the first tag of a frame starts.
pub(crate) const TAG: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EditError {
    /// The packet lacks the header to change, or one whose checksum covers it.
    Lacks(Flaw),
    NoHeadroom,
}

/// A change to a header that the packet's protocol does not have, such as the port of an ARP frame, does nothing.
pub struct Editor<'a, 'buffer> {
    pub frame: &'a mut Frame<'buffer>,
    pub headers: &'a mut Headers,
}

impl Editor<'_, '_> {
    /// Sets a [writable](Field::is_writable) field. Setting `VlanTci` adds or removes a tag as its present bit says.
    pub fn set(&mut self, field: Field, value: u128) -> Result<(), EditError> {
        use Field::*;
        let value = value & field.ones();
        if field == InPort || field.is_scratch() {
            self.headers.key.set(field, value);
            return Ok(());
        }
        if field.is_tunnel() {
            self.headers.key.set(field, value);
            self.frame.meta.tunnel = Tunnel::of(&self.headers.key);
            return Ok(());
        }
        self.need(Layer::Link)?;
        let mac = &value.to_be_bytes()[10..];
        let written = match field {
            EthDst => self.put(0, mac),
            EthSrc => self.put(6, mac),
            VlanTci => return self.set_tag(value as u16),
            EthType => {
                self.retype(self.headers.layout.network.into(), value as u16);
                return Ok(());
            }
            IpProto => return self.set_protocol(value as u8),
            MplsLabel | MplsTc | MplsBos | MplsTtl => self.set_in_mpls(field, value)?,
            PbbIsid if self.is_pbb() => {
                self.need(Layer::Network)?;
                self.put(usize::from(self.headers.layout.network) + 1, &value.to_be_bytes()[13..])
            }
            ArpOp | ArpSha | ArpSpa | ArpTha | ArpTpa => self.set_in_arp(field, value)?,
            IpDscp | IpEcn | IpTtl | Ipv6Label => self.set_in_ip(field, value)?,
            Ipv4Src | Ipv4Dst | Ipv6Src | Ipv6Dst => self.set_address(field, value)?,
            TpSrc | TpDst | IcmpType | IcmpCode | NdTarget | NdSll | NdTll => self.set_in_transport(field, value)?,
            _ => false,
        };
        if written {
            self.headers.key.set(field, value);
        }
        Ok(())
    }

    /// Gives an IP packet without flaws the addresses and ports of `tuple`, or its addresses and `icmp_id`.
    pub fn translate(&mut self, tuple: &Tuple, icmp_id: Option<u16>) {
        self.rewriter().tuple(tuple, icmp_id);
        let key = &mut self.headers.key;
        let (src, dst) = if tuple.v6 { (Field::Ipv6Src, Field::Ipv6Dst) } else { (Field::Ipv4Src, Field::Ipv4Dst) };
        key.set(src, tuple.src.bits());
        key.set(dst, tuple.dst.bits());
        if tuple.has_ports() {
            key.set(Field::TpSrc, tuple.src_port.into());
            key.set(Field::TpDst, tuple.dst_port.into());
        }
    }

    /// Does the same to the packet that an ICMP error quotes.
    pub fn translate_quote(&mut self, tuple: &Tuple, icmp_id: Option<u16>) {
        let Some(quote) = Packet::new(self.frame, self.headers).quote() else { return };
        let mut outer = self.rewriter();
        let sum = |bytes: &[u8]| Sum::of(bytes.get(quote.layout.network.into()..).unwrap_or_default()).fold();
        let before = sum(outer.bytes);
        let (layout, protocol) = (quote.layout, quote.tuple.protocol);
        Rewriter { bytes: outer.bytes, layout, v6: outer.v6, protocol, partial: false }.tuple(tuple, icmp_id);
        outer.covered_changed((before, sum(outer.bytes)));
    }

    /// Gives a TCP segment without flaws these sequence and acknowledgement numbers.
    pub fn set_sequence(&mut self, seq: u32, ack: u32) {
        self.rewriter().transport(4, [seq.to_be_bytes(), ack.to_be_bytes()].as_flattened());
    }

    /// Lowers the maximum segment size that a SYN without flaws announces. False if nothing was above `limit`.
    #[inline]
    pub fn clamp_mss(&mut self, limit: u16) -> bool {
        let Some(syn) = Packet::new(self.frame, self.headers).tcp().filter(|segment| segment.has(tcp::SYN)) else {
            return false;
        };
        // An option may lie at an odd offset, and checksums are adjusted by whole words. So all are written again.
        let mut options = syn.options.to_vec();
        for size in syn.options_of(tcp::MSS_OPTION).filter(|size| size.len() == 2 && be16(size, 0) > Some(limit)) {
            put(&mut options, size.as_ptr().addr() - syn.options.as_ptr().addr(), &limit.to_be_bytes());
        }
        let has_changed = options != syn.options;
        if has_changed {
            self.rewriter().transport(20, &options);
        }
        has_changed
    }

    pub(crate) fn need(&self, layer: Layer) -> Result<(), EditError> {
        self.headers.layout.lacks(layer).map_or(Ok(()), |flaw| Err(EditError::Lacks(flaw)))
    }

    pub(crate) fn put(&mut self, at: usize, new: &[u8]) -> bool {
        put(self.frame.bytes_mut(), at, new);
        true
    }

    fn rewriter(&mut self) -> Rewriter<'_> {
        let (key, layout) = (&self.headers.key, self.headers.layout);
        let partial = matches!(self.frame.meta.checksum, Checksum::Partial { start, .. } if start == layout.transport);
        let bytes = self.frame.bytes_mut();
        let end = bytes.len().min(layout.end as usize);
        Rewriter { bytes: &mut bytes[..end], layout, v6: key.is_ipv6(), protocol: key.protocol(), partial }
    }

    fn set_tag(&mut self, tci: u16) -> Result<(), EditError> {
        if tci & VLAN_PRESENT == 0 {
            return self.pop_vlan();
        }
        if self.headers.key.get(Field::VlanTci) == 0 {
            self.push_vlan(ether::VLAN, Default::default())?;
        }
        let drop_eligible = be16(self.frame.bytes(), TAG + 2).unwrap_or(0) & VLAN_PRESENT;
        self.put(TAG + 2, &(tci & !VLAN_PRESENT | drop_eligible).to_be_bytes());
        self.headers.key.set(Field::VlanTci, tci.into());
        Ok(())
    }

    /// What follows the IP header is read anew, as the new protocol.
    fn set_protocol(&mut self, protocol: u8) -> Result<(), EditError> {
        if self.headers.key.is_ip() {
            self.need(Layer::Transport)?;
            self.rewriter().set_protocol(protocol);
            self.headers.refresh(self.frame);
        }
        Ok(())
    }

    fn set_in_mpls(&mut self, field: Field, value: u128) -> Result<bool, EditError> {
        if !self.is_mpls() {
            return Ok(false);
        }
        self.need(Layer::Network)?;
        self.headers.key.set(field, value);
        let entry = self.headers.key.words()[field.place().0] as u32;
        Ok(self.put(self.headers.layout.network.into(), &entry.to_be_bytes()))
    }

    fn set_in_arp(&mut self, field: Field, value: u128) -> Result<bool, EditError> {
        if !matches!(self.headers.key.eth_type(), ether::ARP | ether::RARP) {
            return Ok(false);
        }
        self.need(Layer::Network)?;
        let offset = match field {
            Field::ArpOp => 7,
            Field::ArpSha => 8,
            Field::ArpSpa => 14,
            Field::ArpTha => 18,
            _ => 24,
        };
        let new = &value.to_be_bytes()[16 - field.bits() as usize / 8..];
        Ok(self.put(usize::from(self.headers.layout.network) + offset, new))
    }

    fn set_in_ip(&mut self, field: Field, value: u128) -> Result<bool, EditError> {
        let key = &self.headers.key;
        if !key.is_ip() || field == Field::Ipv6Label && !key.is_ipv6() {
            return Ok(false);
        }
        self.need(Layer::Network)?;
        // The 32-bit word of the header that holds the field, and the field's shift in it.
        let (offset, shift) = match (field, key.is_ipv6()) {
            (Field::IpDscp, false) => (0, 18),
            (Field::IpEcn, false) => (0, 16),
            (Field::IpTtl, false) => (6, 8),
            (Field::IpDscp, true) => (0, 22),
            (Field::IpEcn, true) => (0, 20),
            (Field::IpTtl, true) => (4, 0),
            _ => (0, 0),
        };
        let old = be32(self.frame.bytes(), usize::from(self.headers.layout.network) + offset).unwrap_or(0);
        let new = old & !((field.ones() as u32) << shift) | (value as u32) << shift;
        self.rewriter().network(offset, &new.to_be_bytes());
        Ok(true)
    }

    fn set_address(&mut self, field: Field, value: u128) -> Result<bool, EditError> {
        if self.headers.key.eth_type() != if field.bits() == 128 { ether::IPV6 } else { ether::IPV4 } {
            return Ok(false);
        }
        self.need(Layer::Transport)?;
        match field {
            Field::Ipv4Src | Field::Ipv6Src => self.rewriter().source(Address::from_bits(value)),
            _ => self.rewriter().destination(Address::from_bits(value)),
        }
        Ok(true)
    }

    fn set_in_transport(&mut self, field: Field, value: u128) -> Result<bool, EditError> {
        let key = &self.headers.key;
        if !key.is_ip() {
            return Ok(false);
        }
        self.need(Layer::Protocol)?;
        let ports = matches!(field, Field::TpSrc | Field::TpDst);
        if if ports { !ip::has_ports(key.protocol()) } else { key.protocol() != ip::icmp(key.is_ipv6()) } {
            return Ok(false);
        }
        self.need(Layer::Transport)?;
        let (kind, code) = (key.get(Field::IcmpType) as u8, key.get(Field::IcmpCode) as u8);
        let discovery =
            key.is_ipv6() && matches!(kind, icmp::NEIGHBOUR_SOLICITATION | icmp::NEIGHBOUR_ADVERTISEMENT) && code == 0;
        let (octets, header) = (value.to_be_bytes(), usize::from(self.headers.layout.transport));
        let mut rewriter = self.rewriter();
        match field {
            Field::TpSrc => rewriter.transport(0, &octets[14..]),
            Field::TpDst => rewriter.transport(2, &octets[14..]),
            Field::IcmpType => rewriter.transport(0, &[value as u8, code]),
            Field::IcmpCode => rewriter.transport(0, &[kind, value as u8]),
            _ if !discovery => return Ok(false),
            Field::NdTarget => rewriter.transport(8, &octets),
            _ => match link_address_option(rewriter.bytes, header, field) {
                Some(at) => rewriter.transport(at - header, &octets[10..]),
                None => return Ok(false),
            },
        }
        Ok(true)
    }
}
