//! A DHCP client for IPv4 (RFC 2131), without I/O.
//!
//! The lease is kept apart from the exchange that is under way, and lasts until it expires or is refused or replaced. So
//! a link goes on working while it renews, rebinds, or looks for any server at all after its carrier was lost.
//!
//! Any station on the link can be the server. It cannot give an address that would disturb the hosts' subnets, and since
//! each change has the tables compiled, it cannot make changes faster than [`LEAST_RENEWAL`] allows.

pub mod message;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant};

use ipnet::IpNet;
use weir_policy::LinkEnds;
use weir_protocols::dhcp::{Answer, Verdict};
use weir_wire::build::Mac;

use self::message::Question;
use crate::LeaseReport;
use crate::chance::{Jitter, secret};

/// The wait for an answer doubles from the first to the longest.
const FIRST_WAIT: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(32);
/// The least wait between two requests for more time.
const RENEWAL_WAIT: Duration = Duration::from_secs(60);
const LEAST_RENEWAL: Duration = Duration::from_secs(3);
const LEAST_LEASE: Duration = Duration::from_secs(10);
/// After so many requests without an answer, it discovers again.
const MAX_REQUESTS: u32 = 3;
const FOR_EVER: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Lease {
    address: Ipv4Addr,
    router: Ipv4Addr,
    server: Ipv4Addr,
    /// The server's or its relay's.
    station: Mac,
    renewal: Instant,
    rebinding: Instant,
    expiry: Instant,
    is_endless: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Selecting,
    Requesting {
        address: Ipv4Addr,
        server: Ipv4Addr,
    },
    /// The link may lead to another network now.
    Rebooting,
    /// Also while it renews and rebinds.
    Bound,
}

pub struct Client {
    pub refused: u64,
    mac: Mac,
    hosts: Vec<IpNet>,
    lease: Option<Lease>,
    state: State,
    /// The transaction that awaits an answer, and its start, from which a lease counts.
    asked: Option<(u32, Instant)>,
    due: Instant,
    requests: u32,
    /// Those since the last lease, and when the next may be sent. A server that offers and then refuses gains no haste.
    discoveries: (u32, Instant),
    jitter: Jitter,
}

impl Client {
    pub fn new(mac: Mac, hosts: &[IpNet], now: Instant) -> Self {
        Self {
            refused: 0,
            mac,
            hosts: hosts.into(),
            lease: None,
            state: State::Selecting,
            asked: None,
            due: now,
            requests: 0,
            discoveries: (0, now),
            jitter: Jitter::new(secret()),
        }
    }

    /// The lease is lost if it was another MAC address's, or now lies among the hosts.
    pub fn configure(&mut self, mac: Mac, hosts: &[IpNet], now: Instant) {
        self.hosts = hosts.into();
        if mac != self.mac || self.lease.is_some_and(|lease| !self.can_use(lease.address, lease.router)) {
            *self = Self { refused: self.refused, ..Self::new(mac, hosts, now) };
        }
    }

    /// The carrier is back.
    pub fn ask_again(&mut self, now: Instant) {
        self.discoveries = (0, now);
        self.enter(if self.lease.is_some() { State::Rebooting } else { State::Selecting }, now);
    }

    pub fn ends(&self) -> Option<LinkEnds> {
        self.lease.map(|lease| LinkEnds { address: lease.address.into(), gateway: lease.router.into() })
    }

    pub fn report(&self, now: Instant) -> Option<LeaseReport> {
        let (lease, ends) = self.lease.zip(self.ends())?;
        let left = (!lease.is_endless).then(|| lease.expiry.duration_since(now));
        Some(LeaseReport { ends, server: lease.server, left })
    }

    pub fn deadline(&self) -> Instant {
        self.lease.map_or(self.due, |lease| lease.expiry.min(self.due))
    }

    pub fn receive(&mut self, answer: Answer, station: Mac, now: Instant) {
        let is_awaited = |&(transaction, _): &_| (answer.transaction, answer.client) == (transaction, self.mac);
        let Some((transaction, began)) = self.asked.filter(is_awaited) else { return };
        match (answer.verdict, self.state) {
            (Verdict::Offer, State::Selecting) => {
                if let Some(Lease { address, server, .. }) = self.judge(answer, station, now) {
                    self.enter(State::Requesting { address, server }, now);
                    self.asked = Some((transaction, now));
                }
            }
            (Verdict::Offer, _) | (_, State::Selecting) => {}
            (_, State::Requesting { server, .. }) if answer.server.is_some_and(|other| other != server) => {}
            (Verdict::Ack, _) => {
                if let Some(lease) = self.judge(answer, station, began) {
                    (self.lease, self.discoveries.0) = (Some(lease), 0);
                    self.enter(State::Bound, lease.renewal);
                }
            }
            (Verdict::Nak, state) => {
                self.lease
                    .take_if(|lease| !matches!(state, State::Requesting { address, .. } if address != lease.address));
                self.discover(now);
            }
        }
    }

