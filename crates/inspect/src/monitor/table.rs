//! A gauge for each address, within limits, and the list of those that are over a threshold.
//!
//! A full table evicts the lighter half of its keys at once. Every newcomer is let in, and has until the next eviction
//! to outweigh the median; a flood of forged addresses, each seen once, evicts little but itself. The keys are kept in
//! the order of their arrival, so the same packets evict the same keys whatever the hash.

use std::collections::HashMap;

use indexmap::IndexMap;
use weir_engine::NEVER;
use weir_engine::security::{By, Level};
use weir_wire::{Address, Tuple};

use super::abroad::{Abroad, Levels};
use super::{Gauge, Keyed, Lease, Sample, Shape};

const MAX_KEYS: usize = 100_000;
const MAX_BYTES: usize = 64 << 20;
/// While memory lasts, a gauge keeps this many items even if no threshold is so high, for the value in its alerts.
const GENEROUS_ITEMS: usize = 1 << 16;
/// Sweeps are about a second apart at least, and on a grid, so that many tables share one tick.
const SWEEP_GRID: u64 = 1 << 30;
/// A reading looks at this many keys and as many alarms, while packets wait,
const KEYS_READ: usize = 2048;
/// and reports this many.
const LEVELS_READ: usize = 5;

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

/// The levels that are over the lowest threshold. An address without a port has the highest level of all its ports.
#[derive(Clone, Default)]
pub struct Alarms {
    levels: HashMap<Key, f64, Keyed>,
    peak: f64,
    /// Changes whenever the levels do.
    pub version: u64,
}

impl Alarms {
    pub fn level(&self, key: &Key) -> Option<f64> {
        self.levels.get(key).copied()
    }

    #[inline]
    pub fn peak(&self) -> f64 {
        self.peak
    }

    fn raise(&mut self, key: Key, level: f64) {
        self.levels.insert(key, level);
        if key.port.is_some() {
            let highest = self.levels.entry(Key { port: None, ..key }).or_default();
            *highest = highest.max(level);
        }
        self.peak = self.peak.max(level);
        self.version += 1;
    }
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

