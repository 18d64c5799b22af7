//! One link: its lease, its next hops, its pings and its BFD session, and the verdict that they come to.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use weir_policy::{Carrier, Check, LinkEnds, Method};
use weir_wire::Frame;
use weir_wire::build::Mac;
use weir_wire::discovery::Message;

use super::frames::{self, Content};
use super::neighbour::Neighbour;
use super::pings::{Pings, Stamp};
use super::standing::Standing;
use super::{Outgoing, Usable, Watch};
use crate::bfd::{Control, Session, Timers};
use crate::dhcp::Client;
use crate::patience::Patience;
use crate::ration::Ration;
use crate::{BfdState, Failure, Health, LinkReport};

/// What a new check gets besides its detection time. A BFD peer that is down may take that long to speak.
const TRIAL: Duration = Duration::from_secs(1);
/// How long a link is trusted without a sign of life once its peer has turned BFD off, as weir does to restart.
const RESTART: Duration = Duration::from_secs(10);
/// The least intervals of the pings beside BFD. While the session is down, they are what finds the link again.
const PINGS_WHILE_UP: Duration = Duration::from_millis(100);
const PINGS_WHILE_DOWN: Duration = Duration::from_millis(25);
const SECOND: Duration = Duration::from_secs(1);

pub struct Link {
    /// Without an address whose lease has ended.
    pub watch: Watch,
    pub standing: Standing,
    pub pings: Pings,
    pub refused: u64,
    pub outbox: Vec<Outgoing>,
    ping_id: u16,
    random: fastrand::Rng,
    has_carrier: bool,
    dhcp: Option<Client>,
    /// The IPv4 ends that the tables have.
    compiled: Option<LinkEnds>,
    neighbours: [Option<Neighbour>; 2],
    session: Option<Session>,
    /// While pings are answered.
    answered: Option<Patience>,
    /// Until then, a check that has never succeeded has not failed either.
    trial: Option<Instant>,
    /// From the peer's AdminDown until the session is up again, the pings decide, and at first not even they.
    is_peer_off: bool,
    trusted_until: Option<Instant>,
    /// For the answers to its gateway, and to all other stations.
    rations: [Ration; 2],
}

impl Link {
    pub fn new(watch: Watch, ping_id: u16, seed: u64, now: Instant) -> Self {
        let mut link = Self {
            standing: Standing::new(watch.link.damping, now),
            pings: Pings::new(seed),
            refused: 0,
            outbox: Vec::new(),
            ping_id,
            random: fastrand::Rng::with_seed(!seed),
            has_carrier: false,
            dhcp: watch.link.dhcp.then(|| Client::new(watch.mac, &watch.hosts, now)),
            compiled: watch.link.ends[0],
            neighbours: watch.link.ends.map(|ends| ends.map(|ends| Neighbour::new(ends, None, now))),
            session: None,
            answered: None,
            trial: None,
            is_peer_off: false,
            trusted_until: None,
            rations: [100, 10].map(|size| Ration::new(size, SECOND / 10, now)),
            watch,
        };
        link.start_check(now);
        link
    }

    /// For the same carrier. Its health stays as it is until a changed check has come to a verdict.
    pub fn configure(&mut self, watch: Watch, now: Instant) {
        self.compiled = watch.link.ends[0];
        self.dhcp = watch.link.dhcp.then(|| {
            let mut client = self.dhcp.take().unwrap_or_else(|| Client::new(watch.mac, &watch.hosts, now));
            client.configure(watch.mac, &watch.hosts, now);
            client
        });
        self.change(watch, now);
    }

    pub fn lease(&self) -> Option<LinkEnds> {
        self.dhcp.as_ref()?.ends()
    }

    /// A leased address is used only while both the client and the tables have it.
    fn follow_lease(&mut self, now: Instant) {
        let Some(client) = &mut self.dhcp else { return };
        self.outbox.extend(client.poll(now).map(|frame| Outgoing { frame, is_urgent: true }));
        let ends = self.compiled.filter(|ends| client.ends().is_some_and(|lease| lease.address == ends.address));
        if ends != self.watch.link.ends[0] {
            let mut watch = self.watch.clone();
            watch.link.ends[0] = ends;
            self.change(watch, now);
        }
    }

