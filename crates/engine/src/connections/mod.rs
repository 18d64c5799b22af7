//! One worker's connections.
//!
//! A packet's [`Key`] is [looked up](Connections::visit) in a zone, which updates the connection that it finds and
//! judges the packet against it. A connection is either *committed*, by `ct(commit)`, or only *observed*, because a
//! security action or a report needs it. To `ct()` an observed connection does not exist, so observing never changes
//! what a firewall lets through; a commit promotes it in place, with the data that detectors keep on it.
//!
//! Each connection has two [`Side`]s, and for each the tuple that its packets arrive with. Those are each other's
//! reverse unless something rewrites them, and NAT is no more than that: a packet from one side is given the reverse of
//! the other side's tuple.
//!
//! Connections lie in one array, at three cache lines each, of which an ordinary packet touches two. The [`index`] finds
//! them, [`expiry`] ends them, and [`quota`] and [`crowding`] share the room out.

mod commit;
mod crowding;
mod dossier;
mod entrance;
mod entry;
mod expiry;
mod held;
mod index;
mod key;
mod nat;
mod quota;
mod record;
mod side;
mod tcp;
mod visit;

use std::sync::Arc;

use weir_wire::{Tuple, prefetch};

pub use dossier::Evidence;
pub use entrance::Entrance;
pub use entry::{BUILT_IN_MARK, Connection, Handle, Standing};
pub use key::{Key, Role};
pub use quota::Quota;
pub use record::{Record, Terms};
pub use side::{Phase, Side};
pub use tcp::Window;
pub use visit::{Arrival, Visit};

use crate::budget::Budget;
use crate::hash::Keys;
use crate::security::Revisit;
use crate::{Ending, Event, Flow, Switch};
use crowding::Census;
use expiry::Expiry;
use held::Lending;
use index::Index;
use nat::Shortages;

pub struct Connections {
    switch: Arc<Switch>,
    worker: usize,
    keys: Keys,
    capacity: usize,
    slots: Vec<Connection>,
    free: Vec<u32>,
    index: Index,
    expiry: Expiry,
    /// Where the search for a connection to evict goes on.
    hand: usize,
    census: Census,
    removed_up_to: usize,
    /// Counts NAT's choices, so that they differ.
    choices: u64,
    shortages: Shortages,
    /// For what studies and detectors keep of their data.
    budget: Arc<Budget>,
    /// How connections are studied, if they are.
    learning: Option<Arc<weir_facts::Settings>>,
    pub opened: u64,
    pub evicted: u64,
    /// For the worker to collect.
    pub events: Vec<Event>,
    pub lending: Lending,
    /// That of the packet that is running, if the switch meters.
    pub entrance: Option<Entrance>,
}

impl Connections {
    pub fn new(switch: Arc<Switch>, worker: usize) -> Self {
        let capacity = switch.settings.max_connections.div_ceil(switch.settings.workers);
        let budget =
            Budget::new(switch.settings.inspection_memory / switch.settings.workers, Some(switch.settings.seed));
        Self {
            switch,
            worker,
            keys: Keys::random(),
            capacity,
            slots: Vec::new(),
            free: Vec::new(),
            index: Index::new(),
            expiry: Expiry::new(),
            hand: 0,
            census: Census::default(),
            removed_up_to: 0,
            choices: 0,
            shortages: Shortages::new(),
            budget,
            learning: None,
            opened: 0,
            evicted: 0,
            events: Vec::new(),
            lending: Lending::default(),
            entrance: None,
        }
    }

    /// An empty table that hashes as this one does, for a trace to work on.
    pub fn scratch(&self, switch: Arc<Switch>) -> Self {
        Self { keys: self.keys, ..Self::new(switch, 0) }
    }

