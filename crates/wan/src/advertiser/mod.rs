//! Router advertisements for a gateway's IPv6 subnets (RFC 4861, section 6.2): what they say, and when. No I/O.

#[cfg(test)]
mod tests;

use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

use ipnet::IpNet;
use weir_policy::{Uplink, Wan};
use weir_wire::build::{Draft, Mac};
use weir_wire::discovery::link_local;
use weir_wire::{Checksum, Field, Frame, Headers, Meta, Packet};

use crate::chance::secret;

const SOLICITATION: u8 = 133;
const ADVERTISEMENT: u8 = 134;
const ALL_NODES: (Ipv6Addr, Mac) = (Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1), [0x33, 0x33, 0, 0, 0, 1]);
const SOURCE_OPTION: u8 = 1;
const PREFIX_OPTION: u8 = 3;
const ON_LINK_AND_AUTONOMOUS: u8 = 0xc0;
const HOSTS_HOP_LIMIT: u32 = 64;
/// In seconds. Those of prefixes are as RFC 9096 has them.
const ROUTER_LIFETIME: u32 = 1800;
const PREFERRED_LIFETIME: u32 = 2700;
const VALID_LIFETIME: u32 = 5400;
/// In milliseconds: between advertisements, between those that repeat a change, and before an answer.
const INTERVAL: (u64, u64) = (200_000, 600_000);
const REPEAT_INTERVAL: (u64, u64) = (4000, 16_000);
const ANSWER_DELAY: (u64, u64) = (0, 500);
const LEAST_GAP: Duration = Duration::from_secs(3);
/// How often a change is sent.
const REPEATS: u8 = 3;
/// So many fit the least MTU.
const PREFIXES_IN_A_FRAME: usize = 32;
const MAX_WITHDRAWN: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Offer {
    Preferred,
    /// Hosts keep their addresses in it, and choose others for new connections.
    Deprecated,
    /// Since then it is not the gateway's. Hosts are told for as long as they may remember it.
    Withdrawn(Instant),
}

pub struct Advertiser {
    mac: Mac,
    is_router: bool,
    prefixes: Vec<(IpNet, Offer)>,
    /// The next advertisement, and the earliest time for one.
    due: Option<Instant>,
    earliest: Instant,
    repeats: u8,
    frames: Vec<Vec<u8>>,
    random: fastrand::Rng,
}

impl Advertiser {
    /// It is silent until its first update.
    pub fn new(now: Instant) -> Self {
        Self {
            mac: Mac::default(),
            is_router: false,
            prefixes: Vec::new(),
            due: None,
            earliest: now,
            repeats: 0,
            frames: Vec::new(),
            random: fastrand::Rng::with_seed(secret()),
        }
    }

    /// `usable` has positions in [`Wan::links`]. A prefix that none of those would take is deprecated, unless that is
    /// so of all, which would leave hosts no better choice.
    pub fn update(&mut self, wan: &Wan, usable: &[usize], now: Instant) {
        let own = wan.addresses.iter().filter(|net| wan.advertises && net.addr().is_ipv6()).map(IpNet::trunc);
        let is_served = |net: IpNet| usable.iter().filter_map(|&at| wan.links.get(at)).any(|link| takes(link, net));
        let is_any_served = own.clone().any(is_served);
        let offer = |net| (net, if is_any_served && !is_served(net) { Offer::Deprecated } else { Offer::Preferred });
        let mut prefixes: Vec<_> = own.clone().map(offer).collect();
        let is_router = !prefixes.is_empty();
        let gone = self.prefixes.iter().filter(|(old, _)| own.clone().all(|net| net != *old)).take(MAX_WITHDRAWN);
        prefixes.extend(gone.map(|&(net, offer)| match offer {
            Offer::Withdrawn(_) => (net, offer),
            _ => (net, Offer::Withdrawn(now)),
        }));
        if prefixes != self.prefixes || is_router && wan.mac() != self.mac {
            (self.mac, self.is_router, self.prefixes) = (wan.mac(), is_router, prefixes);
            (self.due, self.repeats) = (Some(now.max(self.earliest)), REPEATS);
        }
    }