    /// Ends a lease that has expired, and returns the frame that is due.
    pub fn poll(&mut self, now: Instant) -> Option<Vec<u8>> {
        let has_expired = self.lease.take_if(|lease| lease.expiry <= now).is_some();
        let is_unanswered = self.due <= now && self.requests >= MAX_REQUESTS;
        if has_expired && matches!(self.state, State::Bound | State::Rebooting) || is_unanswered {
            self.discover(now);
        }
        if now < self.due {
            return None;
        }
        let held = self.lease.map(|lease| lease.address);
        let question = match (self.state, self.lease) {
            (State::Requesting { address, server }, _) => self.request(Some(address), Some(server), now),
            (State::Rebooting, _) => self.request(held, None, now),
            (State::Bound, Some(lease)) => self.extend(lease, now),
            (State::Selecting | State::Bound, _) => {
                self.back_off(self.discoveries.0, now);
                self.discoveries = (self.discoveries.0.saturating_add(1), self.due);
                // An outsider gets only so long to guess a transaction.
                self.asked.take_if(|(_, began)| *began + LONGEST_WAIT <= now);
                Question { is_discovery: true, wanted: held, ..Question::default() }
            }
        };
        let (transaction, began) = *self.asked.get_or_insert_with(|| (secret() as u32, now));
        Some(question.frame(self.mac, transaction, now.duration_since(began).as_secs() as u16))
    }

    fn request(&mut self, wanted: Option<Ipv4Addr>, chosen: Option<Ipv4Addr>, now: Instant) -> Question {
        self.back_off(self.requests, now);
        self.requests += 1;
        Question { wanted, chosen, ..Question::default() }
    }

    /// It asks its own server until the time of rebinding, and then all.
    fn extend(&mut self, lease: Lease, now: Instant) -> Question {
        let to = (now < lease.rebinding).then_some((lease.server, lease.station));
        let end = if to.is_some() { lease.rebinding } else { lease.expiry };
        (self.due, self.asked) = (end.min(now + RENEWAL_WAIT.max(end.duration_since(now) / 2)), None);
        Question { held: Some(lease.address), to, ..Question::default() }
    }

    fn back_off(&mut self, tries: u32, now: Instant) {
        self.jitter.draw(false);
        self.due = now + self.jitter.shorten(FIRST_WAIT.saturating_mul(2u32.saturating_pow(tries)).min(LONGEST_WAIT));
    }

    fn discover(&mut self, now: Instant) {
        self.enter(State::Selecting, self.discoveries.1.max(now));
    }

    fn enter(&mut self, state: State, due: Instant) {
        (self.state, self.due, self.asked, self.requests) = (state, due, None, 0);
    }

    fn judge(&mut self, answer: Answer, station: Mac, start: Instant) -> Option<Lease> {
        let lease = self.terms(answer, station, start);
        self.refused += u64::from(lease.is_none());
        lease
    }

    /// None if it cannot be used. Times that make no sense give way to the RFC's defaults.
    fn terms(&self, answer: Answer, station: Mac, start: Instant) -> Option<Lease> {
        let (address, seconds) = (answer.address, |count: u32| Duration::from_secs(count.into()));
        // Some servers do not repeat themselves in a renewal.
        let same = self.lease.filter(|lease| lease.address == address);
        let router =
            answer.router.or(same.map(|lease| lease.router)).filter(|&router| self.can_use(address, router))?;
        let server = answer.server.or(same.map(|lease| lease.server)).filter(|&server| is_unicast(server))?;
        let length = answer.lease_time.map(seconds).filter(|&length| length >= LEAST_LEASE)?;
        let within = |time: Option<u32>, end| time.map(seconds).filter(|time| (LEAST_RENEWAL..end).contains(time));
        let rebinding = within(answer.rebinding_time, length).unwrap_or(length / 8 * 7);
        let renewal = within(answer.renewal_time, rebinding).unwrap_or(rebinding.min(length / 2));
        Some(Lease {
            address,
            router,
            server,
            station,
            renewal: start + renewal,
            rebinding: start + rebinding,
            expiry: start + length,
            is_endless: answer.lease_time == Some(FOR_EVER),
        })
    }

    fn can_use(&self, address: Ipv4Addr, router: Ipv4Addr) -> bool {
        let is_foreign = |one| is_unicast(one) && !self.hosts.iter().any(|net| net.contains(&IpAddr::V4(one)));
        is_foreign(address) && is_foreign(router) && address != router && !address.is_link_local()
    }
}

fn is_unicast(address: Ipv4Addr) -> bool {
    matches!(address.octets()[0], 1..=126 | 128..=223)
}
