//! Meters: rates above which packets are dropped or marked.
//!
//! Each band is a token bucket that all workers share. A packet tries the bands from the highest rate down, and the first
//! that has no tokens for it applies. So a lower band measures only what the higher ones have let through.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::Traffic;
use crate::by_id::ById;
use crate::shared::{Counters, Pace, TokenBucket};

pub const MAX_METERS: usize = 65_536;
pub const MAX_BANDS: usize = 16;
const BYTES_IN_KBIT: u64 = 125;
/// Unless its burst is given, a band's is this part of a second at its rate.
const BURSTS_IN_SECOND: u64 = 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Meter {
    pub id: u32,
    /// Rates are in packets a second and bursts in packets, and not in kbit/s and kbit.
    pub counts_packets: bool,
    /// The bands' bursts are meant.
    pub has_bursts: bool,
    /// OpenFlow's flag. Counters are kept either way.
    pub wants_stats: bool,
    pub bands: Vec<Band>,
    /// When it was added, as in [`Life`](crate::Life).
    pub since: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Band {
    pub rate: u32,
    pub burst: u32,
    /// By how many levels the drop precedence of the DSCP is raised. None drops.
    pub remark: Option<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MeterError {
    #[error("there are too many meters")]
    TooManyMeters,
    #[error("it has too many bands")]
    TooManyBands,
    #[error("a band has no rate")]
    Rate,
    #[error("a band has no burst")]
    Burst,
}

/// What a meter has counted on all workers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MeterCounters {
    pub all: Traffic,
    pub bands: Vec<Traffic>,
}

/// A meter, ready to run.
pub(crate) struct Entry {
    meter: Meter,
    /// From the highest rate down, each with its place among the meter's bands.
    bands: Box<[(usize, Pace, TokenBucket)]>,
    counters: Counters,
}

/// Cheap to clone. Clones measure together.
#[derive(Clone, Default)]
pub struct Meters(ById<Entry>);

impl Meters {
    /// The meters must have passed [`Meters::put`]. Those that `previous` has too go on as they were.
    pub fn new(meters: Vec<Meter>, previous: Option<&Meters>) -> Self {
        let mut all = ById::default();
        for meter in meters {
            let is_alike = |old: &&Arc<Entry>| old.meter == Meter { since: old.meter.since, ..meter.clone() };
            let old = previous.and_then(|previous| previous.0.get(meter.id)).filter(is_alike);
            all.insert(meter.id, old.cloned().unwrap_or_else(|| Arc::new(Entry::new(meter))));
        }
        Self(all)
    }

    /// Adds a meter, or replaces the one with its id. It starts with a full burst, and its counters from zero.
    pub fn put(&mut self, meter: Meter) -> Result<(), MeterError> {
        if !self.0.has_room(meter.id, MAX_METERS) {
            return Err(MeterError::TooManyMeters);
        } else if meter.bands.len() > MAX_BANDS {
            return Err(MeterError::TooManyBands);
        } else if meter.bands.iter().any(|band| band.rate == 0) {
            return Err(MeterError::Rate);
        } else if meter.has_bursts && meter.bands.iter().any(|band| band.burst == 0) {
            return Err(MeterError::Burst);
        }
        self.0.insert(meter.id, Arc::new(Entry::new(meter)));
        Ok(())
    }

    pub fn remove(&mut self, id: u32) -> bool {
        self.0.remove(id)
    }

    pub fn get(&self, id: u32) -> Option<&Meter> {
        Some(&self.0.get(id)?.meter)
    }

    /// In the order of their ids.
    pub fn iter(&self) -> impl Iterator<Item = &Meter> {
        self.0.iter().map(|entry| &entry.meter)
    }

    pub fn counters(&self, id: u32) -> Option<MeterCounters> {
        let counters = &self.0.get(id)?.counters;
        Some(MeterCounters { all: counters.whole(), bands: counters.parts() })
    }

    #[inline]
    pub(crate) fn entry(&self, id: u32) -> Option<&Entry> {
        self.0.get(id).map(|entry| &**entry)
    }
}

impl Entry {
    fn new(meter: Meter) -> Self {
        let unit = if meter.counts_packets { 1 } else { BYTES_IN_KBIT };
        let pace = |band: &Band| {
            let [rate, burst] = [band.rate, band.burst].map(|number| u64::from(number) * unit);
            Pace::new(rate, if meter.has_bursts { burst } else { rate / BURSTS_IN_SECOND })
        };
        let mut bands: Vec<_> = meter.bands.iter().map(pace).enumerate().collect();
        bands.sort_by_key(|&(at, _)| Reverse(meter.bands[at].rate));
        let bands = bands.into_iter().map(|(at, pace)| (at, pace, TokenBucket::default())).collect();
        Self { bands, counters: Counters::new(meter.bands.len()), meter }
    }

    /// Counts a frame, and gives the band that applies to it.
    pub fn measure(&self, worker: usize, weight: Traffic, now: u64) -> Option<Band> {
        self.counters.add(worker, None, weight);
        let units = self.units(weight);
        let &(at, ..) = self.bands.iter().find(|(_, pace, tokens)| !tokens.take(*pace, units, weight.packets, now))?;
        self.counters.add(worker, Some(at), weight);
        Some(self.meter.bands[at])
    }

    /// The same, without changing anything.
    pub fn foresee(&self, weight: Traffic, now: u64) -> Option<Band> {
        let units = self.units(weight);
        let empty = self.bands.iter().find(|(_, pace, tokens)| !tokens.would_give(*pace, units, weight.packets, now));
        empty.map(|&(at, ..)| self.meter.bands[at])
    }

    fn units(&self, weight: Traffic) -> u64 {
        if self.meter.counts_packets { weight.packets } else { weight.bytes }
    }
}