    fn change(&mut self, watch: Watch, now: Instant) {
        let old = std::mem::replace(&mut self.watch, watch);
        let new = &self.watch.link;
        self.standing.damping = new.damping;
        let first_ends = |watch: &Watch| watch.link.ends.into_iter().flatten().next();
        let keeps_session = new.check.method == Method::Bfd && first_ends(&old) == first_ends(&self.watch);
        let (is_moved, is_unchanged) =
            (old.link.ends != new.ends || old.mac != self.watch.mac, old.link.check == new.check);
        match &mut self.session {
            Some(session) if keeps_session => session.retime(timers(&new.check)),
            _ if is_unchanged && old.link.ends == new.ends => {}
            _ => {
                if new.check.method != Method::Bfd {
                    self.turn_bfd_off(now);
                }
                self.start_check(now);
            }
        }
        if is_moved {
            self.introduce(now);
        }
    }

    pub fn set_carrier(&mut self, has_carrier: bool, now: Instant) {
        if std::mem::replace(&mut self.has_carrier, has_carrier) == has_carrier {
            return;
        }
        if has_carrier {
            self.dhcp.iter_mut().for_each(|client| client.ask_again(now));
            return self.introduce(now);
        }
        (self.answered, self.trial, self.trusted_until) = (None, None, None);
        self.session.iter_mut().for_each(Session::lose_carrier);
    }

    pub fn receive(&mut self, frame: &Frame, now: Instant) {
        let Some(frames::Arrival { station, content }) = frames::read(frame, self.watch.mac) else { return };
        match content {
            _ if !self.has_carrier => {}
            Content::Discovery { message, is_unsure } => self.discover(message, is_unsure, now),
            Content::Bfd { from, to, control } => self.hear_bfd(station, from, to, control, now),
            Content::Pong { from, to, id, stamp } if id == self.ping_id => self.hear_pong(from, to, stamp, now),
            Content::Pong { .. } => {}
            Content::Dhcp(answer) => self.dhcp.iter_mut().for_each(|client| client.receive(answer, station, now)),
            Content::Ping { from, to, rest, data } => {
                let is_from_gateway = self.neighbour_at(to).is_some_and(|hop| hop.ends.gateway == from);
                if is_from_gateway && self.rations[0].take(now) {
                    self.send(frames::pong(to, from, rest, data).macs(self.watch.mac, station).finish());
                }
            }
        }
    }

    pub fn excuse_stall(&mut self, now: Instant, lost: Duration) {
        let patiences = self.session.as_mut().and_then(Session::patience).into_iter().chain(&mut self.answered);
        patiences.for_each(|patience| patience.excuse_stall(now, lost));
    }

    /// Frames have come from its [peer](Link::bfd_peer) after `since`.
    pub fn excuse_queueing(&mut self, since: Instant) {
        if let Some(patience) = self.session.as_mut().and_then(Session::patience) {
            patience.excuse_queueing(since);
        }
    }

    pub fn bfd_peer(&self) -> Option<Mac> {
        self.neighbours.iter().flatten().next()?.mac.filter(|_| self.session.is_some())
    }

    /// Judges, and sends what is due.
    pub fn tick(&mut self, now: Instant) {
        self.follow_lease(now);
        self.session.iter_mut().for_each(|session| session.expire(now));
        self.answered.take_if(|patience| patience.is_over(now));
        let verdict = self.check();
        self.trial.take_if(|end| *end <= now || verdict.is_ok());
        let is_certain =
            !self.has_carrier || verdict == Err(Failure::NoLease) && self.standing.health != Health::Starting;
        self.standing.judge(Some(verdict).filter(|_| self.trial.is_none() || is_certain), now);
        if self.trusted_until.take_if(|end| *end <= now).is_some() {
            return self.tick(now);
        }
        self.send_bfd(now);
        let (haste, mac) = (self.haste(), self.watch.mac);
        for hop in self.neighbours.iter_mut().flatten() {
            let announcement = hop.poll_announcement(now).then(|| frames::announcement(hop.ends.address, mac));
            let question = hop.poll_question(haste, now).map(|station| frames::question(hop.ends, mac, station));
            let frames = announcement.flatten().into_iter().chain(question);
            self.outbox.extend(frames.map(|frame| Outgoing { frame, is_urgent: true }));
        }
        if self.pings_count() {
            self.send_pings(now);
        }
        if !self.has_carrier {
            self.outbox.clear();
        }
    }

