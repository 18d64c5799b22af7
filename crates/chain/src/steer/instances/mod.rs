//! The instances of each function: which are alive, which are in use, and which one a connection gets.
//!
//! An instance has a *health*, which the switch that it is attached to judges ([`health`]), and a *role*, which one
//! switch decides for the whole function ([`scaling`]). Switches tell each other of both ([`news`]). A connection
//! holds its instance for as long as that lives, whatever its role, because the instance may have the connection's
//! state. A new one goes to the best active instance by rendezvous hashing, so switches that know the same choose the same.
//!
//! Packets only count and look up. All judging is done on a tick.

mod change;
mod health;
mod load;
mod news;
mod pool;
mod probe;
mod report;
mod scaling;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use foldhash::HashMap;
use weir_wire::build::Mac;

pub use change::{Change, What};
pub use health::Cause;
pub use probe::is_probe;
pub use report::{FunctionReport, InstanceReport};

use super::Setup;
use super::course::{MILLISECOND, SECOND};
use crate::Failure;
use health::Health;
use pool::{Member, Pool};
use probe::Prober;

const TICK: u64 = 100 * MILLISECOND;

/// Made from the function's name, the interfaces and the server. It is the same after a reload, and on every server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct InstanceId(pub u64);

/// An instance, and how to reach it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seat {
    pub id: InstanceId,
    /// A position in [`Catalog::functions`](crate::Catalog::functions).
    pub function: usize,
    pub site: Site,
    pub macs: Option<[Mac; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site {
    /// Clients' packets go in by the first port, and replies by the second.
    Here([u32; 2]),
    BuiltIn([u32; 2]),
    Server(usize),
    /// Its interfaces are not ports of this switch, as they should be. Nothing is routed to it.
    Absent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    To(Seat),
    /// No instance is alive, and the function fails open.
    Bypass,
    Drop,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    Frame {
        port: u32,
        bytes: Vec<u8>,
    },
    /// For [`Instances::learn`] at every other server.
    News(Vec<u8>),
    Notice(Change),
}

#[derive(Default)]
pub struct Instances {
    /// One for each function.
    pools: Vec<Pool>,
    /// Positions in `pools` and in [`Pool::members`].
    by_id: HashMap<InstanceId, (usize, usize)>,
    /// The same, and the side.
    by_port: HashMap<u32, (usize, usize, usize)>,
    peers: news::Peers,
    prober: Prober,
    next_tick: Option<u64>,
    outputs: VecDeque<Output>,
}

impl Instances {
    pub fn new(seed: u64) -> Self {
        Self { prober: Prober::new(seed), ..Self::default() }
    }

    /// An instance that stays keeps its health, its role and its connections.
    pub fn configure(&mut self, setup: &Setup, now: u64) {
        let mut old: HashMap<_, _> = self.pools.drain(..).map(|pool| (pool.name.clone(), pool)).collect();
        self.by_id.clear();
        self.by_port.clear();
        for (at, function) in setup.catalog.functions.iter().enumerate() {
            let pool = Pool::new(setup, at, function, old.remove(&function.name));
            for (index, member) in pool.members.iter().enumerate() {
                self.by_id.insert(member.seat.id, (at, index));
                if let Site::Here(ports) | Site::BuiltIn(ports) = member.seat.site {
                    self.by_port.extend([0, 1].map(|side| (ports[side], (at, index, side))));
                }
            }
            self.pools.push(pool);
        }
        self.peers.configure(setup, now);
        self.next_tick = (!self.by_id.is_empty()).then_some(self.next_tick.unwrap_or(now));
        self.review(now);
    }

    /// Where a packet goes. `held` is what its connection has of this function, and `hash` stands for the connection.
    pub fn route(&mut self, function: usize, held: &mut Option<InstanceId>, hash: u64) -> Route {
        let Some(pool) = self.pools.get(function) else { return Route::Drop };
        let own = held.and_then(|id| self.member(id)).filter(|member| member.seat.function == function);
        let Some(member) = own.filter(|member| !member.health.is_dead()).or_else(|| pool.choose(hash)) else {
            // The connection keeps what it holds: that instance may be the first to come back.
            return if pool.on_failure == Failure::Open { Route::Bypass } else { Route::Drop };
        };
        let (seat, health) = (member.seat, member.health);
        self.hold(held, Some(seat.id));
        if health == Health::Alive { Route::To(seat) } else { Route::Drop }
    }

    /// Gives a connection the instance that another server chose, or none when it has ended.
    pub fn hold(&mut self, held: &mut Option<InstanceId>, id: Option<InstanceId>) {
        if *held == id {
            return;
        }
        if let Some(member) = held.and_then(|id| self.member_mut(id)) {
            member.connections = member.connections.saturating_sub(1);
        }
        if let Some(member) = id.and_then(|id| self.member_mut(id)) {
            member.connections += 1;
        }
        *held = id;
    }

    pub fn seat(&self, id: InstanceId) -> Option<Seat> {
        self.member(id).map(|member| member.seat)
    }

    pub fn seats(&self, function: usize) -> impl Iterator<Item = Seat> {
        self.pools.get(function).into_iter().flat_map(|pool| &pool.members).map(|member| member.seat)
    }

    /// With the side: 0 for the port by which clients' packets go in.
    pub fn at_port(&self, port: u32) -> Option<(Seat, usize)> {
        let &(pool, index, side) = self.by_port.get(&port)?;
        Some((self.pools[pool].members[index].seat, side))
    }

    /// A packet has been given to an instance at this switch.
    pub fn sent(&mut self, id: InstanceId, bytes: &[u8], now: u64) {
        if let Some(member) = self.member_mut(id) {
            member.packets += 1;
            member.watch.sent(bytes, now);
        }
    }

    /// A packet has reached a function. Now and then a dead instance gets a copy, whose result is never used.
    pub fn offer(&mut self, function: usize, side: usize, bytes: &[u8], now: u64) {
        let Some(pool) = self.pools.get_mut(function).filter(|pool| pool.has_dead) else { return };
        for member in &mut pool.members {
            if let Site::Here(ports) = member.seat.site
                && member.watch.wants_trial(now)
                && let Some(bytes) = probe::trial(bytes, member.seat.macs.map(|macs| macs[side & 1]))
            {
                member.watch.tried(now);
                self.outputs.push_back(Output::Frame { port: ports[side & 1], bytes });
            }
        }
    }

    /// A frame has come from an instance. True if it must go no further: it is a probe, or from a dead instance.
    pub fn hear(&mut self, port: u32, bytes: &[u8], now: u64) -> bool {
        let Some(&(pool, index, side)) = self.by_port.get(&port) else { return false };
        let member = &mut self.pools[pool].members[index];
        if !matches!(member.seat.site, Site::Here(_)) {
            return false;
        }
        let is_taken = member.watch.hear(side, bytes, member.seat.macs.is_some(), self.prober, now);
        if member.health != member.watch.health() {
            self.review(now);
        }
        is_taken
    }

    /// What another server sent as [`Output::News`]. What cannot be read is ignored.
    pub fn learn(&mut self, server: usize, news: &[u8], now: u64) {
        let Some(entries) = news::read(news) else { return };
        if !self.peers.hear(server, now) {
            return;
        }
        for entry in entries {
            if let Some(&(pool, index)) = self.by_id.get(&entry.id) {
                let pool = &mut self.pools[pool];
                let decides = self.peers.decider(pool) == Some(server);
                pool.members[index].learn(server, decides, &entry);
            }
        }
        self.review(now);
    }

    pub fn set_link(&mut self, port: u32, is_up: bool, now: u64) {
        if let Some(&(pool, index, side)) = self.by_port.get(&port) {
            self.pools[pool].members[index].watch.set_link(side, is_up);
            self.review(now);
        }
    }

    pub fn advance(&mut self, now: u64) {
        if now < self.deadline() || self.next_tick.is_none() {
            return;
        }
        self.next_tick = Some(now.saturating_add(TICK));
        for pool in &mut self.pools {
            for member in &mut pool.members {
                if let Site::Here(_) | Site::BuiltIn(_) = member.seat.site {
                    member.load = member.gauge.read(member.packets, now);
                }
                if let Site::Here([port, _]) = member.seat.site
                    && member.watch.tick(pool.habits, now)
                    && let Some(bytes) =
                        member.watch.probe(self.prober, pool.habits, member.seat.macs.map(|macs| macs[0]), now)
                {
                    self.outputs.push_back(Output::Frame { port, bytes });
                }
            }
        }
        self.review(now);
        if self.peers.are_due_news(now) {
            self.outputs.extend(news::write(&self.pools).map(Output::News));
        }
    }

    /// When [`Instances::advance`] has something to do, or `u64::MAX`.
    pub fn deadline(&self) -> u64 {
        self.next_tick.unwrap_or(u64::MAX)
    }

    pub fn poll(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    pub fn report(&self) -> Vec<FunctionReport> {
        self.pools.iter().map(FunctionReport::of).collect()
    }

    /// Brings health and roles up to date with all that has been seen and heard.
    fn review(&mut self, now: u64) {
        self.peers.advance(now);
        let mut changes = Vec::new();
        for pool in &mut self.pools {
            pool.review_health(|server| self.peers.is_heard(server), &mut changes);
            if self.peers.decider(pool).is_none() {
                scaling::decide(pool, now, &mut changes);
            } else {
                pool.trend = scaling::Trend::default();
            }
        }
        if !changes.is_empty() {
            self.peers.hasten_news();
        }
        self.outputs.extend(changes.into_iter().map(Output::Notice));
    }

    fn member(&self, id: InstanceId) -> Option<&Member> {
        self.by_id.get(&id).map(|&(pool, index)| &self.pools[pool].members[index])
    }

    fn member_mut(&mut self, id: InstanceId) -> Option<&mut Member> {
        self.by_id.get(&id).map(|&(pool, index)| &mut self.pools[pool].members[index])
    }
}
