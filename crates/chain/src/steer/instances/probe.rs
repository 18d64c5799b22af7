//! The frames with which an instance is asked whether it lives, and what its output says of that.
//!
//! None is a packet that a firewall's forwarding rules would judge, or of which a NAT would keep state.

use std::net::{IpAddr, Ipv4Addr};

use weir_wire::Headers;
use weir_wire::build::{self, Draft, Mac};
use weir_wire::discovery::{self, Message};
use weir_wire::numbers::ether;

use crate::packet::{Anatomy, route};

/// How the addresses of probes begin.
const PREFIX: [u8; 4] = [0x02, 0x77, 0x65, 0x70];
/// IEEE 802's first Ethernet type for local use.
const LOCAL_TYPE: u16 = 0x88b5;
/// The address that RFC 7600 gives to nobody.
const NOBODY: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 8);
/// Reserved addresses, so that no real host is told of an expired probe or loses its share of ICMP errors.
const RESERVED: [u8; 3] = [240, 0x77, 0x65];
const DISCARD_PORT: u16 = 9;
const SHORTEST_FRAME: usize = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// For a bridge to pass.
    Plain,
    /// For a bridge that passes only IP and ARP.
    Arp,
    /// For a router to report as expired, which it does only while it forwards.
    Expiring,
    /// For a router that does not report that: who has its address?
    Question,
}

pub enum Sign {
    Probe(Kind),
    /// A probe that proves nothing: it has changed, turned round, or is of an earlier run.
    Stray,
    /// ARP or neighbour discovery by a router, with its own address.
    Question(Option<IpAddr>),
    Packet,
    /// Multicast. A kernel sends that on its links even when the program that should forward has died.
    Chatter,
}

impl Sign {
    pub fn of(bytes: &[u8], side: usize, routes: bool, prober: Prober) -> Self {
        if routes && bytes.get(12..14) == Some(&ether::IPV4.to_be_bytes()) && bytes.get(30..33) == Some(&RESERVED) {
            return if bytes.ends_with(&prober.secret) { Self::Probe(Kind::Expiring) } else { Self::Stray };
        }
        if is_probe(bytes) {
            let passed = [Kind::Plain, Kind::Arp].into_iter().find(|&kind| bytes == heartbeat(prober.mac, kind));
            return passed.filter(|_| side == 1 && !routes).map_or(Self::Stray, Self::Probe);
        }
        if routes
            && may_be_discovery(bytes)
            && let Some(message) = Message::of(&Headers::of_bytes(bytes).key)
        {
            return match message.wanted {
                None if bytes.starts_with(&prober.mac) => Self::Probe(Kind::Question),
                _ => Self::Question(Some(message.address).filter(|address| !address.is_unspecified())),
            };
        }
        if is_unicast(bytes) { Self::Packet } else { Self::Chatter }
    }
}

/// Whether the switch made this frame to ask after an instance's health.
pub fn is_probe(bytes: &[u8]) -> bool {
    bytes.get(6..10) == Some(&PREFIX)
}

pub fn is_unicast(bytes: &[u8]) -> bool {
    bytes.first().is_some_and(|byte| byte & 1 == 0)
}

/// Spares most of a router's output the parser.
fn may_be_discovery(bytes: &[u8]) -> bool {
    matches!(bytes.get(12..), Some([0x08, 0x06, ..] | [0x86, 0xdd, _, _, _, _, _, _, 58, 255, ..]))
}

/// The sender of probes.
#[derive(Clone, Copy, Default)]
pub struct Prober {
    pub mac: Mac,
    /// Without it, a packet from outside could pass for an answer, and the instance would then owe more.
    secret: [u8; 8],
}

impl Prober {
    pub fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let [a, b, c, d] = PREFIX;
        Self { mac: [a, b, c, d, random.u8(..), random.u8(..)], secret: random.u64(..).to_be_bytes() }
    }

    /// The source changes with `turn`, because routers limit the errors that they send to one address.
    pub fn expiring(self, router: Mac, turn: u8) -> Vec<u8> {
        let [a, b, c] = RESERVED;
        let [src, dst] = [2 + turn % 128, 1].map(|host| ([a, b, c, host], DISCARD_PORT).into());
        let payload = [&b"weir heartbeat"[..], &self.secret].concat();
        Draft::udp(src, dst).macs(self.mac, router).ttl(1).payload(&payload).finish()
    }
}

pub fn heartbeat(prober: Mac, kind: Kind) -> Vec<u8> {
    // Nothing is ever sent from the destination, so a bridge that learns floods it.
    let [a, b, c, d, e, f] = prober;
    let mut bytes = match kind {
        Kind::Plain => build::ethernet(prober, [a, b, c, d, e, !f], LOCAL_TYPE, b"weir heartbeat"),
        _ => discovery::probe(prober, NOBODY.into()),
    };
    bytes.resize(SHORTEST_FRAME, 0);
    bytes
}

pub fn question(prober: Mac, router: Mac, address: IpAddr) -> Vec<u8> {
    let mut bytes = discovery::probe(prober, address);
    if bytes.get(12..14) == Some(&ether::ARP.to_be_bytes()) {
        bytes.splice(..6, router);
    }
    bytes
}

/// A copy of a packet for a dead instance, if it would show life by passing it.
pub fn trial(bytes: &[u8], router: Option<Mac>) -> Option<Vec<u8>> {
    let Some(router) = router else { return is_unicast(bytes).then(|| bytes.to_vec()) };
    let mut dressed = Vec::new();
    route::dress(Anatomy::of(bytes).view(bytes), router, &mut dressed).then_some(dressed)
}
