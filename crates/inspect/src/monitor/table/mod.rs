//! A gauge for each address, within limits, and the list of those that are over a threshold.

mod alarms;
mod reading;
mod room;
#[cfg(test)]
mod tests;

use indexmap::IndexMap;
use weir_engine::NEVER;
use weir_engine::security::By;
use weir_wire::{Address, Tuple};

pub use alarms::Alarms;

use super::abroad::{Abroad, Levels};
use super::{Gauge, Keyed, Lease, Sample, Shape};

const MAX_KEYS: usize = 100_000;
/// While memory lasts, a gauge keeps this many items even if no threshold is so high, for the value in its alerts.
const GENEROUS_ITEMS: usize = 1 << 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Key {
    pub address: Address,
    pub port: Option<u16>,
}

impl Key {
    /// None if the packet lacks the address.
    #[inline]
    pub fn of(by: By, tuple: Option<&Tuple>, port: Option<u16>) -> Option<Self> {
        let address = match by {
            By::All => Address::default(),
            By::Source => tuple?.src,
            By::Destination => tuple?.dst,
        };
        Some(Self { address, port })
    }
}

/// The range of the thresholds that a table is tested against.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Thresholds {
    pub lowest: f64,
    pub highest: f64,
}

pub struct Table<G> {
    shape: Shape,
    thresholds: Thresholds,
    slot: u64,
    gauges: IndexMap<Key, G, Keyed>,
    alarms: Alarms,
    /// The bytes that the gauges have allocated.
    spilled: usize,
    /// Room is made before the table holds more than this.
    allowance: usize,
    lease: Lease,
    evictions: u64,
    next_sweep: u64,
    /// Only in a fabric.
    abroad: Option<Box<Abroad>>,
}

impl<G: Gauge> Table<G> {
    /// With the hash and the position that the index keeps.
    const KEY_BYTES: usize = size_of::<(Key, G)>() + 24;

    pub fn new(shape: Shape, thresholds: Thresholds) -> Self {
        Self {
            shape,
            thresholds,
            slot: 0,
            gauges: IndexMap::default(),
            alarms: Alarms::default(),
            spilled: 0,
            allowance: 0,
            lease: Lease::default(),
            evictions: 0,
            next_sweep: NEVER,
            abroad: None,
        }
    }

    pub fn alarms(&self) -> &Alarms {
        &self.alarms
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    pub fn thresholds(&self) -> Thresholds {
        self.thresholds
    }

    /// The alarms of its own keys, without those that stand for all of an address's ports.
    pub fn raised(&self) -> impl Iterator<Item = (Key, f64)> {
        self.alarms.levels.iter().filter(|(key, _)| self.gauges.contains_key(*key)).map(|(&key, &level)| (key, level))
    }

    /// From now on its samples are collected for other switches too, and no key is taken to be below these levels.
    pub fn go_abroad(&mut self, levels: Levels) -> &mut Abroad {
        if self.abroad.get_or_insert_default().levels != levels {
            self.abroad.get_or_insert_default().levels = levels;
            self.review(self.alarms.levels.keys().copied().collect());
        }
        self.abroad.get_or_insert_default()
    }

    /// When [`Table::sweep`] has something to do.
    pub fn next_sweep(&self) -> u64 {
        self.next_sweep
    }

    /// What can be added to a key in the present slot without raising an alarm.
    pub fn room(&mut self, key: &Key) -> u64 {
        let threshold = self.thresholds.lowest;
        self.current(key).map_or(0, |gauge| gauge.room(threshold))
    }

    pub fn set_thresholds(&mut self, thresholds: Thresholds) {
        if std::mem::replace(&mut self.thresholds, thresholds) != thresholds {
            self.review(self.gauges.keys().copied().collect());
        }
    }

    /// A slot that is not later than the present one changes nothing.
    pub fn advance(&mut self, slot: u64) {
        if slot > self.slot {
            self.slot = slot;
            self.review_alarms();
        }
    }

    /// The table must have advanced to the slot, or past it.
    #[inline]
    pub fn add(&mut self, slot: u64, key: Key, sample: Sample) {
        if self.gauges.is_empty() {
            self.gauges.reserve_exact(1);
            self.plan_sweep();
        }
        if let Some(abroad) = &mut self.abroad {
            abroad.collect(slot, key, sample);
        }
        let enough = self.enough_items().max(GENEROUS_ITEMS);
        let gauge = self.gauges.entry(key).or_default();
        self.spilled -= gauge.spilled();
        gauge.advance(self.slot, &self.shape);
        gauge.add(slot, sample, &self.shape);
        gauge.trim(enough);
        self.spilled += gauge.spilled();
        if gauge.level() > self.thresholds.lowest {
            let level = gauge.level();
            self.raise(key, level);
        }
        if self.gauges.len() > MAX_KEYS || self.bytes() > self.allowance {
            self.make_room();
        }
    }

    #[inline]
    fn bytes(&self) -> usize {
        self.gauges.len() * Self::KEY_BYTES + self.spilled
    }

    #[inline]
    fn enough_items(&self) -> usize {
        (self.thresholds.highest as usize).saturating_add(1)
    }

    fn current(&mut self, key: &Key) -> Option<&G> {
        let gauge = self.gauges.get_mut(key)?;
        self.spilled -= gauge.spilled();
        gauge.advance(self.slot, &self.shape);
        self.spilled += gauge.spilled();
        Some(gauge)
    }

    fn level_abroad(&self, key: &Key) -> f64 {
        self.abroad.as_ref().and_then(|abroad| abroad.levels.get(key).copied()).unwrap_or(0.0)
    }

    #[inline(never)]
    fn raise(&mut self, key: Key, level: f64) {
        self.alarms.raise(key, level.max(self.level_abroad(&key)));
    }

    fn review_alarms(&mut self) {
        if !self.alarms.levels.is_empty() {
            self.review(self.alarms.levels.keys().copied().collect());
        }
    }

    /// Makes the alarms anew, from those of these keys that are over the lowest threshold now.
    fn review(&mut self, keys: Vec<Key>) {
        self.alarms = self.alarms.successor();
        for (&key, &level) in self.abroad.iter().flat_map(|abroad| &abroad.levels) {
            self.alarms.raise(key, level);
        }
        for key in keys {
            if let Some(level) = self.current(&key).map(G::level).filter(|&level| level > self.thresholds.lowest) {
                self.raise(key, level);
            }
        }
        self.alarms.levels.shrink_to(self.alarms.levels.len() * 2);
    }
}
