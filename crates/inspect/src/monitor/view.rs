//! One worker's access to a table.
//!
//! A lone worker owns the table, and its verdicts are exact. Several workers share it behind a lock. Each collects its
//! samples, and once in every [`MERGE_INTERVAL`] in which it has packets, hands them in and copies the alarms out. A
//! sample therefore reaches every other worker within two intervals.
//!
//! A sum without `by` need not even reach the table for each packet. The table says how much room is left under the
//! lowest threshold, and amounts are batched until that is used up or the slot ends.

use std::sync::{Arc, Mutex};

use indexmap::IndexMap;
use weir_engine::NEVER;
use weir_engine::security::{By, Seat};
use weir_wire::Tuple;
use weir_wire::locks::lock;

use super::table::{Alarms, Key, Table};
use super::{Gauge, Keyed, Plan, Sample, Shape};

/// About 4 ms. Merges are on a grid, so that many clusters share one tick.
const MERGE_INTERVAL: u64 = 1 << 22;
/// A worker that has collected this many samples merges early.
const MAX_COLLECTED: usize = 4096;

/// Where workers merge.
pub type Meeting<G> = Arc<Mutex<Table<G>>>;

struct Delegate<G> {
    meeting: Meeting<G>,
    /// Amounts by key and item.
    collected: IndexMap<(Key, u64), u64, Keyed>,
    alarms: Alarms,
}

enum Access<G> {
    Own(Box<Table<G>>),
    Shared(Box<Delegate<G>>),
}

pub struct View<G> {
    /// Until this time, `slot`, `peak` and `room` hold.
    due: u64,
    /// No key has a higher level, unless none is over the lowest threshold.
    peak: f64,
    /// What has been batched, and how much may be.
    batched: u64,
    room: u64,
    pub shape: Shape,
    slot: u64,
    next_sweep: u64,
    ports: Option<Vec<u16>>,
    access: Access<G>,
}

impl<G: Gauge> View<G> {
    /// `previous` is the view of this shape before a reload.
    pub(super) fn new(plan: &Plan<G>, seat: Seat, previous: Option<Self>) -> Self {
        let Plan { shape, thresholds, .. } = *plan;
        let table = || Table::new(shape, thresholds);
        let previous = previous.map(|mut view| {
            view.merge(None);
            view.access
        });
        let access = if seat.workers > 1 {
            let meeting = plan.meeting.get_or_init(|| Arc::new(Mutex::new(table()))).clone();
            lock(&meeting).set_thresholds(thresholds);
            Access::Shared(Box::new(Delegate { meeting, collected: IndexMap::default(), alarms: Alarms::default() }))
        } else if let Some(Access::Own(mut table)) = previous {
            table.set_thresholds(thresholds);
            Access::Own(table)
        } else {
            Access::Own(Box::new(table()))
        };
        let ports = plan.ports.clone();
        Self { due: 0, peak: 0.0, batched: 0, room: 0, shape, slot: 0, next_sweep: 0, ports, access }
    }

    /// True only if no key is over the threshold.
    #[inline(always)]
    pub fn is_calm(&self, now: u64, threshold: f64) -> bool {
        (now < self.due) & (self.peak <= threshold)
    }

    /// Unless more is recorded, no key is over any threshold before this time.
    #[inline(always)]
    pub fn calm_until(&self) -> u64 {
        if self.peak <= 0.0 { self.due } else { 0 }
    }

    /// False if the amount must be [recorded](View::record) instead.
    #[inline(always)]
    pub fn batch(&mut self, now: u64, amount: u64) -> bool {
        let fits = (now < self.due) & (self.batched + amount <= self.room);
        if fits {
            self.batched += amount;
        }
        fits
    }

