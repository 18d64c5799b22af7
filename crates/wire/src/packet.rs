//! Reading a parsed frame.

use crate::bytes::{array, be16, be32};
use crate::checksum::{self, Sum};
use crate::numbers::{ether, frag, icmp, ip, tcp};
use crate::{Address, Checksum, Field, Flaw, FlowKey, Frame, Headers, Layer, Layout, Meta, Tuple};

/// A frame together with what parsing it found.
#[derive(Clone, Copy, Debug)]
pub struct Packet<'a> {
    pub bytes: &'a [u8],
    pub meta: &'a Meta,
    pub key: &'a FlowKey,
    pub layout: &'a Layout,
}

/// The TCP header of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment<'a> {
    pub seq: u32,
    pub ack: u32,
    pub flags: u8,
    pub window: u16,
    /// The length of the data on the wire.
    pub data_len: u32,
    pub options: &'a [u8],
}

/// The start of the packet that an ICMP error is about.
#[derive(Clone, Copy, Debug)]
pub struct Quote {
    pub tuple: Tuple,
    /// The identifier, if the quoted packet is an ICMP query.
    pub icmp_id: u16,
    pub(crate) layout: Layout,
}

impl<'a> Packet<'a> {
    #[inline(always)]
    pub fn new(frame: &'a Frame, headers: &'a Headers) -> Self {
        Self { bytes: frame.bytes(), meta: &frame.meta, key: &headers.key, layout: &headers.layout }
    }

    /// None unless the packet has an IP header. The ports are zero if it lacks a transport header.
    #[inline(always)]
    pub fn tuple(&self) -> Option<Tuple> {
        whole_tuple(self.key, self.layout)
    }

    /// The packets and bytes on the wire that this one stands for: more than itself if it is an offloaded segment or
    /// was reassembled.
    #[inline(always)]
    pub fn weight(&self) -> (u64, u64) {
        let bytes = self.bytes.len() as u64 + u64::from(self.meta.missing);
        if let Some(whole) = self.meta.reassembled {
            return (whole.fragments.get().into(), whole.bytes.into());
        }
        if self.meta.segment_size == 0 {
            return (1, bytes);
        }
        let headers = u64::from(self.layout.payload);
        let packets = bytes.saturating_sub(headers).div_ceil(self.meta.segment_size.into()).max(1);
        (packets, bytes + (packets - 1) * headers)
    }

