//! Cuts an offloaded TCP or UDP frame into the packets that it stands for, as a NIC would.
//!
//! The kernel can be asked to do this only for plain TCP or UDP over IP. A frame that has gained MPLS labels or a PBB
//! header, or that its sender wrapped in a tunnel, is always cut here. Its partial checksum tells where the inner
//! transport header is, and the inner IP header is the one before that whose length reaches the end of the frame.

use super::checksum::{TCP_CHECKSUM, UDP_CHECKSUM, own_checksum};
use crate::checksum::{Sum, finish_partial, seal_ipv4};
use crate::numbers::{ether, ip, tcp};
use crate::{Checksum, Headers, Meta};

/// How far into an offloaded frame its outer headers may reach.
const MAX_HEADERS: usize = 512;
const MPLS_LABEL: usize = 4;
const IPV6_HEADER: usize = 40;
pub const UDP_HEADER: usize = 8;
const GRE_HEADER: usize = 4;
const TCP_HEADER: usize = 20;
const TCP_FLAGS: usize = 13;
const GRE: u8 = 47;

/// An IP header and the transport header behind it, by their offsets in the frame.
#[derive(Clone, Copy)]
struct Datagram {
    network: usize,
    destination: usize,
    transport: usize,
    protocol: u8,
    is_ipv6: bool,
}

/// How to cut one frame. Every offset in it lies before `payload`, and that lies within the frame.
pub struct Segmentation {
    inner: Datagram,
    tunnel: Option<Datagram>,
    /// Whether the kernel would find the headers by itself.
    pub is_plain: bool,
    pub is_tcp: bool,
    pub has_cwr: bool,
    pub payload: usize,
    /// The payload of each packet.
    pub size: usize,
}

impl Segmentation {
    /// None if the frame is not offloaded, or its headers are not what that takes.
    #[inline]
    pub fn of(bytes: &[u8], meta: &Meta) -> Option<Self> {
        if meta.segment_size == 0 { None } else { Self::of_offloaded(bytes, meta) }
    }

    fn of_offloaded(bytes: &[u8], meta: &Meta) -> Option<Self> {
        let size = usize::from(meta.segment_size);
        let headers = outer_headers(bytes);
        let outer = outer_datagram(&headers, bytes.len());
        let (inner, tunnel, is_plain) = match meta.checksum {
            Checksum::Partial { start, offset } if own_checksum(&headers) != Some(meta.checksum) => {
                let protocol = if offset == UDP_CHECKSUM { ip::UDP } else { ip::TCP };
                let inner = inner_datagram(bytes, start.into(), protocol)?;
                let is_labelled = matches!(headers.key.eth_type(), ether::MPLS | ether::MPLS_MULTICAST | ether::PBB)
                    && inner.network >= usize::from(headers.layout.network) + MPLS_LABEL;
                (is_labelled || outer?.can_carry(bytes, &inner)).then_some((inner, outer, false))?
            }
            _ => (outer?, None, true),
        };
        let header = bytes.get(inner.transport..)?;
        let (length, flags) = match inner.protocol {
            ip::TCP => {
                (Some(usize::from(header.get(12)? >> 4) * 4).filter(|&n| n >= TCP_HEADER)?, *header.get(TCP_FLAGS)?)
            }
            ip::UDP => (UDP_HEADER, 0),
            _ => return None,
        };
        let (is_tcp, has_cwr, payload) = (inner.protocol == ip::TCP, flags & tcp::CWR != 0, inner.transport + length);
        (payload < bytes.len()).then_some(Self { inner, tunnel, is_plain, is_tcp, has_cwr, payload, size })
    }

    pub fn is_ipv6(&self) -> bool {
        self.inner.is_ipv6
    }

    /// The length of the longest packet.
    #[inline]
    pub fn longest(&self, bytes: &[u8]) -> usize {
        bytes.len().min(self.payload + self.size)
    }

    #[inline]
    pub fn packets(&self, bytes: &[u8]) -> usize {
        (bytes.len() - self.payload).div_ceil(self.size)
    }

    /// The length of all the packets together.
    #[inline]
    pub fn total(&self, bytes: &[u8]) -> usize {
        bytes.len() + (self.packets(bytes) - 1) * self.payload
    }

