//! The frames that a link's watcher reads and writes.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use weir_datapath::bystander::{Pattern, octets};
use weir_policy::{LinkEnds, Method};
use weir_protocols::dhcp::Answer;
use weir_wire::build::{self, BROADCAST, Draft, Mac};
use weir_wire::discovery::{self, Message};
use weir_wire::numbers::{ether, icmp, ip};
use weir_wire::{Field, Frame, Headers, Packet, checksum};

use super::Watch;
use super::pings::Stamp;
use crate::bfd::{self, Control};
use crate::dhcp::message::{CLIENT_AT, CLIENT_PORT, SERVER_PORT};

const ETHERNET: usize = 14;
/// Class selector 6, for network control.
const TRAFFIC_CLASS: u8 = 0xc0;

pub struct Arrival<'a> {
    pub station: Mac,
    pub content: Content<'a>,
}

pub enum Content<'a> {
    /// It is `unsure` if an advertisement does not say which MAC address has its target.
    Discovery {
        message: Message,
        is_unsure: bool,
    },
    /// None if it is malformed, or has passed a router.
    Bfd {
        from: IpAddr,
        to: IpAddr,
        control: Option<Control>,
    },
    Dhcp(Answer),
    /// `rest` is the identifier and the sequence number.
    Ping {
        from: IpAddr,
        to: IpAddr,
        rest: u32,
        data: &'a [u8],
    },
    Pong {
        from: IpAddr,
        to: IpAddr,
        id: u16,
        stamp: Stamp,
    },
}

/// None if it is of no interest to the station `mac`.
pub fn read<'a>(frame: &'a Frame, mac: Mac) -> Option<Arrival<'a>> {
    let headers = Headers::of(frame);
    let (packet, key, bytes) = (Packet::new(frame, &headers), &headers.key, frame.bytes());
    let (station, receiver) = (key.mac(Field::EthSrc), key.mac(Field::EthDst));
    if station[0] & 1 == 1 || station == mac || receiver != mac && receiver[0] & 1 == 0 {
        return None;
    }
    let is_sound = headers.layout.flaw.is_none() && (!key.is_ip() || !packet.is_cut_short() && packet.checksums_ok());
    if let Some(message) = Message::of(key) {
        let is_advertisement = key.is_ipv6() && key.get(Field::IcmpType) == icmp::NEIGHBOUR_ADVERTISEMENT.into();
        let content = Content::Discovery { message, is_unsure: is_advertisement && key.get(Field::NdTll) == 0 };
        return (is_sound && message.mac != mac && message.mac != [0; 6]).then_some(Arrival { station, content });
    }
    let tuple = packet.tuple()?;
    let (from, to) = (tuple.src_ip(), tuple.dst_ip());
    let start = usize::from(headers.layout.payload);
    let data = bytes.get(start..start + packet.payload().len())?;
    let content = if tuple.protocol == ip::UDP && tuple.dst_port == bfd::PORT {
        let control = Control::parse(data).filter(|_| is_sound && key.get(Field::IpTtl) == bfd::TTL.into());
        Content::Bfd { from, to, control }
    } else if tuple.protocol == ip::UDP && (tuple.src_port, tuple.dst_port) == (SERVER_PORT, CLIENT_PORT) {
        Content::Dhcp(Answer::parse(data).filter(|_| is_sound && from.is_ipv4())?)
    } else if tuple.is_icmp() && is_sound && tuple.dst_port == 0 {
        let rest = u32::from_be_bytes(*bytes.get(..start)?.last_chunk()?);
        match (tuple.src_port as u8, echo_types(to)) {
            (kind, (request, _)) if kind == request => Content::Ping { from, to, rest, data },
            (kind, (_, reply)) if kind == reply => {
                let stamp = Stamp { sequence: rest as u16, nonce: u64::from_be_bytes(*data.first_chunk()?) };
                Content::Pong { from, to, id: (rest >> 16) as u16, stamp }
            }
            _ => return None,
        }
    } else {
        return None;
    };
    Some(Arrival { station, content })
}

fn echo_types(address: IpAddr) -> (u8, u8) {
    icmp::queries(address.is_ipv6())[0]
}

pub fn ping(from: IpAddr, to: IpAddr, id: u16, stamp: Stamp) -> Draft {
    let rest = u32::from(id) << 16 | u32::from(stamp.sequence);
    Draft::icmp(from, to, echo_types(to).0, 0, rest).payload(&stamp.nonce.to_be_bytes())
}

pub fn pong(from: IpAddr, to: IpAddr, rest: u32, data: &[u8]) -> Draft {
    Draft::icmp(from, to, echo_types(to).1, 0, rest).payload(data)
}

pub fn control(ends: LinkEnds, (own, peer): (Mac, Mac), source_port: u16, control: Control) -> Vec<u8> {
    let draft = Draft::udp(SocketAddr::new(ends.address, source_port), SocketAddr::new(ends.gateway, bfd::PORT));
    let mut frame = draft.macs(own, peer).ttl(bfd::TTL).payload(&control.to_bytes()).finish();
    if ends.address.is_ipv6() {
        frame[ETHERNET] |= TRAFFIC_CLASS >> 4;
    } else {
        frame[ETHERNET + 1] = TRAFFIC_CLASS;
        checksum::seal_ipv4(&mut frame[ETHERNET..ETHERNET + 20]);
    }
    frame
}

