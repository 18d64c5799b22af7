//! Meters: rates above which packets are dropped or marked.
#![allow(unused_variables)]

use crate::Traffic;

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

/// Cheap to clone. Clones measure together.
#[derive(Clone, Default)]
pub struct Meters {}

impl Meters {
    /// The meters must have passed [`Meters::put`].
    pub fn new(meters: Vec<Meter>, previous: Option<&Meters>) -> Self {
        Self {}
    }

    /// Adds a meter, or replaces the one with its id.
    pub fn put(&mut self, meter: Meter) -> Result<(), MeterError> {
        todo!()
    }

    pub fn remove(&mut self, id: u32) -> bool {
        todo!()
    }

    pub fn get(&self, id: u32) -> Option<&Meter> {
        None
    }

    /// In the order of their ids.
    pub fn iter(&self) -> impl Iterator<Item = &Meter> {
        std::iter::empty()
    }

    pub fn counters(&self, id: u32) -> Option<MeterCounters> {
        todo!()
    }
}
