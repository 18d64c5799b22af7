//! Clusters that span switches. They merge as workers do, one level up.
//!
//! An [`Envoy`] goes round a switch's tables, takes the samples that each has got since its last visit, and leaves the
//! levels that are over a threshold in the whole fabric. A controller adds all switches' samples to a [`Sum`], which is a
//! table like theirs. So an item that two switches have seen counts once, and nothing but alarms ever comes back.
//!
//! A sample has the earliest time at which it can have been taken. Whatever is late or lost can thus only lower a sum.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use weir_engine::security::By;
use weir_engine::{NEVER, SECOND};
use weir_wire::Address;

use super::abroad::{Abroad, MAX_COLLECTED};
use super::limit::MAX_SECONDS;
use super::table::{Key, Table, Thresholds};
use super::{Gauge, Kind, SHORTEST_LATE_WINDOW, SLOTS, Sample, Shape};

/// The most that one round of the envoy takes from all tables, and the least that each may have of that.
const MAX_SAMPLES: usize = 4 * MAX_COLLECTED;
const LEAST_SHARE: usize = 64;
/// For each view.
pub const MAX_ALARMS: usize = 1024;
/// Far more than a switch carries between two visits, and too little to overflow a sum.
const MAX_AMOUNT: u64 = 1 << 40;
const MICROSECOND: u64 = 1000;

/// One way in which one cluster measures. It is the same on all switches that have the same policy.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name {
    pub detector: String,
    pub id: u32,
    by: Option<End>,
    slot: u64,
    baseline: u64,
    packets: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum End {
    Src,
    Dst,
}

/// What a level is kept for: an address under `by`, and a port if each is counted apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Suspect(pub Option<IpAddr>, pub Option<u16>);

/// A suspect, the sample's age in microseconds, its item, and its amount.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seen(Suspect, u32, u64, u64);

/// What one table has got between two visits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Collected {
    pub name: Name,
    /// The lowest and the highest.
    thresholds: (f64, f64),
    /// Turns a level into the unit in which thresholds are written.
    pub scale: f64,
    samples: Vec<Seen>,
    /// For want of room.
    pub left_out: u64,
}

pub type Alarms = Vec<(Suspect, f64)>;

impl Name {
    /// None if the window is too short for samples that come late.
    pub(super) fn of(detector: &str, id: u32, &Shape { by, slot, baseline, packets }: &Shape) -> Option<Self> {
        let by = match by {
            By::All => None,
            By::Source => Some(End::Src),
            By::Destination => Some(End::Dst),
        };
        (slot * SLOTS >= SHORTEST_LATE_WINDOW).then(|| Self {
            detector: detector.into(),
            id,
            by,
            slot,
            baseline,
            packets,
        })
    }

    /// None if no action could have it.
    fn shape<G: Gauge>(&self) -> Option<Shape> {
        let Self { slot, baseline, packets, .. } = *self;
        let by = self.by.map_or(By::All, |end| if end == End::Src { By::Source } else { By::Destination });
        let span = baseline.checked_add(SLOTS)?.checked_mul(slot)?;
        let is_possible = slot >= SHORTEST_LATE_WINDOW / SLOTS && span <= 3 * MAX_SECONDS as u64 * SECOND;
        (is_possible && (baseline > 0) == G::HAS_BASELINE).then_some(Shape { by, slot, baseline, packets })
    }
}

impl Suspect {
    fn of(Key { address, port }: Key, by: By) -> Self {
        Self((by != By::All).then(|| address.to_ip(true).to_canonical()), port)
    }

    fn key(self) -> Key {
        Key { address: self.0.map(Address::from).unwrap_or_default(), port: self.1 }
    }
}

impl Collected {
    pub fn count(&self) -> usize {
        self.samples.len()
    }

    fn thresholds(&self) -> Thresholds {
        Thresholds { lowest: self.thresholds.0, highest: self.thresholds.1 }
    }
}

/// For [`Worker::confer`](weir_engine::Worker::confer).
#[derive(Default)]
pub struct Envoy {
    /// On the worker's clock.
    pub now: u64,
    pub alarms: BTreeMap<Name, Alarms>,
    collected: Vec<Collected>,
}