    /// Appends packet number `index` to `out`, with its checksums finished.
    pub fn cut(&self, bytes: &[u8], index: usize, out: &mut Vec<u8>) {
        let (headers, data) = bytes.split_at(self.payload);
        let (from, start) = (index * self.size, out.len());
        out.extend_from_slice(headers);
        out.extend_from_slice(&data[from..data.len().min(from + self.size)]);
        let packet = &mut out[start..];
        if self.is_tcp {
            let header = &mut packet[self.inner.transport..];
            let sequence = u32::from_be_bytes([header[4], header[5], header[6], header[7]]).wrapping_add(from as u32);
            header[4..8].copy_from_slice(&sequence.to_be_bytes());
            if index > 0 {
                header[TCP_FLAGS] &= !tcp::CWR;
            }
            if from + self.size < data.len() {
                header[TCP_FLAGS] &= !(tcp::FIN | tcp::PSH);
            }
        }
        self.inner.seal(packet, index, true);
        if let Some(tunnel) = self.tunnel {
            tunnel.seal(packet, index, get(packet, tunnel.transport + usize::from(UDP_CHECKSUM)) != 0);
        }
    }
}

impl Datagram {
    /// GRE's checksum and sequence number would differ for each packet, and the kernel does not offload those either.
    fn can_carry(&self, bytes: &[u8], inner: &Datagram) -> bool {
        match self.protocol {
            ip::UDP => self.transport + UDP_HEADER <= inner.network,
            GRE => self.transport + GRE_HEADER <= inner.network && bytes[self.transport] & 0x90 == 0,
            ip::IPV4 | ip::IPV6 => self.transport == inner.network,
            _ => false,
        }
    }

    /// Makes the lengths and checksums fit a packet that ends where `packet` does.
    fn seal(&self, packet: &mut [u8], index: usize, with_checksum: bool) {
        let length = packet.len() - self.network;
        let (source, width) = if self.is_ipv6 {
            set(packet, self.network + 4, (length - IPV6_HEADER) as u16);
            (self.network + 8, 16)
        } else {
            set(packet, self.network + 2, length as u16);
            set(packet, self.network + 4, get(packet, self.network + 4).wrapping_add(index as u16));
            seal_ipv4(&mut packet[self.network..self.transport]);
            (self.network + 12, 4)
        };
        let length = packet.len() - self.transport;
        let field: usize = match self.protocol {
            ip::TCP => TCP_CHECKSUM.into(),
            ip::UDP => {
                set(packet, self.transport + 4, length as u16);
                UDP_CHECKSUM.into()
            }
            _ => return,
        };
        if with_checksum {
            let (source, destination) = (&packet[source..][..width], &packet[self.destination..][..width]);
            set(packet, self.transport + field, Sum::pseudo_header(source, destination, self.protocol, length).fold());
            finish_partial(packet, self.transport, field);
        }
    }
}

/// What the engine's parser sees.
pub fn outer_headers(bytes: &[u8]) -> Headers {
    let mut headers = Headers::default();
    headers.parse_bytes(&bytes[..bytes.len().min(MAX_HEADERS)], bytes.len(), 0);
    headers
}

/// None if anything follows the datagram: no rule has looked at that, and cutting would turn it into payload.
fn outer_datagram(Headers { key, layout }: &Headers, length: usize) -> Option<Datagram> {
    (key.is_ip() && layout.flaw.is_none() && layout.end as usize == length).then(|| Datagram {
        network: layout.network.into(),
        destination: layout.final_destination.into(),
        transport: layout.transport.into(),
        protocol: key.protocol(),
        is_ipv6: key.is_ipv6(),
    })
}

fn inner_datagram(bytes: &[u8], transport: usize, protocol: u8) -> Option<Datagram> {
    let (headers, rest) = bytes.split_at_checked(transport)?;
    (5..=15).find_map(|words: u8| {
        let network = transport.checked_sub(usize::from(words) * 4)?;
        let header = &headers[network..];
        let is_ipv4 = header[0] == 0x40 | words && usize::from(get(header, 2)) == header.len() + rest.len();
        let is_ipv6 = header.len() == IPV6_HEADER && header[0] >> 4 == 6 && usize::from(get(header, 4)) == rest.len();
        let destination = network + if is_ipv6 { 24 } else { 16 };
        (is_ipv4 && header[9] == protocol || is_ipv6 && header[6] == protocol).then_some(Datagram {
            network,
            destination,
            transport,
            protocol,
            is_ipv6,
        })
    })
}

