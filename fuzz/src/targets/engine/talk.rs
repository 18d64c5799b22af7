//! The hosts, and what the two ends of a conversation know.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use weir_mptcp::{Key, Mapping, Sequence, Version, build};
use weir_wire::build::{Draft, Mac, mac_for};
use weir_wire::numbers::tcp::{ACK, FIN, SYN};
use weir_wire::numbers::{ether, ip};
use weir_wire::{Field, Packet};

/// Its port, and its IPv4 address. That also ends its IPv6 address, so both have one MAC address.
#[derive(Clone, Copy)]
pub struct Host(pub u32, [u8; 4]);

pub const SERVER: Host = Host(2, [10, 2, 0, 5]);
pub const RESOLVER: Host = Host(2, [10, 2, 0, 53]);
pub const BARRED: Host = Host(1, [10, 1, 0, 66]);
pub const FAR: Host = Host(3, [203, 0, 113, 9]);
pub const GATEWAY: Host = Host(4, [10, 1, 0, 254]);
const BALANCER: Host = Host(4, [10, 2, 0, 100]);
pub const HOSTS: [Host; 8] =
    [Host(1, [10, 1, 0, 1]), Host(1, [10, 1, 0, 2]), SERVER, RESOLVER, BARRED, FAR, BALANCER, GATEWAY];

/// Each is a protocol and a port.
pub const SERVICES: [(u8, u16); 12] = {
    use ip::{ICMP, SCTP, TCP, UDP};
    [
        (TCP, 80),
        (TCP, 443),
        (UDP, 53),
        (UDP, 443),
        (TCP, 22),
        (TCP, 25),
        (UDP, 67),
        (TCP, 23),
        (TCP, 53),
        (ICMP, 0),
        (SCTP, 9),
        (47, 0),
    ]
};

/// The client's and the server's, in a Multipath session.
const KEYS: [u64; 2] = [1, 2];

impl Host {
    pub fn address(self, is_ipv6: bool) -> IpAddr {
        let bits = 0xfd00 << 112 | u128::from(u32::from_be_bytes(self.1));
        if is_ipv6 { Ipv6Addr::from_bits(bits).into() } else { self.1.into() }
    }

    pub fn mac(self) -> Mac {
        mac_for(self.1.into())
    }
}

/// How one end sends.
#[derive(Clone, Copy)]
pub struct End {
    pub port: u32,
    pub own: SocketAddr,
    pub peer: SocketAddr,
    pub macs: [Mac; 2],
    pub vlan: u16,
    pub next: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Multipath {
    No,
    First,
    Joins,
}

#[derive(Clone, Copy)]
pub struct Talk {
    pub protocol: u8,
    pub multipath: Multipath,
    /// The client's, then the server's.
    pub ends: [End; 2],
}

impl Talk {
    /// The numbers wrap early on.
    pub const FIRST_NUMBER: u32 = u32::MAX - 99;

    /// The next packet of one side. `flags` count only for TCP, and `sent` is the data so far of the Multipath session.
    pub fn draft(&mut self, side: usize, flags: u8, payload: &[u8], sent: &mut [u64; 2]) -> Draft {
        let End { own, peer, macs: [src, dst], vlan, next, .. } = self.ends[side];
        let draft = match self.protocol {
            ip::TCP => {
                self.ends[side].next = next.wrapping_add(payload.len() as u32 + u32::from(flags & (SYN | FIN) != 0));
                let ack = if flags & ACK == 0 { 0 } else { self.ends[1 - side].next };
                let options = self.options(side, flags, (next, payload.len()), sent);
                Draft::tcp(own, peer).flags(flags).seq(next).ack(ack).tcp_options(&options)
            }
            ip::UDP => Draft::udp(own, peer),
            ip::SCTP => Draft::sctp(own, peer),
            ip::ICMP if side == 0 => Draft::echo_request(own.ip(), peer.ip(), own.port()),
            ip::ICMP => Draft::echo_reply(own.ip(), peer.ip(), peer.port()),
            other => Draft::ip(own.ip(), peer.ip(), other),
        };
        if vlan == 0 { draft } else { draft.vlan(ether::VLAN, vlan) }.macs(src, dst).payload(payload)
    }

    fn options(&self, side: usize, flags: u8, (seq, length): (u32, usize), sent: &mut [u64; 2]) -> Vec<u8> {
        let is_third = side == 0 && length == 0 && seq == Self::FIRST_NUMBER + 1;
        let step = if flags & SYN != 0 { Some(side) } else { is_third.then_some(2) };
        match (self.multipath, step) {
            (Multipath::No, Some(0 | 1)) => vec![2, 4, 5, 180, 3, 3, 2],
            (Multipath::No, _) => Vec::new(),
            (Multipath::First, Some(step)) => build::capable(Version::V1, [&[], &KEYS[1..], &KEYS][step], None),
            (Multipath::Joins, Some(step)) => build::join(Key::new(KEYS[1], Version::V1).token)[step].clone(),
            (_, None) => {
                let next = |side: usize| Sequence {
                    value: Key::new(KEYS[side], Version::V1).initial_sequence.wrapping_add(1 + sent[side]),
                    is_wide: true,
                };
                let subflow_sequence = seq.wrapping_sub(Self::FIRST_NUMBER);
                let mapping =
                    Mapping { sequence: next(side), subflow_sequence, length: length as u16, ends_data: false };
                let option = build::signal(Some(next(1 - side)), (length > 0).then_some(mapping));
                sent[side] += length as u64;
                option
            }
        }
    }

    /// The server answers a packet as it has arrived, whatever the switch has made of it.
    pub fn deliver(&mut self, port: u32, packet: &Packet) {
        let is_own = |protocol| protocol == self.protocol || protocol == ip::ICMPV6 && self.protocol == ip::ICMP;
        let Some(tuple) = packet.tuple().filter(|tuple| is_own(tuple.protocol) && packet.layout.flaw.is_none()) else {
            return;
        };
        let src_port = if tuple.is_icmp() { packet.icmp_id() } else { tuple.src_port };
        let (own, peer) = ((tuple.dst_ip(), tuple.dst_port).into(), (tuple.src_ip(), src_port).into());
        let macs = [Field::EthDst, Field::EthSrc].map(|field| packet.key.mac(field));
        self.ends[1] =
            End { port, own, peer, macs, vlan: packet.key.get(Field::VlanTci) as u16 & 0xfff, ..self.ends[1] };
    }
}