impl Envoy {
    pub(super) fn visit<G: Gauge>(&mut self, name: Name, scale: f64, table: &mut Table<G>) {
        let levels = self.alarms.get(&name).into_iter().flatten().take(MAX_ALARMS);
        let (shape, Thresholds { lowest, highest }) = (*table.shape(), table.thresholds());
        let Abroad { collected, left_out, since, .. } =
            table.go_abroad(levels.map(|&(suspect, level)| (suspect.key(), level)).collect()).take(self.now);
        let seen = |((slot, key, item), amount): ((u64, Key, u64), u64)| {
            let (start, end) = (shape.end_of(slot).saturating_sub(shape.slot), shape.end_of(slot));
            // Another worker may have handed it in late.
            let age = self.now.saturating_sub(if since < end { start.max(since) } else { start });
            Seen(Suspect::of(key, shape.by), age.div_ceil(MICROSECOND).try_into().unwrap_or(u32::MAX), item, amount)
        };
        let samples: Vec<_> = collected.into_iter().map(seen).collect();
        if !samples.is_empty() {
            self.collected.push(Collected { name, thresholds: (lowest, highest), scale, samples, left_out });
        }
    }

    /// What it has gathered on a round. If that is too much, the fullest tables lose their least amounts.
    pub fn take(&mut self) -> Vec<Collected> {
        let mut all = std::mem::take(&mut self.collected);
        all.sort_by_key(|one| one.samples.len());
        all.truncate(MAX_SAMPLES / LEAST_SHARE);
        let (mut room, count) = (MAX_SAMPLES, all.len());
        for (at, Collected { samples, left_out, .. }) in all.iter_mut().enumerate() {
            let share = room / (count - at);
            if samples.len() > share {
                samples.sort_by_key(|&Seen(.., amount)| std::cmp::Reverse(amount));
                *left_out += (samples.len() - share) as u64;
                samples.truncate(share);
            }
            room -= samples.len();
        }
        all
    }
}

/// One view of a cluster, over all switches.
pub struct Sum(Box<dyn Summing>);

impl Sum {
    pub(crate) fn of<K: Kind>(first: &Collected) -> Option<Self> {
        let shape = first.name.shape::<K::Gauge>().filter(|_| first.name.detector == K::NAME)?;
        Some(Self(Box::new(Table::<K::Gauge>::new(shape, first.thresholds()))))
    }

    /// `sent` is the time of the envoy's visit, on the clock of `now`.
    pub fn add(&mut self, collected: &Collected, sent: u64, now: u64) {
        self.0.add_all(collected, sent.min(now), now);
    }

    /// The highest first. None once it has forgotten everything.
    pub fn alarms(&mut self, now: u64) -> Option<Alarms> {
        self.0.alarms_at(now)
    }
}

/// A table, with its type erased.
trait Summing: Send {
    fn add_all(&mut self, collected: &Collected, sent: u64, now: u64);
    fn alarms_at(&mut self, now: u64) -> Option<Alarms>;
}

impl<G: Gauge> Summing for Table<G> {
    fn add_all(&mut self, collected: &Collected, sent: u64, now: u64) {
        let shape = *self.shape();
        self.set_thresholds(collected.thresholds());
        self.advance(shape.slot_at(now));
        for &Seen(suspect, age, item, amount) in collected.samples.iter().take(MAX_COLLECTED) {
            let slot = shape.slot_at(sent.saturating_sub(u64::from(age) * MICROSECOND));
            self.add(slot, suspect.key(), Sample { item, amount: amount.min(MAX_AMOUNT) });
        }
    }

    fn alarms_at(&mut self, now: u64) -> Option<Alarms> {
        let shape = *self.shape();
        self.advance(shape.slot_at(now));
        self.sweep(now);
        let mut alarms: Alarms = self.raised().map(|(key, level)| (Suspect::of(key, shape.by), level)).collect();
        alarms.sort_by(|one, other| other.1.total_cmp(&one.1).then(one.0.cmp(&other.0)));
        alarms.truncate(MAX_ALARMS);
        (self.next_sweep() != NEVER).then_some(alarms)
    }
}