    pub fn len(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    #[inline(always)]
    pub fn get(&self, slot: u32) -> &Connection {
        &self.slots[slot as usize]
    }

    #[inline(always)]
    pub fn get_mut(&mut self, slot: u32) -> &mut Connection {
        &mut self.slots[slot as usize]
    }

    #[inline(always)]
    pub fn get_with_budget(&mut self, slot: Option<u32>) -> (Option<&mut Connection>, &Arc<Budget>) {
        (slot.map(|slot| &mut self.slots[slot as usize]), &self.budget)
    }

    pub fn set_ingress_port(&mut self, slot: u32, port: u32) {
        let connection = &mut self.slots[slot as usize];
        let before = connection.payer();
        connection.set_ingress_port(port);
        if let Some((before, after)) = before.zip(connection.payer()) {
            self.switch.quota.transfer(before, after);
        }
    }

    /// The same for both directions, and for every zone.
    #[inline(always)]
    pub fn hash(&self, tuple: &Tuple) -> u64 {
        self.keys.tuple(tuple)
    }

    /// The first of two steps that load what a lookup will need.
    #[inline(always)]
    pub fn prefetch_index(&self, hash: u64, zone: u16) {
        self.index.prefetch(index::tag(hash, zone));
    }

    /// The second step. Returns the slot that most likely holds the connection.
    #[inline(always)]
    pub fn prefetch_connection(&self, hash: u64, zone: u16) -> Option<u32> {
        let slot = self.index.search(index::tag(hash, zone), Some)?;
        self.prefetch_slot(slot)
    }

    #[inline(always)]
    pub fn prefetch_slot(&self, slot: u32) -> Option<u32> {
        let connection = self.slots.get(slot as usize)?;
        prefetch(connection);
        prefetch(&connection.traffic);
        Some(slot)
    }

    #[inline(always)]
    pub fn find(&self, tuple: &Tuple, hash: u64, zone: u16) -> Option<(u32, Side)> {
        self.index.search(
            index::tag(hash, zone),
            #[inline(always)]
            |slot| Some((slot, self.get(slot).side_of(tuple, zone)?)),
        )
    }

    pub fn forget_index(&mut self) {
        self.index = Index::new();
    }

    pub fn forget_shortcuts(&mut self) {
        self.slots.iter_mut().for_each(Connection::forget_shortcuts);
    }

    /// Up to `limit` slots from `start` on, and where to go on if there are more.
    pub fn page(&self, start: usize, limit: usize, now: u64) -> (Vec<Flow>, Option<usize>) {
        let (page, next) = self.live_page(start, limit, now);
        (page.filter(|(_, one)| !one.is_built_in()).map(|(_, one)| one.flow()).collect(), next)
    }

    pub fn live_page(
        &self,
        start: usize,
        limit: usize,
        now: u64,
    ) -> (impl Iterator<Item = (u32, &Connection)>, Option<usize>) {
        let end = start.saturating_add(limit.max(1));
        let page = self.slots.iter().enumerate().take(end).skip(start).map(|(slot, one)| (slot as u32, one));
        (page.filter(move |(_, one)| one.is_live() && !one.has_expired(now)), (end < self.slots.len()).then_some(end))
    }

    /// The same for the slots and labels of those that have one. What a tier holds may only seem to have expired.
    pub fn page_of_labelled(&self, start: usize, limit: usize) -> (impl Iterator<Item = (u32, u128)>, Option<usize>) {
        let (page, next) = self.live_page(start, limit, 0);
        (page.map(|(slot, one)| (slot, one.ct_label())).filter(|&(_, label)| label != 0), next)
    }

    /// Copies the connection that `live` has for a key, unless this table has its own.
    pub fn import(&mut self, live: &Connections, tuple: &Tuple, zone: u16) {
        let hash = self.hash(tuple);
        if let (None, Some((slot, _))) = (self.find(tuple, hash, zone), live.find(tuple, hash, zone)) {
            let slot = self.insert(live.get(slot).copy(), hash);
            self.schedule(slot);
        }
    }

    pub fn deadline(&self) -> u64 {
        self.expiry.deadline()
    }

    /// Ends connections whose time is up. It stops after a bounded amount of work, and the deadline then says so.
    pub fn expire(&mut self, now: u64) {
        for slot in self.expiry.take_due(now) {
            if self.get(slot).is_held() {
                self.catch_up(slot);
            }
            if self.get(slot).has_expired(now) { self.remove(slot, Ending::Timeout) } else { self.schedule(slot) }
        }
    }

    /// Ends some thousands of connections, in the order of their slots, but none that is held. True after the last.
    pub fn remove_some(&mut self) -> bool {
        let end = self.slots.len().min(self.removed_up_to + 4096);
        for slot in self.removed_up_to as u32..end as u32 {
            if self.get(slot).is_live() && !self.get(slot).is_held() {
                self.remove(slot, Ending::Shutdown);
            }
        }
        self.removed_up_to = if end < self.slots.len() { end } else { 0 };
        self.removed_up_to == 0
    }

    #[inline]
    fn schedule(&mut self, slot: u32) {
        self.expiry.schedule(slot, self.get(slot).expires());
    }

    /// There must be room, and it must be [scheduled](Self::schedule) next. `hash` is that of its first tuple.
    #[inline]
    fn insert(&mut self, connection: Connection, hash: u64) -> u32 {
        let slot = match self.free.pop() {
            Some(slot) => {
                self.slots[slot as usize] = connection;
                slot
            }
            None => {
                if self.slots.is_empty() {
                    self.reserve();
                }
                self.slots.push(connection);
                self.slots.len() as u32 - 1
            }
        };
        self.link(slot, hash);
        slot
    }

    /// Memory that is never touched costs nothing, and the table then never has to move. Where the process may not have
    /// that much, and half as much again for the index and the rest, the table is full sooner.
    #[cold]
    fn reserve(&mut self) {
        let fits = |slots| std::hint::black_box(&mut Vec::<Connection>::new()).try_reserve_exact(slots).is_ok();
        while self.capacity > 1 && !fits(self.capacity + self.capacity / 2) {
            self.capacity /= 2;
        }
        let _ = self.slots.try_reserve_exact(self.capacity);
    }

    fn remove(&mut self, slot: u32, ending: Ending) {
        self.recall(slot);
        self.conclude(slot);
        let (settings, connection) = (&self.switch.settings, self.get(slot));
        let is_wanted = self.switch.has_flow_events() || settings.decisions && connection.judgement().is_some();
        if is_wanted && !connection.is_built_in() {
            self.events.push(Event::Flow(connection.flow(), ending));
        }
        self.vacate(slot);
    }

    /// Ends a connection before its time.
    pub fn end(&mut self, slot: u32) {
        self.remove(slot, Ending::Forced);
    }

    /// Takes back a connection that the packet now running has opened, as if it had not.
    pub fn unopen(&mut self, slot: u32) {
        self.conclude(slot);
        self.opened -= 1;
        self.vacate(slot);
    }

    fn vacate(&mut self, slot: u32) {
        self.unlink(slot);
        self.release_quota(slot);
        for listing in self.slots[slot as usize].retire() {
            self.switch.owners.withdraw(listing);
        }
        self.expiry.cancel(slot);
        self.free.push(slot);
    }

    fn link(&mut self, slot: u32, hash: u64) {
        let connection = &self.slots[slot as usize];
        self.index.insert(index::tag(hash, connection.zone), slot);
        if let Some(second) = connection.rewritten_tuple() {
            self.index.insert(index::tag(self.keys.tuple(second), connection.zone), slot);
        }
    }

    fn unlink(&mut self, slot: u32) {
        let connection = &self.slots[slot as usize];
        for tuple in [Some(&connection.tuple(Side::First)), connection.rewritten_tuple()].into_iter().flatten() {
            self.index.remove(index::tag(self.keys.tuple(tuple), connection.zone), slot);
        }
    }

    fn release_quota(&mut self, slot: u32) {
        if let Some(source) = self.slots[slot as usize].discharge() {
            self.switch.quota.release(source);
        }
    }
}

impl Revisit for Connections {
    fn connection(&self, handle: Handle) -> Option<&Connection> {
        self.slots.get(handle.slot as usize).filter(|found| found.is_live() && found.handle(handle.slot) == handle)
    }
}