    /// What is here of the data behind the transport header, or behind the IP headers if the protocol is unknown.
    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        if self.layout.payload == 0 { &[] } else { self.from(self.layout.payload) }
    }

    /// What is here of an IP packet, from its header on.
    pub fn datagram(&self) -> &'a [u8] {
        self.from(self.layout.network)
    }

    /// The payload of each packet that the frame stands for. An empty payload gives none.
    #[inline]
    pub fn payloads(&self) -> std::slice::Chunks<'a, u8> {
        self.payload().chunks(if self.meta.segment_size == 0 { usize::MAX } else { self.meta.segment_size.into() })
    }

    /// Whether the datagram ends beyond the bytes that are here.
    #[inline(always)]
    pub fn is_cut_short(&self) -> bool {
        self.layout.end as usize > self.bytes.len()
    }

    #[inline(always)]
    pub fn tcp(&self) -> Option<Segment<'a>> {
        if self.key.protocol() != ip::TCP || self.layout.payload == 0 {
            return None;
        }
        let (at, payload) = (usize::from(self.layout.transport), usize::from(self.layout.payload));
        let header: &[u8; 20] = array(self.bytes, at)?;
        Some(Segment {
            seq: be32(header, 4)?,
            ack: be32(header, 8)?,
            flags: header[13],
            window: be16(header, 14)?,
            data_len: self.layout.end.saturating_sub(payload as u32),
            options: self.bytes.get(at + header.len()..payload.min(self.bytes.len())).unwrap_or_default(),
        })
    }

    /// The identifier of an ICMP query or its answer.
    pub fn icmp_id(&self) -> u16 {
        be16(self.bytes, usize::from(self.layout.transport) + 4).unwrap_or(0)
    }

    /// What an ICMP error quotes. None for other packets, and if the quote ends before its ports.
    pub fn quote(&self) -> Option<Quote> {
        let outer = self.tuple().filter(|outer| outer.is_icmp() && self.layout.payload != 0)?;
        if !icmp::is_error(outer.v6, outer.src_port as u8) {
            return None;
        }
        let (bytes, at) = (self.bytes.get(..self.layout.end as usize).unwrap_or(self.bytes), self.layout.payload);
        let mut inner = Headers::default();
        inner.layout.network = at;
        inner.key.set(Field::EthType, if outer.v6 { ether::IPV6 } else { ether::IPV4 }.into());
        let parse = if outer.v6 { Headers::ipv6 } else { Headers::ipv4 };
        match parse(&mut inner, bytes, at.into(), bytes.len()) {
            Ok(()) => {}
            Err(Flaw::Fragment) if inner.key.get(Field::IpFrag) as u8 & frag::LATER == 0 => {}
            Err(_) => return None,
        }
        let start: &[u8; 8] = array(bytes, inner.layout.transport.into())?;
        let mut tuple = tuple_of(&inner.key);
        if tuple.has_ports() {
            (tuple.src_port, tuple.dst_port) = (be16(start, 0)?, be16(start, 2)?);
        } else if tuple.is_icmp() {
            (tuple.src_port, tuple.dst_port) = (start[0].into(), start[1].into());
        }
        Some(Quote { tuple, icmp_id: be16(start, 4)?, layout: inner.layout })
    }

    /// Whether a host would accept the IP header's checksum.
    #[inline(always)]
    pub fn header_checksum_ok(&self) -> bool {
        if self.key.eth_type() != ether::IPV4 {
            return true;
        }
        let header = self.bytes.get(self.layout.network.into()..self.layout.transport.into()).unwrap_or_default();
        let Some((fixed, options)) = header.split_first_chunk::<20>() else { return false };
        let sum = if options.is_empty() { Sum::of(fixed) } else { Sum::of(header) };
        sum.fold() == 0xffff || self.meta.checksum == Checksum::Captured && fixed[10..12] == [0, 0]
    }

    /// Whether a host would accept the checksums of an IP packet without flaws. One that is left for the NIC to
    /// finish passes, and so does one that a snapshot makes impossible to check.
    #[inline(always)]
    pub fn checksums_ok(&self) -> bool {
        let trusted = matches!(self.meta.checksum, Checksum::Valid | Checksum::Partial { .. });
        self.header_checksum_ok() && (trusted || self.is_cut_short() || self.transport_checksum_ok())
    }

    #[inline(always)]
    fn transport_checksum_ok(&self) -> bool {
        let (covered, protocol, v6) = (self.from(self.layout.transport), self.key.protocol(), self.key.is_ipv6());
        let captured = self.meta.checksum == Checksum::Captured;
        let stored = match protocol {
            ip::TCP => be16(covered, 16),
            ip::UDP if !v6 && be16(covered, 6) == Some(0) => return true,
            ip::UDP => be16(covered, 6),
            ip::ICMPV6 if v6 => be16(covered, 2),
            ip::ICMP if !v6 => return Sum::of(covered).fold() == 0xffff,
            ip::SCTP => {
                let stored = array(covered, 8);
                return stored == Some(&checksum::sctp(covered)) || captured && stored == Some(&[0; 4]);
            }
            _ => return true,
        };
        let pseudo_header = self.pseudo_header(covered.len());
        // For a segment that the NIC will split, some stacks leave the length out of the partial sum.
        pseudo_header.bytes(covered).fold() == 0xffff
            || captured && (stored == Some(pseudo_header.fold()) || stored == Some(self.pseudo_header(0).fold()))
    }

    #[inline(always)]
    fn pseudo_header(&self, length: usize) -> Sum {
        if !self.key.is_ipv6() {
            return Sum::default().number(self.key.words()[1]).number(u64::from(self.key.protocol()) + length as u64);
        }
        let address = |at: u16| array::<16>(self.bytes, at.into()).unwrap_or(&[0; 16]);
        let (src, dst) = (address(self.layout.network + 8), address(self.layout.final_destination));
        Sum::pseudo_header(src, dst, self.key.protocol(), length)
    }

    /// The bytes from an offset to the end of the datagram.
    #[inline(always)]
    pub(crate) fn from(&self, offset: u16) -> &'a [u8] {
        self.bytes.get(offset.into()..self.bytes.len().min(self.layout.end as usize)).unwrap_or_default()
    }
}

impl Headers {
    /// The same as [`Packet::tuple`].
    #[inline(always)]
    pub fn tuple(&self) -> Option<Tuple> {
        whole_tuple(&self.key, &self.layout)
    }
}

#[inline(always)]
fn whole_tuple(key: &FlowKey, layout: &Layout) -> Option<Tuple> {
    (key.is_ip() && layout.lacks(Layer::Network).is_none()).then(|| tuple_of(key))
}

#[inline(always)]
fn tuple_of(key: &FlowKey) -> Tuple {
    let v6 = key.is_ipv6();
    let (src, dst) = if v6 {
        (Address::from_bits(key.get(Field::Ipv6Src)), Address::from_bits(key.get(Field::Ipv6Dst)))
    } else {
        (Address::from_v4(key.get(Field::Ipv4Src) as u32), Address::from_v4(key.get(Field::Ipv4Dst) as u32))
    };
    let (src_port, dst_port) = (key.get(Field::TpSrc) as u16, key.get(Field::TpDst) as u16);
    Tuple { src, dst, src_port, dst_port, protocol: key.protocol(), v6 }
}

impl<'a> Segment<'a> {
    #[inline(always)]
    pub fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    /// The sequence number after the segment's last, SYN and FIN counted.
    #[inline(always)]
    pub fn end(&self) -> u32 {
        self.seq.wrapping_add(self.data_len).wrapping_add(u32::from(self.has(tcp::SYN)) + u32::from(self.has(tcp::FIN)))
    }

    /// The data of the first option of a kind.
    pub fn option(&self, kind: u8) -> Option<&'a [u8]> {
        self.options_of(kind).next()
    }

    /// The data of each option of a kind.
    #[inline]
    pub fn options_of(&self, kind: u8) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let mut rest = self.options;
        std::iter::from_fn(move || {
            loop {
                match *rest {
                    [1, ..] => rest = &rest[1..],
                    [found @ 2..=255, length @ 2..=255, ..] => {
                        let option = rest.split_off(..usize::from(length))?;
                        if found == kind {
                            return option.get(2..);
                        }
                    }
                    _ => return None,
                }
            }
        })
    }
}