    /// When it next needs a tick.
    pub fn deadline(&self) -> Option<Instant> {
        let own = [
            self.session.as_ref().and_then(Session::deadline),
            self.pings.due(self.ping_interval()).filter(|_| self.pings_count()),
            self.answered.map(|patience| patience.end()),
            self.standing.release(),
            self.dhcp.as_ref().map(Client::deadline),
            self.trial,
            self.trusted_until,
        ];
        own.into_iter().chain(self.neighbours.iter().flatten().map(|hop| hop.deadline(self.haste()))).flatten().min()
    }

    pub fn turn_bfd_off(&mut self, now: Instant) {
        self.session.iter_mut().for_each(Session::turn_off);
        self.send_bfd(now);
    }

    /// Whether or not it is damped.
    pub fn usable(&self) -> Option<Usable> {
        let usable = Usable { port: self.watch.port, next_hops: self.next_hops() };
        (self.standing.works() && usable.next_hops != [None; 2]).then_some(usable)
    }

    pub fn report(&self, now: Instant) -> LinkReport {
        LinkReport {
            name: self.watch.link.name.clone(),
            port: self.watch.port,
            health: self.standing.health,
            age: now.duration_since(self.standing.since),
            wait: self.standing.release().map(|release| release.duration_since(now)),
            failures: self.standing.failures,
            next_hops: self.next_hops(),
            bfd: self.session.as_ref().map(Session::report),
            quality: self.pings.quality(now),
            refused: self.refused,
            lease: self.dhcp.as_ref().and_then(|client| client.report(now)),
            refused_leases: self.dhcp.as_ref().map_or(0, |client| client.refused),
        }
    }

    fn start_check(&mut self, now: Instant) {
        let check = &self.watch.link.check;
        self.session = (check.method == Method::Bfd).then(|| Session::new(timers(check), self.random.u64(..)));
        self.trial = Some(now + TRIAL + check.interval * check.misses.into());
        (self.answered, self.is_peer_off, self.trusted_until) = (None, false, None);
        self.pings.hurry();
    }

    /// Announces its addresses and asks for its next hops, whose MAC addresses it goes on using meanwhile.
    fn introduce(&mut self, now: Instant) {
        for (hop, ends) in self.neighbours.iter_mut().zip(self.watch.link.ends) {
            let kept = hop.take().filter(|hop| ends.is_some_and(|ends| ends.gateway == hop.ends.gateway));
            *hop = ends.map(|ends| Neighbour::new(ends, kept.and_then(|hop| hop.mac), now));
        }
        self.try_again();
    }

    fn try_again(&mut self) {
        self.pings.hurry();
        self.session.iter_mut().for_each(|session| session.nudge(true));
    }

    fn check(&self) -> Result<(), Failure> {
        let is_answered = self.answered.is_some();
        match &self.session {
            _ if !self.has_carrier => Err(Failure::NoCarrier),
            _ if self.dhcp.is_some() && self.watch.link.ends[0].is_none() => Err(Failure::NoLease),
            None if is_answered => Ok(()),
            Some(session) if session.is_up() => Ok(()),
            Some(_) if self.is_peer_off && (is_answered || self.trusted_until.is_some()) => Ok(()),
            _ if self.targets().next().is_none() => Err(Failure::NoNextHop),
            Some(session) if session.hears_peer() => Err(Failure::PeerDown),
            _ => Err(Failure::Silent),
        }
    }

    fn next_hops(&self) -> [Option<Mac>; 2] {
        let [v4, v6] = self.neighbours.each_ref().map(|hop| hop.as_ref()?.next_hop());
        if matches!(self.watch.link.carrier, Carrier::Tunnel(_)) { [v4; 2] } else { [v4, v6] }
    }

    /// The next hop that goes with one of the link's own addresses.
    fn neighbour_at(&mut self, address: IpAddr) -> Option<&mut Neighbour> {
        self.neighbours.iter_mut().flatten().find(|hop| hop.ends.address == address)
    }

    /// Those that it pings and has a next hop for, with its own address and that next hop.
    fn targets(&self) -> impl Iterator<Item = (IpAddr, IpAddr, Mac)> {
        let targets = match &self.watch.link.check.method {
            Method::Probe(targets) => &targets[..],
            Method::Bfd => {
                self.neighbours.iter().flatten().next().map_or(&[][..], |hop| std::slice::from_ref(&hop.ends.gateway))
            }
        };
        targets.iter().filter_map(|&target| {
            let hop = self.neighbours[usize::from(target.is_ipv6())].as_ref()?;
            Some((target, hop.ends.address, hop.mac?))
        })
    }

