//! The packets that are in chains at this switch, and their order.
//!
//! A journey has *duties* here: to hand the packet to a node, or to share a node's result with other servers. The
//! journeys of one connection form a *lane*, in which none does a duty that the one ahead still owes. A packet that a
//! later one has overtaken inside a function is presumed dropped, and is *excused*: nothing waits for it from there on.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use foldhash::HashMap;
use weir_wire::{Meta, Tunnel};

use super::Destination;
use super::course::{Course, MAX_NODES, Node, Nodes, has};
use super::list::{Id, Links, List, Slab};
use crate::members;

/// Sources are counted in this many groups, by a keyed hash.
pub const SOURCES: usize = 4096;

/// Two bits for each node.
pub type Duties = u128;

pub const fn hand_to(node: usize) -> Duties {
    1 << (2 * node)
}

pub const fn share(node: usize) -> Duties {
    2 << (2 * node)
}

/// Those of a node and all later ones.
pub const fn onwards(node: usize) -> Duties {
    !0 << (2 * node)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit {
    pub to: Destination,
    pub queue: u32,
    pub tunnel: Tunnel,
    /// It came for a function's own address, and so for a MAC address that no host has.
    pub is_misaddressed: bool,
}

/// The server at which a packet leaves its chain, and the one at which it came in.
///
/// If they are the same, that server knows the exit. Otherwise the packet goes to the engine, as if by their trunk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ending {
    pub server: u8,
    pub from: u8,
}

/// All that the servers on a packet's way must agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    /// With the server at which it started, this is its identity.
    pub serial: u64,
    pub connection: u64,
    /// Made by the server at which it started.
    pub lane: u64,
    /// The entry, or the function that made the packet.
    pub start: usize,
    pub is_parallel: bool,
    pub ending: Ending,
    /// The server of each node.
    pub hosts: [u8; MAX_NODES],
}

impl Default for Ticket {
    fn default() -> Self {
        let ending = Ending::default();
        Self { serial: 0, connection: 0, lane: 0, start: 0, is_parallel: false, ending, hosts: [0; MAX_NODES] }
    }
}

impl Ticket {
    pub fn identity(&self) -> (u8, u64) {
        (self.hosts[self.start], self.serial)
    }
}

/// A version for each node.
pub struct Slots(pub [Id; MAX_NODES]);

impl Default for Slots {
    fn default() -> Self {
        Self([0; MAX_NODES])
    }
}

#[derive(Default)]
pub struct Journey {
    pub course: Arc<Course>,
    pub ticket: Ticket,
    pub lane: u64,
    pub connection: Id,
    /// As the packet came in, if that was here.
    pub meta: Meta,
    pub exits: Vec<Exit>,
    /// The versions that it owns, and which of them went into each node and came out of it.
    pub versions: Vec<Id>,
    pub inputs: Slots,
    pub results: Slots,
    pub progress: Progress,
    /// The group of its source, and what it counts for there.
    pub charge: (usize, usize),
    pub moved_at: u64,
    pub due: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub owed: Duties,
    pub excused: Duties,
    /// Those whose results are here, and those whose results other servers are to send.
    pub done: Nodes,
    pub awaited: Nodes,
    /// The functions that have it, those in front of which it is held, and those that it is presumed to have died in.
    pub inside: Nodes,
    pub held: Nodes,
    pub overtaken: Nodes,
    pub is_lost: bool,
    pub is_live: bool,
    pub is_spanning: bool,
    is_in_lane: bool,
}

impl Journey {
    pub fn node(&self, node: usize) -> &Node {
        &self.course.nodes(self.ticket.is_parallel)[node]
    }

    /// The servers that need a node's result.
    pub fn takers(&self, node: usize) -> u64 {
        let until_stop = !(!1 << self.course.stop(self.ticket.start));
        members(self.node(node).before & until_stop).fold(0, |all, later| all | 1 << self.ticket.hosts[later])
    }

    /// Works out what it owes here, and what it needs from elsewhere.
    pub fn assign(&mut self, here: u8) {
        let (start, mut owed, mut awaited) = (self.ticket.start, 0, 0);
        for node in start..=self.course.stop(start) {
            let takers = self.takers(node);
            if self.ticket.hosts[node] == here {
                owed |= if node > start { hand_to(node) } else { 0 };
                owed |= if takers & !(1 << here) != 0 { share(node) } else { 0 };
            } else {
                awaited |= u64::from(has(takers, here.into())) << node;
                self.progress.is_spanning = true;
            }
        }
        (self.progress.owed, self.progress.awaited) = (owed, awaited);
    }

