//! The two tiers that a lender can serve, behind one set of questions.

use std::sync::atomic::Ordering::Relaxed;

use weir_engine::tier::{Envelope, Route, Sighting};
use weir_engine::{Record, Side, Traffic};
use weir_wire::Tuple;

use super::kernel::Kernel;
use super::stock::Stock;
use crate::bypass::Passage;
use crate::lock;
use crate::offload::layout;

pub enum Borrower {
    Kernel(Kernel),
    /// The switches that an auxiliary engine judges for.
    Stock(Stock),
}

/// All that a borrower is told of one side. A loan stands for as long as new routes give the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Entry {
    Kernel(layout::Entry),
    Stock(Passage),
}

impl Borrower {
    #[inline]
    pub fn is_kernel(&self) -> bool {
        matches!(self, Self::Kernel(_))
    }

    /// The pool in which the connection may ask for a slot now.
    #[inline]
    pub fn pool_for(&self, sighting: &Sighting, now: u64) -> Option<usize> {
        match self {
            Self::Kernel(kernel) => kernel.exits.contains_key(&sighting.envelope.port).then_some(0),
            Self::Stock(stock) => stock.pool_for(sighting, now),
        }
    }

    /// How the other side's packets most likely arrive.
    pub fn answer(&self, route: &Route) -> Envelope {
        match self {
            Self::Kernel(_) => route.answer(),
            Self::Stock(_) => Envelope { src: route.arrives.dst, dst: route.arrives.src, ..route.arrives },
        }
    }

    pub fn entry(&self, route: &Route, record: &Record, side: Side) -> Option<Entry> {
        match self {
            Self::Kernel(Kernel { held, .. }) if held.contains(&route.leaves.port) => None,
            Self::Kernel(Kernel { exits, .. }) => {
                let exits = [exits.get(&route.arrives.port)?, exits.get(&route.leaves.port)?];
                Some(Entry::Kernel(layout::Entry::new(route, record.terms().scales[side as usize], exits)))
            }
            Self::Stock(_) => Passage::of(route).map(Entry::Stock),
        }
    }

    /// The place, if it takes them.
    pub fn install(&self, record: &Record, entries: [Option<Entry>; 2]) -> Option<u32> {
        match (self, entries) {
            (Self::Kernel(kernel), _) => {
                let own = |entry| if let Some(Entry::Kernel(entry)) = entry { Some(entry) } else { None };
                kernel.table.install(record, entries.map(own))
            }
            (Self::Stock(stock), [Some(Entry::Stock(first)), Some(Entry::Stock(second))]) => {
                lock(&stock.book).lend([first, second])
            }
            (Self::Stock(_), _) => None,
        }
    }

    pub fn entries(&self, place: u32) -> [Option<Entry>; 2] {
        match self {
            Self::Kernel(kernel) => kernel.table.slot(place).entries().map(|entry| entry.map(Entry::Kernel)),
            Self::Stock(stock) => {
                lock(&stock.book).passages(place).map_or([None; 2], |both| both.map(|one| Some(Entry::Stock(one))))
            }
        }
    }

    pub fn set_record(&self, place: u32, record: &Record) {
        if let Self::Kernel(kernel) = self {
            kernel.table.slot(place).set_record(record);
        }
    }

    pub fn is_active(&self, place: u32) -> bool {
        match self {
            Self::Kernel(kernel) => kernel.table.is_active(place),
            Self::Stock(stock) => lock(&stock.book).is_active(place),
        }
    }

    pub fn recall(&self, place: u32, now: u64) {
        match self {
            Self::Kernel(kernel) => kernel.table.recall(place),
            Self::Stock(stock) => lock(&stock.book).recall(place, now),
        }
    }

    /// For a place that was recalled a tick ago or more.
    pub fn has_let_go(&self, place: u32, now: u64) -> bool {
        match self {
            Self::Kernel(_) => true,
            Self::Stock(stock) => lock(&stock.book).has_ended(place, now),
        }
    }

    /// The places whose loans it has ended by itself.
    pub fn take_given_up(&self) -> Vec<u32> {
        match self {
            Self::Kernel(_) => Vec::new(),
            Self::Stock(stock) => lock(&stock.book).take_given_up(),
        }
    }

    /// Gives all that it has counted there, if [`Borrower::read_counters`] may have given less.
    pub fn vacate(&self, place: u32) -> Option<[Traffic; 2]> {
        match self {
            Self::Kernel(kernel) => {
                kernel.table.vacate(place);
                None
            }
            Self::Stock(stock) => lock(&stock.book).vacate(place),
        }
    }

    /// What is to be credited by now, and the frames that it has shed.
    pub fn read_counters(&self, place: u32, now: u64) -> ([Traffic; 2], [u32; 2]) {
        match self {
            Self::Kernel(Kernel { table, .. }) => {
                (table.progress(place).traffic, table.slot(place).sides.each_ref().map(|side| side.shed.load(Relaxed)))
            }
            Self::Stock(stock) => (lock(&stock.book).due(place, now), [0; 2]),
        }
    }

    /// Adds the places whose counters may have moved.
    pub fn take_used(&self, is_own: impl Fn(u32) -> bool, used: &mut Vec<u32>) {
        match self {
            Self::Kernel(kernel) => used.extend(kernel.table.take_used(is_own)),
            Self::Stock(stock) => used.extend(lock(&stock.book).busy()),
        }
    }

    /// It takes no more connections.
    pub fn close(&mut self) {
        match self {
            Self::Kernel(kernel) => kernel.exits.clear(),
            Self::Stock(stock) => lock(&stock.book).set_open(false),
        }
    }

    #[cold]
    pub fn refused(&self, envelope: &Envelope, tuple: &Tuple, is_reply: bool, now: u64) {
        if let Self::Stock(stock) = self {
            lock(&stock.book).refused(envelope, tuple, is_reply, now);
        }
    }
}