    /// The highest levels, on one port or on any, and whether keys were left unread.
    pub fn highest(&mut self, now: u64, port: Option<u16>) -> (Vec<Level>, bool) {
        self.advance(self.shape.slot_at(now));
        let is_unread = |key: &&Key| self.gauges.get_index_of(*key).is_some_and(|at| at >= KEYS_READ);
        let alarmed = self.alarms.levels.keys().take(KEYS_READ).filter(is_unread);
        let is_asked = |key: &&Key| port.is_none() || key.port == port;
        let elsewhere = self.abroad.iter().flat_map(|abroad| abroad.levels.keys());
        let elsewhere = elsewhere.filter(|key| !self.gauges.contains_key(*key));
        let all = self.gauges.keys().take(KEYS_READ).chain(alarmed).chain(elsewhere);
        let keys: Vec<Key> = all.filter(is_asked).copied().collect();
        let has_address = self.shape.by != By::All;
        let level = |key: Key| {
            let own = self.current(&key).map_or(0.0, G::level);
            let value = Some(own.max(self.level_abroad(&key))).filter(|&level| level > 0.0)?;
            Some(Level { address: has_address.then(|| key.address.to_ip(true).to_canonical()), port: key.port, value })
        };
        let mut levels: Vec<_> = keys.into_iter().filter_map(level).collect();
        levels.sort_by(|one, other| other.value.total_cmp(&one.value));
        levels.truncate(LEVELS_READ);
        (levels, self.gauges.len() > KEYS_READ)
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

    /// Forgets the keys that have been quiet for a whole window, and gives their memory back.
    pub fn sweep(&mut self, now: u64) {
        if now >= self.next_sweep {
            self.advance(self.shape.slot_at(now));
            self.expire();
            self.gauges.shrink_to(self.gauges.len() * 2);
            self.allowance = self.bytes();
            self.lease.shrink_to(self.allowance);
            self.next_sweep = NEVER;
            if !self.gauges.is_empty() {
                self.plan_sweep();
            }
        }
    }

    fn plan_sweep(&mut self) {
        let quiet = self.shape.end_of(self.slot).saturating_add(self.shape.span());
        self.next_sweep = quiet.checked_next_multiple_of(SWEEP_GRID).unwrap_or(NEVER);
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
        let levels = HashMap::with_capacity_and_hasher(self.alarms.levels.len(), Keyed);
        self.alarms = Alarms { levels, peak: 0.0, version: self.alarms.version + 1 };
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

    fn expire(&mut self) {
        let (slot, shape) = (self.slot, self.shape);
        self.retain(|gauge| {
            gauge.advance(slot, &shape);
            gauge.weight() > 0
        });
    }

    fn retain(&mut self, mut keep: impl FnMut(&mut G) -> bool) {
        self.spilled = 0;
        self.gauges.retain(|_, gauge| keep(gauge).then(|| self.spilled += gauge.spilled()).is_some());
    }

    /// Allows the table to grow by a part of its size, so that the work of making room is spread over many packets.
    fn extend_allowance(&mut self) -> bool {
        self.allowance = self.bytes() + self.bytes() / 4;
        self.allowance <= MAX_BYTES && self.lease.covers(self.allowance)
    }

    #[cold]
    fn make_room(&mut self) {
        if self.gauges.len() <= MAX_KEYS && self.extend_allowance() {
            return;
        }
        self.expire();
        if self.gauges.len() > MAX_KEYS * 3 / 4 {
            self.evict_lighter_half();
        }
        if !self.extend_allowance() {
            let enough = self.enough_items();
            self.retain(|gauge| {
                gauge.trim(enough);
                true
            });
        }
        // The last key stays whatever it takes: the highest threshold bounds it.
        while !self.extend_allowance() && self.gauges.len() > 1 {
            self.evict_lighter_half();
        }
        self.review_alarms();
    }

    fn evict_lighter_half(&mut self) {
        self.evictions += 1;
        // Equal weights draw lots. If the oldest went first, a slow scanner would never last until its second hit.
        let multiplier = self.evictions.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
        let rank = |at: u64, gauge: &G| (gauge.weight(), at.wrapping_mul(multiplier));
        let mut ranks: Vec<_> = self.gauges.values().zip(1..).map(|(gauge, at)| rank(at, gauge)).collect();
        let (_, &mut median, _) = ranks.select_nth_unstable(self.gauges.len() / 2);
        let mut at = 0;
        self.retain(|gauge| {
            at += 1;
            rank(at, gauge) >= median
        });
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Distinct, Ring, window};
    use super::*;

    fn table<G: Gauge>(threshold: f64) -> Table<G> {
        let mut table = Table::new(window(1.0), Thresholds { lowest: threshold, highest: threshold });
        table.advance(100);
        table
    }

    fn key(number: u32) -> Key {
        Key { address: Address::from_v4(number), port: None }
    }

    fn see<G: Gauge>(table: &mut Table<G>, number: u32, item: u64) {
        table.add(table.slot, key(number), Sample { item, amount: 1 });
        assert!(table.gauges.len() <= MAX_KEYS && table.bytes() <= MAX_BYTES);
    }

    #[test]
    fn a_reading_finds_an_alarm_behind_a_crowd_and_falls_with_time() {
        let mut table =
            Table::<Ring>::new(Shape { by: By::Source, ..window(1.0) }, Thresholds { lowest: 5.0, highest: 5.0 });
        table.advance(100);
        (1..10_000).chain([7, 7]).chain([10_000; 6]).for_each(|number| see(&mut table, number, 0));
        let (levels, is_partial) = table.highest(0, None);
        let highest: Vec<_> = levels.iter().map(|level| (level.address, level.value)).take(2).collect();
        assert_eq!(highest, [(Some([0, 0, 39, 16].into()), 6.0), (Some([0, 0, 0, 7].into()), 3.0)]);
        assert_eq!((levels.len(), is_partial), (LEVELS_READ, true));
        assert_eq!(table.highest(table.shape.end_of(116), None).0, []);
    }

    #[test]
    fn a_flood_of_new_keys_does_not_wash_out_a_heavier_one() {
        let mut table = table::<Ring>(39.0);
        for number in 1..=400_000 {
            see(&mut table, number, 0);
            if number % 10_000 == 0 {
                see(&mut table, 0, 0);
            }
        }
        assert!(table.evictions > 3);
        assert_eq!(table.alarms.level(&key(0)), Some(40.0));
    }

    #[test]
    fn a_newcomer_to_a_flooded_table_is_caught() {
        let mut table = table::<Distinct>(20.0);
        for number in 1..=400_000 {
            see(&mut table, number, 0);
            if number > 200_000 && number % 5_000 == 0 {
                see(&mut table, 0, number.into());
            }
        }
        assert!(table.alarms.level(&key(0)).is_some());
    }

    #[test]
    fn short_of_memory_gauges_keep_what_the_threshold_needs() {
        let mut table = table::<Distinct>(100.0);
        for number in 0..50 {
            (0..50_000).for_each(|item| see(&mut table, number, item));
        }
        assert!((0..50).all(|number| table.alarms.level(&key(number)).is_some()));
        assert_eq!(table.evictions, 0);
    }

    #[test]
    fn a_trimmed_gauge_keeps_its_newest_items() {
        let mut table = table::<Distinct>(100.0);
        (0..98_000).for_each(|item| see(&mut table, 0, item));
        table.advance(110);
        (100_000..101_000).for_each(|item| see(&mut table, 0, item));
        assert!(table.gauges[0].weight() < 70_000);
        table.advance(120);
        assert_eq!(table.alarms.level(&key(0)), Some(1000.0));
    }

    #[test]
    fn a_quiet_table_gives_its_memory_back_and_asks_for_no_more_ticks() {
        let mut table = table::<Distinct>(5.0);
        (0..10_000).for_each(|item| see(&mut table, item % 1000, item.into()));
        table.sweep(table.next_sweep());
        assert_eq!((table.bytes(), table.gauges.capacity(), table.alarms.levels.capacity()), (0, 0, 0));
        assert_eq!(table.next_sweep(), NEVER);
    }
}