    /// Pings that cannot be sent are lost ones, but not while the link is only starting.
    fn pings_count(&self) -> bool {
        self.standing.is_down() || self.targets().next().is_some()
    }

    fn ping_interval(&self) -> Duration {
        let interval = self.watch.link.check.interval;
        self.session.as_ref().map_or(interval, |session| {
            let is_calm = session.is_up() || self.is_peer_off && self.standing.works();
            interval.clamp(if is_calm { PINGS_WHILE_UP } else { PINGS_WHILE_DOWN }, SECOND)
        })
    }

    fn haste(&self) -> Option<Duration> {
        self.check().is_err().then(|| self.ping_interval().max(PINGS_WHILE_DOWN))
    }

    fn discover(&mut self, message: Message, is_unsure: bool, now: Instant) {
        let Some(hop) = &mut self.neighbours[usize::from(message.address.is_ipv6())] else { return };
        let (is_gateway, own) = (message.address == hop.ends.gateway, self.watch.mac);
        let is_asked = frames::own_addresses(hop.ends, own).any(|address| message.wanted == Some(address));
        if is_gateway {
            hop.confirm(now);
            if hop.mac != Some(message.mac) && (!is_unsure || hop.mac.is_none()) {
                hop.mac = Some(message.mac);
                self.try_again();
            }
        }
        if is_asked && self.rations[usize::from(!is_gateway)].take(now) {
            self.outbox.extend(message.answer(own).map(|frame| Outgoing { frame, is_urgent: true }));
        }
    }

    fn hear_bfd(&mut self, station: Mac, from: IpAddr, to: IpAddr, control: Option<Control>, now: Instant) {
        let hop = self.neighbours.iter_mut().flatten().next().filter(|hop| hop.ends.address == to);
        let (Some(hop), Some(session)) = (hop, &mut self.session) else { return };
        let (is_peer, was_up) = (from == hop.ends.gateway && hop.mac.is_none_or(|mac| mac == station), session.is_up());
        let Some(control) = control.filter(|&control| is_peer && session.receive(control, now)) else {
            self.refused += 1;
            return;
        };
        if session.is_up() {
            hop.confirm(now);
            (self.is_peer_off, self.trusted_until) = (false, None);
        } else if control.state == BfdState::AdminDown {
            self.is_peer_off = true;
            self.trusted_until = was_up.then(|| now + RESTART).or(self.trusted_until);
        }
    }

    fn hear_pong(&mut self, from: IpAddr, to: IpAddr, stamp: Stamp, now: Instant) {
        if !self.targets().any(|(target, own, _)| (target, own) == (from, to)) {
            return;
        }
        let Some(ends_silence) = self.pings.answer(stamp, now) else { return };
        self.neighbour_at(to).into_iter().for_each(|hop| hop.confirm(now));
        let Check { interval, misses, .. } = self.watch.link.check;
        // Beside BFD the pings are slower than the check.
        let least = if self.session.is_some() { SECOND } else { Duration::ZERO };
        self.answered = Some(Patience::new(now, least.max(interval * misses.into())));
        self.session.iter_mut().for_each(|session| session.nudge(ends_silence));
    }

    fn send_bfd(&mut self, now: Instant) {
        let Some(session) = &mut self.session else { return };
        let peer = self.neighbours.iter().flatten().next().and_then(|hop| Some((hop.ends, hop.mac?)));
        while let Some(control) = session.poll(now) {
            let frame =
                peer.map(|(ends, peer)| frames::control(ends, (self.watch.mac, peer), session.source_port, control));
            self.outbox.extend(frame.map(|frame| Outgoing { frame, is_urgent: true }));
        }
    }

    fn send_pings(&mut self, now: Instant) {
        let Some(stamp) = self.pings.poll(self.ping_interval(), now) else { return };
        let ping =
            |(target, own, station)| frames::ping(own, target, self.ping_id, stamp).macs(self.watch.mac, station);
        let pings: Vec<_> = self.targets().map(ping).collect();
        pings.iter().for_each(|ping| self.send(ping.finish()));
    }

    /// Behind the traffic that is queued, which a ping is to measure and a marker to follow.
    fn send(&mut self, frame: Vec<u8>) {
        self.outbox.push(Outgoing { frame, is_urgent: false });
    }
}

fn timers(check: &Check) -> Timers {
    Timers { interval: check.interval, misses: check.misses }
}