    /// Anything but a valid solicitation is ignored. However many come, advertisements stay three seconds apart.
    pub fn solicited(&mut self, frame: &[u8], now: Instant) {
        if self.is_router && is_solicitation(frame) {
            let answer = now.max(self.earliest) + self.some_time(ANSWER_DELAY);
            self.due = self.due.map(|due| due.min(answer));
        }
    }

    /// An untagged frame to all nodes. To be called until it has none.
    pub fn poll(&mut self, now: Instant) -> Option<Vec<u8>> {
        if self.due.is_some_and(|due| due <= now) {
            let remembered = Duration::from_secs(VALID_LIFETIME.into());
            self.prefixes.retain(|(_, offer)| !matches!(offer, Offer::Withdrawn(since) if *since + remembered < now));
            self.frames = self.prefixes.chunks(PREFIXES_IN_A_FRAME).map(|prefixes| self.frame(prefixes)).collect();
            (self.earliest, self.repeats) = (now + LEAST_GAP, self.repeats.saturating_sub(1));
            let interval = self.some_time(if self.repeats > 0 { REPEAT_INTERVAL } else { INTERVAL });
            self.due = (self.is_router || self.repeats > 0).then_some(now + interval);
        }
        self.frames.pop()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.due
    }

    fn some_time(&mut self, (least, most): (u64, u64)) -> Duration {
        Duration::from_millis(self.random.u64(least..=most))
    }

    fn frame(&self, prefixes: &[(IpNet, Offer)]) -> Vec<u8> {
        // It says nothing of the reachable time and the retransmission timer.
        let mut body = [&[0; 8][..], &[SOURCE_OPTION, 1], &self.mac].concat();
        for (net, offer) in prefixes {
            let IpAddr::V6(prefix) = net.addr() else { continue };
            let lifetimes = match offer {
                Offer::Preferred => [VALID_LIFETIME, PREFERRED_LIFETIME, 0],
                Offer::Deprecated => [VALID_LIFETIME, 0, 0],
                Offer::Withdrawn(_) => [0; 3],
            };
            body.extend([PREFIX_OPTION, 4, net.prefix_len(), ON_LINK_AND_AUTONOMOUS]);
            body.extend(lifetimes.map(u32::to_be_bytes).as_flattened());
            body.extend(prefix.octets());
        }
        let rest = HOSTS_HOP_LIMIT << 24 | if self.is_router { ROUTER_LIFETIME } else { 0 };
        let draft = Draft::icmp(link_local(self.mac).into(), ALL_NODES.0.into(), ADVERTISEMENT, 0, rest);
        draft.macs(self.mac, ALL_NODES.1).ttl(255).payload(&body).finish()
    }
}

fn takes(link: &Uplink, net: IpNet) -> bool {
    let overlaps = |from: &IpNet| from.contains(&net) || net.contains(from);
    link.next_hop(true).is_some() && (link.from.is_empty() || link.from.iter().any(overlaps))
}

/// By section 6.1.1.
pub(crate) fn is_solicitation(bytes: &[u8]) -> bool {
    let mut storage = Vec::new();
    let frame = Frame::copy_into(&mut storage, bytes, Meta { checksum: Checksum::Captured, ..Meta::default() });
    let headers = Headers::of(&frame);
    let (packet, key) = (Packet::new(&frame, &headers), &headers.key);
    let is_sound = headers.layout.flaw.is_none() && !packet.is_cut_short() && packet.checksums_ok();
    let fields = [Field::IcmpType, Field::IcmpCode, Field::IpTtl].map(|field| key.get(field));
    let is_icmpv6 = packet.tuple().is_some_and(|tuple| tuple.v6 && tuple.is_icmp());
    let mut options = packet.payload();
    while let [kind, units @ 1..=255, ..] = *options
        && (kind != SOURCE_OPTION || key.get(Field::Ipv6Src) != 0)
        && let Some(rest) = options.get(usize::from(units) * 8..)
    {
        options = rest;
    }
    is_icmpv6 && is_sound && fields == [SOLICITATION.into(), 0, 255] && options.is_empty()
}