/// Asks for the gateway from the link's address, which the gateway thereby learns. `station` may be [`BROADCAST`].
pub fn question(ends: LinkEnds, own: Mac, station: Mac) -> Vec<u8> {
    match (ends.address, ends.gateway) {
        (IpAddr::V4(address), IpAddr::V4(gateway)) => {
            [&station, &build::arp(1, (own, address), ([0; 6], gateway))[6..]].concat()
        }
        (address, gateway) => {
            let target = octets(gateway);
            let (to, station) = match target[..] {
                [.., a, b, c] if station == BROADCAST => {
                    let group = [0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff, a, b, c];
                    (group.into(), [0x33, 0x33, 0xff, a, b, c])
                }
                _ => (gateway, station),
            };
            let draft = Draft::icmp(address, to, icmp::NEIGHBOUR_SOLICITATION, 0, 0).macs(own, station).ttl(255);
            draft.payload(&[&target[..], &[1, 1], &own].concat()).finish()
        }
    }
}

pub fn announcement(address: IpAddr, own: Mac) -> Option<Vec<u8>> {
    match address {
        IpAddr::V4(address) => Some(build::arp(1, (own, address), ([0; 6], address))),
        // The answer to a station without an address goes to all.
        IpAddr::V6(_) => Message { address: Ipv6Addr::UNSPECIFIED.into(), mac: own, wanted: Some(address) }.answer(own),
    }
}

/// The addresses for which it answers ARP and solicitations in one IP version.
pub fn own_addresses(ends: LinkEnds, own: Mac) -> impl Iterator<Item = IpAddr> {
    [ends.address].into_iter().chain(ends.address.is_ipv6().then(|| discovery::link_local(own).into()))
}

/// What the kernel lets through of a link's frames. Nobody beyond the next hop can fill the socket with these, short of
/// knowing the pings' identifier or the link's MAC address, or forging the next hop's address. Packets with IP options or
/// extensions are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sieve {
    pub wanted: Vec<Pattern>,
    /// All its BFD packets, if it has BFD. Those that are not wanted are only counted.
    pub bfd: Option<Pattern>,
}

impl Sieve {
    pub fn of(watch: &Watch, ping_id: u16) -> Self {
        let mut sieve = Self::default();
        for &ends in watch.link.ends.iter().flatten() {
            let is_ipv6 = ends.address.is_ipv6();
            let (kind, protocol, ttl, src, dst, next) =
                if is_ipv6 { (ether::IPV6, 20, 21, 22, 38, 54) } else { (ether::IPV4, 23, 22, 26, 30, 34) };
            let ip = |number: u8, rest: &[(usize, &[u8])]| -> Pattern {
                let start = [(12, kind.to_be_bytes().into()), (protocol, vec![number])];
                start.into_iter().chain(rest.iter().map(|&(at, bytes)| (at, bytes.into()))).collect()
            };
            let (address, gateway, icmp) = (octets(ends.address), octets(ends.gateway), ip::icmp(is_ipv6));
            if watch.link.check.method == Method::Bfd && sieve.bfd.is_none() {
                let all = ip(ip::UDP, &[(next + 2, &bfd::PORT.to_be_bytes()), (dst, &address)]);
                sieve.wanted.push([all.clone(), vec![(ttl, vec![bfd::TTL]), (src, gateway.clone())]].concat());
                sieve.bfd = Some(all);
            }
            let (request, reply) = echo_types(ends.address);
            sieve.wanted.push(ip(icmp, &[(next, &[request]), (dst, &address), (src, &gateway)]));
            sieve.wanted.push(ip(icmp, &[(next, &[reply]), (dst, &address), (next + 4, &ping_id.to_be_bytes())]));
            if is_ipv6 {
                let about = |kind, at, address: &[u8]| ip(icmp, &[(next, &[kind]), (ttl, &[255]), (at, address)]);
                let asks_for = |own| about(icmp::NEIGHBOUR_SOLICITATION, next + 8, &octets(own));
                sieve.wanted.extend(own_addresses(ends, watch.mac).map(asks_for));
                sieve.wanted.push(about(icmp::NEIGHBOUR_ADVERTISEMENT, next + 8, &gateway));
            } else {
                let arp = |at, address| vec![(12, ether::ARP.to_be_bytes().into()), (at, address)];
                sieve.wanted.extend([arp(28, gateway), arp(38, address)]);
            }
        }
        if watch.link.dhcp {
            let ports = [SERVER_PORT, CLIENT_PORT].map(u16::to_be_bytes).concat();
            let udp = [(12, ether::IPV4.to_be_bytes().into()), (23, vec![ip::UDP]), (34, ports)];
            sieve.wanted.push(udp.into_iter().chain([(42 + CLIENT_AT, watch.mac.into())]).collect());
        }
        sieve
    }
}