    /// Whether later packets wait for it while a function has it. They do unless that is where it may be dropped.
    fn is_waited_for_in(&self, node: usize) -> bool {
        self.node(node).beside != 0 && !self.course.step(node).profile.drops
    }
}

#[derive(Default)]
pub struct Journeys {
    all: Slab<Journey>,
    lanes: HashMap<u64, List>,
    order: Links,
    /// Those that may be able to go on.
    pub ready: VecDeque<Id>,
}

impl Journeys {
    pub fn take(&mut self) -> Id {
        self.all.take()
    }

    pub fn free(&mut self, id: Id) {
        self[id].progress = Progress::default();
        self.all.free(id);
    }

    pub fn count(&self) -> usize {
        self.all.used()
    }

    /// Results from different servers arrive in any order, so its place is not always at the end.
    pub fn line_up(&mut self, id: Id) {
        const FURTHEST: usize = 1024;
        let (lane, serial) = (self[id].lane, self[id].ticket.serial);
        let lane = self.lanes.entry(lane).or_default();
        let is_ahead = |&(passed, other): &(usize, Id)| self.all[other].ticket.serial < serial || passed == FURTHEST;
        let previous = self.order.backwards(*lane).enumerate().find(is_ahead).map(|(_, other)| other);
        self.order.insert(lane, previous, id);
        self[id].progress.is_in_lane = true;
    }

    /// A packet that is first heard of after a later one may have been overtaken already.
    pub fn catch_up(&mut self, id: Id) {
        if let Some(behind) = self.order.next(id).map(|behind| &self[behind]) {
            let Progress { done, overtaken, .. } = behind.progress;
            let passed = members(done).fold(done | overtaken, |all, node| all | behind.node(node).ancestors);
            self.excuse(id, self[id].progress.awaited & passed);
        }
    }

    pub fn has_turn(&self, id: Id, duty: Duties) -> bool {
        for ahead in std::iter::successors(self.ahead_of(id), |&ahead| self.ahead_of(ahead)).map(|id| &self[id]) {
            // After a reload, the same node may be another function.
            if ahead.course.fingerprint != self[id].course.fingerprint {
                return false;
            }
            if ahead.progress.excused & duty == 0 {
                return ahead.progress.owed & duty == 0;
            }
        }
        true
    }

    /// The packet has come out of `node`, here or at another server. Excuses those that should have been first.
    pub fn overtake(&mut self, id: Id, node: usize) {
        let passed = self[id].node(node).ancestors | 1 << node;
        let mut next = self.ahead_of(id);
        while let Some(ahead) = next {
            next = self.ahead_of(ahead);
            let journey = &self[ahead];
            // That one has excused the rest, when it came by the same way.
            if has(journey.progress.done, node) && journey.ticket.is_parallel == self[id].ticket.is_parallel {
                return;
            }
            let is_inside = has(journey.progress.inside, node) && !journey.is_waited_for_in(node);
            self.excuse(ahead, journey.progress.awaited & passed | u64::from(is_inside) << node);
        }
    }

    /// After it has done or lost a duty: wakes those behind it, and leaves the lane if nothing can wait for it.
    pub fn make_way(&mut self, id: Id) {
        let Progress { owed, excused, is_in_lane, .. } = self[id].progress;
        if !is_in_lane {
            return;
        }
        let mut next = self.order.next(id);
        while let Some(behind) = next {
            self.ready.push_back(behind);
            next = self.order.next(behind).filter(|_| self[behind].progress.excused != 0);
        }
        let key = self[id].lane;
        if let Some(lane) = self.lanes.get_mut(&key).filter(|_| owed & !excused == 0) {
            self.order.remove(lane, id);
            if lane.is_empty() {
                self.lanes.remove(&key);
            }
            self[id].progress.is_in_lane = false;
        }
    }

    fn excuse(&mut self, id: Id, missed: Nodes) {
        if let Some(first) = members(missed).next() {
            self[id].progress.overtaken |= missed;
            self[id].progress.excused |= onwards(first);
            self.make_way(id);
        }
    }

    fn ahead_of(&self, id: Id) -> Option<Id> {
        self[id].progress.is_in_lane.then(|| self.order.previous(id)).flatten()
    }
}

impl Index<Id> for Journeys {
    type Output = Journey;
    fn index(&self, id: Id) -> &Journey {
        &self.all[id]
    }
}

impl IndexMut<Id> for Journeys {
    fn index_mut(&mut self, id: Id) -> &mut Journey {
        &mut self.all[id]
    }
}
