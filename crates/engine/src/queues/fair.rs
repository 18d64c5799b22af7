//! The frames of one queue, and whose turn it is among their connections.
//!
//! This is deficit round robin, with a shorter line for connections that had nothing waiting, as in RFC 8290. There a
//! connection shares a bucket with others. Here each has its own *flow*, so that it can change queues by itself. A flood
//! of ever new tuples would then never let the short line end. So the two lines take turns, for overflow all of the
//! short one counts as one connection, and a second frame gets a connection out of it while it is the longer.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;

use super::codel::{Codel, TARGET};
use super::{FRAME, Losses};
use crate::Traffic;

/// The memory that is reckoned for keeping a frame, beside its bytes, and for a flow.
const FRAME_COST: u64 = 128;
const FLOW_COST: u64 = 512;
/// A connection may keep this much waiting however slow its queue is. With less, TCP cannot keep the queue busy.
const STANDING: u64 = 4 * FRAME;

const NEW: usize = 0;
const OLD: usize = 1;

pub struct Waiting<T> {
    pub frame: T,
    pub traffic: Traffic,
    pub since: u64,
}

struct Flow<T> {
    frames: VecDeque<Waiting<T>>,
    waiting: Traffic,
    /// The bytes that it may still send in this turn.
    deficit: i64,
    /// Its line, and its number there.
    place: (usize, u64),
    codel: Codel,
}

impl<T> Flow<T> {
    fn cost(&self) -> u64 {
        FLOW_COST + self.waiting.bytes + self.frames.len() as u64 * FRAME_COST
    }
}

pub struct Fair<T> {
    flows: HashMap<u64, Flow<T>>,
    /// The connections, by their numbers in each line.
    lines: [BTreeMap<u64, u64>; 2],
    last_number: u64,
    last_line: usize,
    /// Found by comparing as frames come in, so that overflow needs no search.
    fattest: u64,
    pub waiting: Traffic,
    pub cost: u64,
}

impl<T> Default for Fair<T> {
    fn default() -> Self {
        let (flows, lines, waiting) = Default::default();
        Self { flows, lines, last_number: 0, last_line: OLD, fattest: 0, waiting, cost: 0 }
    }
}

impl<T> Fair<T> {
    pub fn is_empty(&self) -> bool {
        self.waiting.packets == 0
    }

    pub fn has(&self, connection: u64) -> bool {
        self.flows.contains_key(&connection)
    }

    pub fn push(&mut self, connection: u64, waiting: Waiting<T>) {
        if !self.has(connection) {
            let (frames, waiting, codel) = Default::default();
            self.admit(connection, Flow { frames, waiting, deficit: FRAME as i64, place: (NEW, 0), codel });
        }
        let most = self.flows.get(&self.fattest).map_or(0, |flow| flow.waiting.bytes);
        let Some(flow) = self.flows.get_mut(&connection) else { return };
        self.waiting += waiting.traffic;
        self.cost += waiting.traffic.bytes + FRAME_COST;
        flow.waiting += waiting.traffic;
        flow.frames.push_back(waiting);
        if flow.waiting.bytes > most {
            self.fattest = connection;
        }
        if flow.frames.len() > 1 && flow.place.0 == NEW && self.lines[NEW].len() > self.lines[OLD].len() + 1 {
            self.end_turn(connection);
        }
    }

    /// Moves a connection here with all that it has waiting.
    pub fn take_over(&mut self, other: &mut Self, connection: u64) {
        if let Some(flow) = other.remove(connection) {
            self.admit(connection, Flow { codel: Codel::default(), ..flow });
        }
    }

    pub fn take_over_all(&mut self, mut other: Self) {
        let all: Vec<_> = other.lines.iter().flat_map(BTreeMap::values).copied().collect();
        all.into_iter().for_each(|connection| self.take_over(&mut other, connection));
    }

    /// None only if it is empty: a connection's last frames are never dropped for their wait.
    pub fn pop(&mut self, now: u64, losses: &mut Losses) -> Option<Waiting<T>> {
        loop {
            let is_olds_turn = self.lines[NEW].is_empty() || self.last_line == NEW && !self.lines[OLD].is_empty();
            let line = if is_olds_turn { OLD } else { NEW };
            let connection = *self.lines[line].first_key_value()?.1;
            let flow = self.flows.get_mut(&connection)?;
            let Some(first) = flow.frames.front().filter(|_| flow.deficit > 0) else {
                self.end_turn(connection);
                continue;
            };
            let is_late =
                now.saturating_sub(first.since) > TARGET && flow.waiting.bytes - first.traffic.bytes > STANDING;
            if flow.codel.drops(is_late, now) {
                losses.overdue += self.take_first(connection)?.traffic.packets;
                continue;
            }
            flow.deficit -= first.traffic.bytes as i64;
            self.last_line = line;
            return self.take_first(connection);
        }
    }

    /// Frees some memory, at the cost of the connection that has the most waiting. It loses its oldest frame, which tells
    /// the sender soonest.
    pub fn shed(&mut self, losses: &mut Losses) {
        let fattest = self.flows.get(&self.fattest).filter(|flow| flow.frames.len() > self.lines[NEW].len());
        let first = || self.lines.iter().flat_map(BTreeMap::values).next().copied();
        let Some(connection) = fattest.map(|_| self.fattest).or_else(first) else { return };
        losses.overflowed += self.take_first(connection).map_or(0, |lost| lost.traffic.packets);
        if self.flows.get(&connection).is_some_and(|flow| flow.frames.is_empty()) {
            self.remove(connection);
        }
    }

    /// A flow that has run empty waits out one round, or a sender could stay in the short line by good timing.
    fn end_turn(&mut self, connection: u64) {
        let Some(flow) = self.flows.get_mut(&connection) else { return };
        if flow.frames.is_empty() && flow.place.0 == OLD {
            self.remove(connection);
            return;
        }
        if flow.deficit <= 0 {
            flow.deficit += FRAME as i64;
        }
        self.lines[flow.place.0].remove(&flow.place.1);
        self.last_number += 1;
        flow.place = (OLD, self.last_number);
        self.lines[OLD].insert(self.last_number, connection);
    }

    fn take_first(&mut self, connection: u64) -> Option<Waiting<T>> {
        let flow = self.flows.get_mut(&connection)?;
        let first = flow.frames.pop_front()?;
        flow.waiting = flow.waiting - first.traffic;
        if flow.frames.capacity() > 4 * flow.frames.len().max(4) {
            flow.frames.shrink_to(2 * flow.frames.len());
        }
        self.waiting = self.waiting - first.traffic;
        self.cost -= first.traffic.bytes + FRAME_COST;
        if self.is_empty() {
            while let Some((_, idle)) = self.lines.iter_mut().find_map(BTreeMap::pop_first) {
                self.remove(idle);
            }
        }
        Some(first)
    }

    fn admit(&mut self, connection: u64, mut flow: Flow<T>) {
        self.last_number += 1;
        flow.place.1 = self.last_number;
        self.lines[flow.place.0].insert(self.last_number, connection);
        self.waiting += flow.waiting;
        self.cost += flow.cost();
        self.flows.insert(connection, flow);
    }

    fn remove(&mut self, connection: u64) -> Option<Flow<T>> {
        let flow = self.flows.remove(&connection)?;
        self.lines[flow.place.0].remove(&flow.place.1);
        self.waiting = self.waiting - flow.waiting;
        self.cost -= flow.cost();
        if self.flows.capacity() > 8 * self.flows.len().max(16) {
            self.flows.shrink_to(2 * self.flows.len());
        }
        Some(flow)
    }
}
