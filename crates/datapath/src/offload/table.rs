//! The kernel's table of connections, which all workers share.
//!
//! Its slots are mapped into the daemon, so reading a connection's progress or recalling it takes no system call. Only
//! adding and removing keys does. A slot belongs to one worker from [`Table::install`] to [`Table::vacate`].

use std::collections::{HashSet, VecDeque};
use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::sync::{Arc, Mutex};

use libbpf_rs::{MapCore, MapFlags};
use weir_engine::tier::{Progress, Tier};
use weir_engine::{Record, Traffic, Window};
use zerocopy::{FromZeros, IntoBytes};

use super::layout::{Config, Counters, Entry, Slot, VERSION, gate, state};
use super::peers::Peers;
use super::programs::{Maps, failure};
use crate::clock::Clock;
use crate::kernel::mapping::{Shareable, SharedArray};
use crate::lock;

#[allow(unsafe_code)]
// SAFETY: it is made of atomic integers.
unsafe impl Shareable for Slot {}

pub struct Table {
    pub maps: Maps,
    slots: SharedArray<Slot>,
    used: SharedArray<AtomicU8>,
    clock: Clock,
    /// The longest free first, so that a program that was still reading a slot has long finished.
    free: Mutex<VecDeque<u32>>,
    peers: Mutex<Peers>,
}

impl Table {
    /// For maps that have just been made. It reads no slot, since each page of them would cost a fault.
    pub fn empty(maps: Maps, clock: Clock) -> io::Result<Self> {
        let places = maps.places() as usize;
        let (slots, used) =
            (SharedArray::new(maps.slots.as_fd(), places)?, SharedArray::new(maps.used.as_fd(), places)?);
        let free = Mutex::new((0..maps.places()).collect());
        Ok(Self { maps, slots, used, clock, free, peers: Mutex::default() })
    }

    /// Whatever an earlier daemon had half added or half removed is cleared away.
    pub fn open(maps: Maps, clock: Clock) -> io::Result<Self> {
        let table = Self { free: Mutex::default(), ..Self::empty(maps, clock)? };
        let mut kept = HashSet::new();
        for (place, slot) in (0..).zip(&*table.slots) {
            if slot.state.load(SeqCst) == state::ACTIVE && slot.record().is_some() {
                for entry in slot.entries().iter().flatten() {
                    kept.insert(entry.key.as_bytes().to_vec());
                    lock(&table.peers).add(&table.maps.peers, entry);
                }
            } else {
                if table.is_active(place) {
                    slot.state.store(state::VACANT, SeqCst);
                }
                lock(&table.free).push_back(place);
            }
        }
        let stale: Vec<_> = table.maps.index.keys().filter(|key| !kept.contains(key)).collect();
        stale.iter().try_for_each(|key| table.maps.index.delete(key)).map_err(failure)?;
        lock(&table.peers).remove_strangers(&table.maps.peers);
        Ok(table)
    }

    /// Says what to do while no daemon runs. `ports` are interfaces.
    pub fn configure(&self, fails_open: bool, ports: impl Iterator<Item = u32>) -> io::Result<()> {
        let mut config = Config { version: VERSION, fails_open: fails_open.into(), ..Config::new_zeroed() };
        config.port_count = config.ports.iter_mut().zip(ports).map(|(place, port)| *place = port).count() as u32;
        self.maps.config.update(&[0; 4], config.as_bytes(), MapFlags::ANY).map_err(failure)
    }

    #[inline]
    pub fn slot(&self, place: u32) -> &Slot {
        &self.slots[place as usize]
    }

    pub fn is_active(&self, place: u32) -> bool {
        self.slot(place).state.load(SeqCst) == state::ACTIVE
    }

    pub fn active_places(&self) -> impl Iterator<Item = u32> {
        (0..self.maps.places()).filter(|&place| self.is_active(place))
    }