    /// Returns when to be ticked.
    #[inline(never)]
    pub fn record(&mut self, now: u64, tuple: Option<&Tuple>, port: Option<u16>, sample: Sample) -> u64 {
        let ignored = self.ports.as_ref().zip(port).is_some_and(|(ports, port)| ports.binary_search(&port).is_err());
        let Some(key) = Key::of(self.shape.by, tuple, port).filter(|_| !ignored) else { return NEVER };
        match &mut self.access {
            Access::Own(table) if now < self.due && (self.shape.by != By::All || !G::ADDS_UP) => {
                table.add(self.slot, key, sample);
                (self.peak, self.next_sweep) = (table.alarms().peak(), table.next_sweep());
            }
            Access::Shared(delegate) if now < self.due && delegate.collected.len() < MAX_COLLECTED => {
                *delegate.collected.entry((key, sample.item)).or_default() += sample.amount;
            }
            _ => self.merge(Some((now, Some((key, sample))))),
        }
        self.wake()
    }

    /// Brings the alarms up to date. Returns when to be ticked.
    pub fn refresh(&mut self, now: u64) -> u64 {
        if now < self.due {
            return NEVER;
        }
        self.merge(Some((now, None)));
        self.wake()
    }

    pub fn alarm(&self, key: &Key) -> Option<f64> {
        match &self.access {
            Access::Own(table) => table.alarms().level(key),
            Access::Shared(delegate) => delegate.alarms.level(key),
        }
    }

    /// With all that was batched. None if workers share the table.
    pub(super) fn own_table(&mut self) -> Option<&mut Table<G>> {
        self.merge(None);
        if let Access::Own(table) = &mut self.access { Some(table) } else { None }
    }

    /// Other workers see a change with their next merge.
    pub(super) fn with_table(&mut self, visit: impl FnOnce(&mut Table<G>)) {
        self.merge(None);
        match &mut self.access {
            Access::Own(table) => visit(table),
            Access::Shared(delegate) => visit(&mut lock(&delegate.meeting)),
        }
    }

    /// Hands in what no later packet has, and sweeps. Returns when to be ticked next.
    pub fn tick(&mut self, now: u64) -> u64 {
        if now < self.wake() {
            return self.wake();
        }
        self.merge(None);
        let sweep = |table: &mut Table<G>| {
            table.sweep(now);
            table.next_sweep()
        };
        self.next_sweep = match &mut self.access {
            Access::Own(table) => sweep(table),
            Access::Shared(delegate) => {
                let next = sweep(&mut lock(&delegate.meeting));
                if next == NEVER {
                    delegate.alarms = Alarms::default();
                }
                next
            }
        };
        self.next_sweep
    }

    fn wake(&self) -> u64 {
        match self.access {
            Access::Shared(_) if self.due > 0 => self.due.min(self.next_sweep),
            _ => self.next_sweep,
        }
    }

    /// Hands in what has been held back. For a packet, with its time and its sample if it has one, it then reads what
    /// holds until the next merge. Without one, the next packet will have to.
    #[inline(never)]
    fn merge(&mut self, packet: Option<(u64, Option<(Key, Sample)>)>) {
        let mut guard;
        let (table, shared) = match &mut self.access {
            Access::Own(table) => (&mut **table, None),
            Access::Shared(delegate) => {
                guard = lock(&delegate.meeting);
                for ((key, item), amount) in std::mem::take(&mut delegate.collected) {
                    guard.add(self.slot, key, Sample { item, amount });
                }
                (&mut *guard, Some(&mut delegate.alarms))
            }
        };
        if self.batched > 0 {
            table.add(self.slot, Key::default(), Sample { item: 0, amount: std::mem::take(&mut self.batched) });
        }
        self.due = 0;
        let Some((now, sample)) = packet else { return };
        self.slot = self.slot.max(self.shape.slot_at(now));
        table.advance(self.slot);
        if let Some((key, sample)) = sample {
            table.add(self.slot, key, sample);
        }
        (self.due, self.peak, self.next_sweep) =
            (self.shape.end_of(self.slot), table.alarms().peak(), table.next_sweep());
        self.room = match (self.shape.by, &shared) {
            (By::All, None) => table.room(&Key::default()),
            (By::All, Some(_)) => u64::MAX,
            _ => 0,
        };
        if let Some(alarms) = shared {
            self.due = self.due.min((now | (MERGE_INTERVAL - 1)).saturating_add(1));
            if alarms.version != table.alarms().version {
                alarms.clone_from(table.alarms());
            }
        }
    }
}
