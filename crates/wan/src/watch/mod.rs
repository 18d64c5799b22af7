//! Watching all the links, without I/O: frames and the time go in, and frames and notices come out.
//!
//! The driver gives each [`Link`] what has arrived, calls [`Watcher::tick`], empties the outboxes, and sleeps until
//! [`Watcher::deadline`]. Only a tick judges, so what waited in a socket is always heard before its absence counts.

pub mod frames;
mod link;
mod neighbour;
mod pings;
pub mod sim;
mod standing;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use ipnet::IpNet;
use weir_policy::{LinkEnds, Uplink};
use weir_wire::build::Mac;

pub use self::link::Link;
use crate::Health;

/// Past that, the oldest is never answered.
const MAX_MARKS: usize = 64;

/// A link to watch. It is known by its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Watch {
    /// With the lease that the tables have.
    pub link: Uplink,
    pub port: u32,
    pub interface: String,
    /// weir's own on the link.
    pub mac: Mac,
    /// The hosts' subnets, in which no lease may lie.
    pub hosts: Vec<IpNet>,
}

/// A link that traffic may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usable {
    pub port: u32,
    /// For IPv4 and IPv6. It has at least one.
    pub next_hops: [Option<Mac>; 2],
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// All of them, in the order of the links.
    Usable(Vec<Usable>),
    /// It follows the change that it makes to the usable links.
    Health { name: Arc<str>, port: u32, from: Health, to: Health },
    /// A link has gained, lost or changed its lease. It uses a new address once it has been configured with it.
    Leased,
    /// What had been sent on the marked links has arrived, or never will.
    Marked(u64),
    /// A link's sockets cannot be opened, so it counts as without a carrier.
    Unwatched { name: Arc<str>, cause: String },
}

pub struct Outgoing {
    pub frame: Vec<u8>,
    /// It should pass the traffic that is queued.
    pub is_urgent: bool,
}

struct Mark {
    token: u64,
    /// Ports, each with the round of pings that was its marker. A later round does as well, so a loss only delays it.
    awaited: Vec<(u32, u64)>,
}

pub struct Watcher {
    pub links: Vec<Link>,
    ping_id: u16,
    random: fastrand::Rng,
    /// As last told.
    usable: Vec<Usable>,
    leases: Vec<(u32, LinkEnds)>,
    marks: VecDeque<Mark>,
}

impl Watcher {
    pub fn new(ping_id: u16, seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self { links: Vec::new(), ping_id, random, usable: Vec::new(), leases: Vec::new(), marks: VecDeque::new() }
    }

    /// A link with the same name and carrier as before keeps what is known of it. A new one has no carrier yet.
    pub fn configure(&mut self, watches: impl IntoIterator<Item = Watch>, now: Instant) {
        let mut old = std::mem::take(&mut self.links);
        for watch in watches {
            let Uplink { name, carrier, .. } = &watch.link;
            let same = old.iter().position(|link| link.watch.link.name == *name && link.watch.link.carrier == *carrier);
            self.links.push(match same.map(|at| old.swap_remove(at)) {
                Some(mut link) => {
                    link.configure(watch, now);
                    link
                }
                None => Link::new(watch, self.ping_id, self.random.u64(..), now),
            });
        }
    }

    pub fn mark(&mut self, token: u64, ports: &[u32]) {
        let is_marked = |port| ports.contains(&port) && has_port(&self.usable, port);
        let marked = self.links.iter_mut().filter(|link| is_marked(link.watch.port));
        let awaited = marked.map(|link| {
            link.pings.hurry();
            (link.watch.port, link.pings.count)
        });
        self.marks.push_back(Mark { token, awaited: awaited.collect() });
        self.marks.drain(..self.marks.len().saturating_sub(MAX_MARKS));
    }

    pub fn tick(&mut self, now: Instant) -> Vec<Notice> {
        let mut notices = Vec::new();
        for link in &mut self.links {
            let from = link.standing.health;
            link.tick(now);
            let (Watch { link: Uplink { name, .. }, port, .. }, to) = (&link.watch, link.standing.health);
            notices.extend((from != to).then(|| Notice::Health { name: Arc::clone(name), port: *port, from, to }));
        }
        let usable: Vec<_> = self.links.iter().filter(|link| !self.can_spare(link)).filter_map(Link::usable).collect();
        if usable != self.usable {
            notices.insert(0, Notice::Usable(usable.clone()));
            self.usable = usable;
        }
        let leases = self.links.iter().filter_map(|link| Some((link.watch.port, link.lease()?)));
        if !leases.clone().eq(self.leases.iter().copied()) {
            self.leases = leases.collect();
            notices.push(Notice::Leased);
        }
        self.marks.retain(|mark| {
            let awaits = |link: &Link, (port, round)| link.watch.port == port && link.pings.passed <= round;
            let mut usable = self.links.iter().filter(|link| has_port(&self.usable, link.watch.port));
            let is_open = usable.any(|link| mark.awaited.iter().any(|&marker| awaits(link, marker)));
            notices.extend((!is_open).then_some(Notice::Marked(mark.token)));
            is_open
        });
        notices
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.links.iter().filter_map(Link::deadline).min()
    }

    /// A damped link is the last resort: it stays out only while one that is up competes for a prefix of its `to`.
    fn can_spare(&self, link: &Link) -> bool {
        let is_up = |other: &&Link| other.standing.health == Health::Up && other.usable().is_some();
        let competes = |other: &Link| other.watch.link.to.iter().any(|net| link.watch.link.to.contains(net));
        link.standing.health == Health::Damped && self.links.iter().filter(is_up).any(competes)
    }
}

fn has_port(usable: &[Usable], port: u32) -> bool {
    usable.iter().any(|link| link.port == port)
}