fn get(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

fn set(bytes: &mut [u8], at: usize, value: u16) {
    bytes[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use proptest::prelude::*;

    use super::*;
    use crate::build::Draft;

    const DATA: [u8; 250] = [7; 250];

    fn ends(v6: bool) -> (SocketAddr, SocketAddr) {
        let (from, to) = if v6 { ("[fd00::1]:1", "[fd00::2]:2") } else { ("10.0.0.1:1", "10.0.0.2:2") };
        (from.parse().unwrap(), to.parse().unwrap())
    }

    fn tcp_packet(v6: bool, index: usize, flags: u8, data: &[u8]) -> Vec<u8> {
        let draft = Draft::tcp(ends(v6).0, ends(v6).1).seq((u32::MAX - 150).wrapping_add(100 * index as u32));
        draft.id(index as u16).flags(tcp::ACK | flags).payload(data).finish()
    }

    /// Cuts `wrap(0, whole)` and expects `wrap(n, packet n)`.
    fn check_tcp(v6: bool, is_plain: bool, wrap: impl Fn(usize, Vec<u8>) -> Vec<u8>) {
        let whole = wrap(0, tcp_packet(v6, 0, tcp::CWR | tcp::PSH | tcp::FIN, &DATA));
        let parts = DATA.chunks(100).zip([tcp::CWR, 0, tcp::PSH | tcp::FIN]).enumerate();
        let expected: Vec<_> = parts.map(|(n, (data, flags))| wrap(n, tcp_packet(v6, n, flags, data))).collect();
        let start = (whole.len() - DATA.len() - TCP_HEADER) as u16;
        assert_eq!(cut_all(&whole, start, 16, 100), Some((expected, is_plain)));
    }

    fn cut_all(bytes: &[u8], start: u16, offset: u16, segment_size: u16) -> Option<(Vec<Vec<u8>>, bool)> {
        let meta = Meta { checksum: Checksum::Partial { start, offset }, segment_size, ..Meta::default() };
        let plan = Segmentation::of(bytes, &meta)?;
        let mut packets = vec![Vec::new(); plan.packets(bytes)];
        packets.iter_mut().enumerate().for_each(|(index, out)| plan.cut(bytes, index, out));
        assert_eq!(packets.concat().len(), plan.total(bytes));
        Some((packets, plan.is_plain))
    }

    fn in_vxlan(v6: bool, index: usize, frame: Vec<u8>) -> Vec<u8> {
        let payload = [&[8, 0, 0, 0, 0, 0, 1, 0][..], &frame].concat();
        Draft::udp(ends(v6).0, ends(v6).1).id(index as u16).payload(&payload).finish()
    }

    #[test]
    fn tcp_is_cut_into_the_packets_that_its_sender_would_have_built() {
        for v6 in [false, true] {
            check_tcp(v6, true, |_, frame| frame);
            check_tcp(v6, true, |_, frame| [&frame[..12], &[0x81, 0, 0, 5], &frame[12..]].concat());
            check_tcp(v6, false, |_, frame| {
                [&frame[..12], &ether::MPLS.to_be_bytes(), &[0, 1, 1, 9], &frame[14..]].concat()
            });
            check_tcp(v6, false, |index, frame| in_vxlan(false, index, frame));
            check_tcp(v6, false, |index, frame| in_vxlan(true, index, frame));
        }
    }

    #[test]
    fn udp_is_cut_into_whole_datagrams() {
        for (v6, start) in [(false, 34), (true, 54)] {
            let datagram = |(n, data)| Draft::udp(ends(v6).0, ends(v6).1).id(n as u16).payload(data).finish();
            let expected = DATA.chunks(100).enumerate().map(datagram).collect();
            assert_eq!(cut_all(&datagram((0, &DATA)), start, 6, 100), Some((expected, true)));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(5000))]
        #[test]
        fn a_damaged_frame_is_cut_or_refused(
            (v6, tunnel, length) in any::<(bool, bool, Option<u8>)>(),
            damage in prop::collection::vec((0..150usize, any::<u8>()), 0..6),
            start in prop::option::of(0..200u16),
            (offset, size) in (prop_oneof![Just(6u16), Just(16)], 0..300u16),
        ) {
            let mut frame = tcp_packet(v6, 0, 0, &DATA);
            if tunnel {
                frame = in_vxlan(v6, 0, frame);
            }
            let start = start.unwrap_or((frame.len() - DATA.len() - TCP_HEADER) as u16);
            damage.into_iter().for_each(|(at, byte)| frame[at] = byte);
            frame.truncate(length.map_or(usize::MAX, usize::from));
            if let Some((packets, _)) = cut_all(&frame, start, offset, size) {
                prop_assert!(packets.iter().all(|packet| packet.len() <= frame.len()));
            }
        }
    }
}