    /// The gates start closed. None if there is no room, or a key still leads to a recalled connection.
    pub fn install(&self, record: &Record, entries: [Option<Entry>; 2]) -> Option<u32> {
        let place = lock(&self.free).pop_front()?;
        let (slot, Progress { traffic, windows, last_seen }) = (self.slot(place), record.progress());
        slot.set_terms(&record.terms());
        slot.set_record(record);
        slot.last_seen.store(self.clock.to_monotonic(last_seen), Relaxed);
        for (at, (side, window)) in slot.sides.iter().zip(windows).enumerate() {
            let Entry { key, treatment } = entries[at].unwrap_or_default();
            slot.keys[at].set(&key);
            side.treatment.set(&treatment);
            store(&slot.engine_share[at], traffic[at]);
            store(&side.counters, Traffic::default());
            let words = side.window.iter().zip([window.end, window.limit, window.largest_offer]);
            words
                .chain([(&side.gate, gate::CLOSED), (&side.shed, 0)])
                .for_each(|(word, value)| word.store(value, Relaxed));
        }
        let mut added = Vec::new();
        for (number, entry) in (2 * place..).zip(&entries).filter_map(|(number, entry)| Some((number, entry.as_ref()?)))
        {
            if self.maps.index.update(entry.key.as_bytes(), number.as_bytes(), MapFlags::NO_EXIST).is_err() {
                added.into_iter().for_each(|entry| self.remove_key(entry));
                lock(&self.free).push_back(place);
                return None;
            }
            added.push(entry);
        }
        added.into_iter().for_each(|entry| lock(&self.peers).add(&self.maps.peers, entry));
        slot.state.store(state::ACTIVE, SeqCst);
        Some(place)
    }

    pub fn vacate(&self, place: u32) {
        let slot = self.slot(place);
        slot.state.store(state::VACANT, SeqCst);
        for entry in slot.entries().iter().flatten() {
            self.remove_key(entry);
            lock(&self.peers).remove(&self.maps.peers, entry);
        }
        lock(&self.free).push_back(place);
    }

    fn remove_key(&self, entry: &Entry) {
        // It fails only for a key that is not there.
        let _ = self.maps.index.delete(entry.key.as_bytes());
    }

    /// The connection in a place, as far as it has come.
    pub fn record(&self, place: u32) -> Option<Record> {
        let (slot, mut progress) = (self.slot(place), self.progress(place));
        progress.traffic.iter_mut().zip(&slot.engine_share).for_each(|(all, share)| *all += load(share));
        let mut record = slot.record()?;
        record.set_progress(&progress);
        Some(record)
    }

    /// Without the traffic that the kernel has counted.
    pub fn engine_progress(&self, place: u32) -> Progress {
        Progress { traffic: self.slot(place).engine_share.each_ref().map(load), ..self.progress(place) }
    }

    /// The places that have counted a packet since they were last taken, and for which `is_own` holds.
    pub fn take_used(&self, is_own: impl Fn(u32) -> bool) -> impl Iterator<Item = u32> {
        let is_taken = move |&(place, flag): &(u32, &AtomicU8)| {
            flag.load(Relaxed) != 0 && is_own(place) && flag.swap(0, SeqCst) != 0
        };
        (0..).zip(&*self.used).filter(is_taken).map(|(place, _)| place)
    }

    pub fn progress(&self, place: u32) -> Progress {
        let slot = self.slot(place);
        let window = |[end, limit, largest_offer]: [u32; 3]| Window { end, limit, largest_offer };
        Progress {
            traffic: slot.sides.each_ref().map(|side| load(&side.counters)),
            windows: slot.sides.each_ref().map(|side| window(side.window.each_ref().map(|word| word.load(SeqCst)))),
            last_seen: self.clock.of_monotonic(slot.last_seen.load(Relaxed)),
        }
    }

    pub fn recall(&self, place: u32) {
        if self.is_active(place) {
            self.slot(place).recalled_at.store(self.clock.to_monotonic(self.clock.now()), SeqCst);
            self.slot(place).state.store(state::RECALLED, SeqCst);
        }
    }
}

/// The engine's view of the table.
pub struct KernelTier(pub Arc<Table>);

impl Tier for KernelTier {
    fn progress(&self, place: u32) -> Progress {
        self.0.progress(place)
    }

    fn share(&self, place: u32, progress: &Progress) {
        let slot = self.0.slot(place);
        slot.last_seen.fetch_max(self.0.clock.to_monotonic(progress.last_seen), Relaxed);
        for (at, (side, window)) in slot.sides.iter().zip(progress.windows).enumerate() {
            store(&slot.engine_share[at], progress.traffic[at]);
            side.window
                .iter()
                .zip([window.end, window.limit, window.largest_offer])
                .for_each(|(word, to)| advance(word, to));
        }
    }

    fn recall(&self, place: u32) {
        self.0.recall(place);
    }
}

/// Moves a sequence number forward, and never back.
fn advance(word: &AtomicU32, to: u32) {
    let _ = word.fetch_update(SeqCst, SeqCst, |old| (to.wrapping_sub(old) as i32 > 0).then_some(to));
}

fn load(counters: &Counters) -> Traffic {
    Traffic { packets: counters.packets.load(SeqCst), bytes: counters.bytes.load(SeqCst) }
}

fn store(counters: &Counters, traffic: Traffic) {
    counters.packets.store(traffic.packets, Relaxed);
    counters.bytes.store(traffic.bytes, Relaxed);
}
