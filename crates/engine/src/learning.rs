//! The MAC table behind the `normal` action.
//!
//! All workers share it. It is set-associative, so readers take no lock and its size is fixed. Only a new or moved
//! address takes the writers' lock. In a full set, a new address replaces one from the port that holds the most, so a
//! host that invents addresses pushes out its own.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};

use weir_wire::locks::lock;
use weir_wire::numbers::VLAN_ID;
use weir_wire::{Field, FlowKey, mac};

use crate::hash::Keys;
use crate::{Normal, SECOND};

const SETS: usize = 8192;
const WAYS: usize = 4;
const MAX_AGE_SECONDS: u32 = 300;

const GROUP_BIT: u64 = 1 << 40;
/// IEEE 802.1D keeps the sixteen addresses from this one on for a single link.
const LINK_LOCAL: u64 = 0x0180_c200_0000;

/// A MAC address in a VLAN. Never 0, which marks an empty slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Station(u64);

/// The sender and the receiver of a frame. A router is no station.
pub type Stations = [Option<Station>; 2];

/// What a learning switch reads of a frame.
#[derive(Clone, Copy)]
pub struct Link {
    pub src: u64,
    pub dst: u64,
    pub vlan: u16,
}

impl Link {
    #[inline]
    pub fn of(key: &FlowKey) -> Self {
        let [src, dst, vlan] = [Field::EthSrc, Field::EthDst, Field::VlanTci].map(|field| key.get(field) as u64);
        Self { src, dst, vlan: vlan as u16 }
    }

    #[inline]
    pub fn is_reserved(&self) -> bool {
        self.src & GROUP_BIT != 0 || self.dst & !0xf == LINK_LOCAL
    }
}

#[derive(Default)]
struct Slot {
    station: AtomicU64,
    /// The port, and the second in which the station was last seen.
    place: AtomicU64,
}

impl Slot {
    fn place(&self) -> (u32, u32) {
        let place = self.place.load(Ordering::Acquire);
        ((place >> 32) as u32, place as u32)
    }

    fn holds(&self, station: Station) -> bool {
        self.station.load(Ordering::Acquire) == station.0
    }

    fn is_empty(&self) -> bool {
        self.holds(Station(0))
    }
}

#[derive(Default)]
#[repr(align(64))]
struct Set([Slot; WAYS]);

pub struct MacTable {
    keys: Keys,
    sets: OnceLock<Box<[Set]>>,
    /// The slots that each port holds. Its lock is the writers'.
    held: Mutex<HashMap<u32, usize>>,
    arrivals: AtomicU64,
}

impl MacTable {
    pub fn new() -> Self {
        Self { keys: Keys::random(), sets: OnceLock::new(), held: Mutex::default(), arrivals: AtomicU64::new(0) }
    }

    /// The sender and the receiver. A station has no room for its domain, so each domain has a secret that scrambles it.
    #[inline]
    pub fn stations(&self, Link { src, dst, vlan }: Link, domain: u16) -> [Station; 2] {
        let secret = if domain == 0 { 0 } else { self.keys.word(self.keys.word(0, domain.into()), 0) };
        [src, dst].map(|mac| Station(1 << 63 | (u64::from(vlan & VLAN_ID) << 48 | mac) ^ secret))
    }

    /// The same, as `normal` sees them.
    #[inline]
    pub fn stations_for(&self, link: Link, normal: Normal) -> Stations {
        let ([sender, receiver], router) = (self.stations(link, normal.domain), normal.router.map(mac::bits));
        [(router != Some(link.src)).then_some(sender), (router != Some(link.dst)).then_some(receiver)]
    }

    /// How often a station has appeared or moved.
    pub fn arrivals(&self) -> u64 {
        self.arrivals.load(Ordering::Acquire)
    }

    #[inline]
    pub fn port_of(&self, station: Station, now: u64) -> Option<u32> {
        let slot = self.set(station).iter().find(|slot| slot.holds(station))?;
        let (port, seen) = slot.place();
        // The slot may have changed hands between the two reads.
        (slot.holds(station) && is_fresh(seen, now)).then_some(port)
    }

    #[inline]
    pub fn learn(&self, station: Station, port: u32, now: u64) {
        let place = |second: u32| u64::from(port) << 32 | u64::from(second);
        match self.set(station).iter().find(|slot| slot.holds(station)).map(|slot| (slot, slot.place())) {
            Some((_, (known, seen))) if known == port && seen >= second(now) => {}
            Some((slot, (known, seen))) if known == port => {
                // If this fails, another worker has refreshed the slot or taken it.
                let _ =
                    slot.place.compare_exchange(place(seen), place(second(now)), Ordering::AcqRel, Ordering::Relaxed);
            }
            _ => self.insert(station, port, place(second(now)), now),
        }
    }

    pub fn forget_port(&self, port: u32) {
        let mut held = lock(&self.held);
        let slots = self.sets.get().into_iter().flatten().flat_map(|set| &set.0);
        slots.filter(|slot| slot.place().0 == port).for_each(|slot| slot.station.store(0, Ordering::Release));
        held.remove(&port);
    }

    fn insert(&self, station: Station, port: u32, place: u64, now: u64) {
        let mut held = lock(&self.held);
        let set = self.set(station);
        let share = |port: u32| held.get(&port).copied().unwrap_or(0);
        let own = set.iter().find(|slot| slot.holds(station));
        let unused = || set.iter().find(|slot| slot.is_empty() || !is_fresh(slot.place().1, now));
        let greediest = || {
            let slot = set.iter().max_by_key(|slot| (share(slot.place().0), !slot.place().1))?;
            (share(slot.place().0) >= share(port)).then_some(slot)
        };
        let Some(slot) = own.or_else(unused).or_else(greediest) else { return };
        if !slot.is_empty() {
            held.entry(slot.place().0).and_modify(|count| *count = count.saturating_sub(1));
        }
        *held.entry(port).or_default() += 1;
        if own.is_none() {
            slot.station.store(0, Ordering::Release);
        }
        slot.place.store(place, Ordering::Release);
        slot.station.store(station.0, Ordering::Release);
        self.arrivals.fetch_add(1, Ordering::Release);
    }

    #[inline]
    fn set(&self, station: Station) -> &[Slot; WAYS] {
        let sets = self.sets.get_or_init(|| (0..SETS).map(|_| Set::default()).collect());
        &sets[self.keys.word(0, station.0) as usize % SETS].0
    }
}

fn second(now: u64) -> u32 {
    (now / SECOND) as u32
}

fn is_fresh(seen: u32, now: u64) -> bool {
    second(now).saturating_sub(seen) < MAX_AGE_SECONDS
}
