//! One function's instances.

use std::sync::Arc;

use super::health::{Cause, Habits, Health, Watch};
use super::load::Gauge;
use super::news::Entry;
use super::scaling::{Role, Trend};
use super::{Change, InstanceId, Seat, Site, What};
use crate::steer::Setup;
use crate::{Body, Failure, Function, Instance, Scaling};

pub struct Pool {
    pub name: Arc<str>,
    pub members: Vec<Member>,
    pub on_failure: Failure,
    pub habits: Habits,
    /// The packets a second that one instance can take.
    pub rate: Option<f64>,
    pub scaling: Option<Scaling>,
    pub trend: Trend,
    pub has_dead: bool,
}

pub struct Member {
    pub seat: Seat,
    /// None for a built-in function.
    pub interfaces: Option<[String; 2]>,
    /// The server that the policy names for it, by position and name.
    pub home: Option<(usize, Arc<str>)>,
    /// The policy has it as a standby.
    pub is_spare: bool,
    pub role: Role,
    /// As last reviewed.
    pub health: Health,
    pub watch: Watch,
    /// For one at another server, its health and whether it has ever shown life, as told from there.
    told: (Health, bool),
    pub gauge: Gauge,
    /// Packets a second.
    pub load: f64,
    pub packets: u64,
    pub deaths: u64,
    /// Those that this switch knows of.
    pub connections: u32,
    /// Those that each other server knows of.
    elsewhere: Vec<(usize, u32)>,
}

impl Pool {
    pub fn new(setup: &Setup, at: usize, function: &Function, old: Option<Self>) -> Self {
        let mut members: Vec<_> = match &function.body {
            Body::Outside(instances) => instances.iter().map(|one| Member::outside(setup, at, function, one)).collect(),
            Body::BuiltIn { ports } => {
                let seat = Seat { id: id_of([&*function.name]), function: at, site: Site::BuiltIn(*ports), macs: None };
                vec![Member::new(seat)]
            }
        };
        let (trend, earlier) = old.map(|old| (old.trend, old.members)).unwrap_or_default();
        for old in earlier {
            if let Some(member) = members.iter_mut().find(|member| member.seat.id == old.seat.id) {
                member.inherit(old);
            }
        }
        Self {
            name: function.name.clone(),
            members,
            on_failure: function.on_failure,
            habits: Habits::of(function),
            rate: function.profile.rate.filter(|&rate| rate > 0.0),
            scaling: function.scaling.clone(),
            trend,
            has_dead: false,
        }
    }

    /// The instance for a new connection, unless all are dead. Among equals, the hash decides.
    pub fn choose(&self, hash: u64) -> Option<&Member> {
        let share = self.scaling.as_ref().map_or(1.0, |scaling| scaling.above);
        let limit = self.rate.map_or(f64::INFINITY, |rate| rate * share);
        let expects_probes = self.members.iter().any(|member| member.watch.passes_probes());
        self.members.iter().filter(|member| !member.health.is_dead()).max_by_key(|member| {
            // One that has never passed the probes that its like pass has probably not been started.
            let is_started = member.has_shown_life() || !expects_probes;
            let is_alive = member.health == Health::Alive;
            (member.role == Role::Active, is_alive, is_started, member.load <= limit, mix(hash ^ member.seat.id.0))
        })
    }

    pub fn review_health(&mut self, is_heard: impl Fn(usize) -> bool, changes: &mut Vec<Change>) {
        for index in 0..self.members.len() {
            let member = &mut self.members[index];
            member.elsewhere.retain(|&(server, _)| is_heard(server));
            let health = match member.seat.site {
                Site::Here(_) => member.watch.health(),
                Site::BuiltIn(_) => Health::Alive,
                Site::Server(server) if is_heard(server) => member.told.0,
                Site::Server(_) => {
                    member.load = 0.0;
                    Health::Dead(Cause::Server)
                }
                Site::Absent => Health::Dead(Cause::Link),
            };
            match (std::mem::replace(&mut member.health, health).is_dead(), health) {
                (false, Health::Dead(cause)) => {
                    member.deaths += 1;
                    changes.push(self.change(What::Died(cause), Some(index)));
                }
                (true, Health::Alive | Health::Doubted) => changes.push(self.change(What::Revived, Some(index))),
                _ => {}
            }
        }
        self.has_dead = self.members.iter().any(|member| member.health.is_dead());
    }

    pub fn load(&self) -> f64 {
        self.members.iter().fold(0.0, |sum, member| sum + member.load)
    }

