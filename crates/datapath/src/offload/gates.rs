//! Hands a side over to the kernel without letting a frame overtake another.
//!
//! A frame that the kernel forwards is gone at once, while earlier ones may still wait for the engine. So each side has a
//! gate. The kernel forwards only while it is open, and closes it after putting any of the side's frames into a ring.
//! To open it, the worker *arms* it, sees that nothing waits on the side's [`Lane`], and then opens it only if it is
//! still armed. A frame that came meanwhile is either seen on the lane, or closes the gate.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use super::layout::gate;
use super::table::Table;

/// Where a side's frames wait for the engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    pub port: u32,
    /// The worker whose ring they come to first.
    pub worker: usize,
}

/// A place in the table, and the number of a side.
pub type GateId = (u32, usize);

#[derive(Default)]
struct Queue {
    gates: BTreeSet<GateId>,
    /// What its lane had lost by the last tick, if it has not been empty since.
    losses: Option<u64>,
}

/// The gates that wait to be opened.
#[derive(Default)]
pub struct Gates(BTreeMap<Lane, Queue>);

fn word(table: &Table, (place, side): GateId) -> &AtomicU32 {
    &table.slot(place).sides[side].gate
}

impl Gates {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn waiting_on(&self, lane: Lane) -> impl Iterator<Item = GateId> {
        self.0.get(&lane).into_iter().flat_map(|queue| queue.gates.iter().copied())
    }

    /// Does nothing if the gate is open.
    pub fn add(&mut self, table: &Table, lane: Lane, id: GateId) {
        if word(table, id).load(SeqCst) != gate::OPEN {
            self.0.entry(lane).or_default().gates.insert(id);
        }
    }

    pub fn close(&mut self, table: &Table, lane: Lane, id: GateId) {
        word(table, id).store(gate::CLOSED, SeqCst);
        self.add(table, lane, id);
    }

    pub fn remove(&mut self, lane: Lane, id: GateId) {
        if self.0.get_mut(&lane).is_some_and(|queue| queue.gates.remove(&id) && queue.gates.is_empty()) {
            self.0.remove(&lane);
        }
    }

    /// Opens what can be opened. `is_drained` says that every frame that has come to a lane has been sent on.
    pub fn open(&mut self, table: &Table, is_drained: impl Fn(Lane) -> bool) {
        self.0.retain(|&lane, Queue { gates, .. }| {
            if is_drained(lane) {
                gates.iter().for_each(|&id| word(table, id).store(gate::ARMED, SeqCst));
                if is_drained(lane) {
                    gates.retain(|&id| {
                        word(table, id).compare_exchange(gate::ARMED, gate::OPEN, SeqCst, SeqCst).is_err()
                    });
                }
            }
            !gates.is_empty()
        });
    }

    /// The lanes that have kept gates waiting since the last call, each with whether its `losses` have grown since.
    pub fn overdue(&mut self, losses: impl Fn(Lane) -> u64) -> Vec<(Lane, bool)> {
        let overdue = self.0.iter_mut().filter_map(|(&lane, queue)| {
            let now = losses(lane);
            queue.losses.replace(now).map(|before| (lane, now > before))
        });
        overdue.collect()
    }

    /// Has the kernel drop the waiting sides' frames, for a lane that is losing frames anyway.
    pub fn shed(&self, table: &Table, lane: Lane) {
        self.waiting_on(lane).for_each(|id| word(table, id).store(gate::SHEDDING, SeqCst));
    }

    /// `is_flushed` says that all frames which came before the shedding have been sent on.
    pub fn stop_shedding(&mut self, table: &Table, lane: Lane, is_flushed: bool) {
        let next = if is_flushed { gate::OPEN } else { gate::CLOSED };
        for id in self.0.remove(&lane).into_iter().flat_map(|queue| queue.gates) {
            let _ = word(table, id).compare_exchange(gate::SHEDDING, next, SeqCst, SeqCst);
            self.add(table, lane, id);
        }
    }
}