    /// How many take new connections.
    pub fn active(&self) -> usize {
        self.members.iter().filter(|member| member.is_serving()).count()
    }

    /// How many the policy wants active whatever the load.
    pub fn floor(&self) -> usize {
        self.members.iter().filter(|member| !member.is_spare).count().max(1)
    }

    pub fn change(&self, what: What, index: Option<usize>) -> Change {
        let member = index.map(|index| &self.members[index]);
        let scaling = self.scaling.as_ref();
        let needed = scaling.zip(self.rate).map(|(scaling, rate)| (self.load() / (rate * scaling.above)).ceil());
        let hook = scaling.filter(|_| matches!(what, What::Drained | What::Exhausted));
        Change {
            function: self.name.clone(),
            what,
            instance: member.and_then(|member| member.interfaces.clone()),
            server: member.and_then(Member::server),
            active: self.active(),
            wanted: self.floor().max(needed.unwrap_or(0.0) as usize),
            load: self.load(),
            hook: hook.map(|scaling| scaling.hook.clone()).unwrap_or_default(),
        }
    }
}

impl Member {
    fn new(seat: Seat) -> Self {
        Self {
            seat,
            interfaces: None,
            home: None,
            is_spare: false,
            role: Role::Active,
            health: Health::Alive,
            watch: Watch::default(),
            told: (Health::Alive, true),
            gauge: Gauge::default(),
            load: 0.0,
            packets: 0,
            deaths: 0,
            connections: 0,
            elsewhere: Vec::new(),
        }
    }

    fn outside(setup: &Setup, at: usize, function: &Function, instance: &Instance) -> Self {
        let home = instance.server.and_then(|at| Some((at, setup.catalog.servers.get(at)?.name.clone())));
        let [first, second] = &instance.interfaces;
        let site = match (instance.server, setup.ports.get(first).zip(setup.ports.get(second))) {
            (Some(server), _) if setup.here != Some(server) => Site::Server(server),
            (_, Some((&first, &second))) => Site::Here([first, second]),
            (_, None) => Site::Absent,
        };
        let id = id_of([&*function.name, first, second, home.as_ref().map_or("", |(_, name)| name)]);
        Self {
            interfaces: Some(instance.interfaces.clone()),
            home,
            is_spare: instance.standby,
            role: if instance.standby { Role::Standby } else { Role::Active },
            ..Self::new(Seat { id, function: at, site, macs: instance.macs })
        }
    }

    fn inherit(&mut self, old: Self) {
        let role = match (old.is_spare, self.is_spare) {
            (_, false) => Role::Active,
            (false, true) => Role::Draining,
            (true, true) => old.role,
        };
        // What it passed as a bridge says nothing of it as a router.
        let watch = if old.seat.macs == self.seat.macs { old.watch } else { Watch::default() };
        let (interfaces, home) = (self.interfaces.take(), self.home.take());
        *self = Self { seat: self.seat, interfaces, home, is_spare: self.is_spare, role, watch, ..old };
    }

    pub fn learn(&mut self, server: usize, decides: bool, entry: &Entry) {
        if self.seat.site == Site::Server(server) {
            self.told = (entry.health, entry.has_shown_life);
            self.load = entry.load.into();
        }
        if decides && self.is_spare {
            self.role = entry.role;
        }
        if self.home.is_some() {
            self.elsewhere.retain(|&(other, _)| other != server);
            self.elsewhere.push((server, entry.connections));
        }
    }

    pub fn server(&self) -> Option<Arc<str>> {
        self.home.as_ref().map(|(_, name)| name.clone())
    }

    pub fn is_serving(&self) -> bool {
        self.role == Role::Active && !self.health.is_dead()
    }

    pub fn is_unused(&self) -> bool {
        self.connections == 0 && self.elsewhere.iter().all(|&(_, connections)| connections == 0)
    }

    pub fn has_shown_life(&self) -> bool {
        if let Site::Server(_) = self.seat.site { self.told.1 } else { self.watch.has_shown_life() }
    }
}

/// FNV-1a, which is the same in every build. No packet has a say in the names.
fn id_of<const N: usize>(names: [&str; N]) -> InstanceId {
    let bytes = names.into_iter().flat_map(|name| name.bytes().chain([0xff]));
    InstanceId(
        mix(bytes.fold(0xcbf2_9ce4_8422_2325, |sum, byte| (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))),
    )
}

/// The finisher of SplitMix64.
fn mix(value: u64) -> u64 {
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}
