//! Keeps a flood of dropped packets from flooding whoever hears of them, and from hiding a rare one.
//!
//! Packets fold if they have the same [`Cause`], addresses, protocol and server's port. The first is reported at once,
//! and the rest as one count when the interval ends, which also forgets everything. A report spends a token of the
//! packet's source, and one of its port. A source without tokens has its packets counted together, whatever they are
//! for, so a scanner costs others nothing. A port without tokens, as when sources are forged, has the same done for
//! all its sources. The first packet of such a count is reported all the same, so every cause on every port is seen.
//!
//! A packet that folds costs a hash lookup or two, and allocates nothing.

use std::hash::BuildHasher;

use foldhash::HashMap;
use weir_wire::Tuple;

use crate::{Decision, Event, NEVER, Outcome, Rate, Reason, SECOND, Scope, Tokens};

const INTERVAL: u64 = 5 * SECOND;
const SOURCE_RATE: Rate = Rate { per_second: 20, burst: 200 };
const PORT_RATE: Rate = Rate { per_second: 250, burst: 1000 };
/// Sources and ports share buckets by a hash.
const SOURCES: usize = 4096;
const PORTS: usize = 256;
/// Beyond this many counts, only those of whole ports begin. At twice as many, none does.
const ROOM: usize = 16_384;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Cause {
    pub epoch: u64,
    pub flow: Option<u32>,
    pub verdict: Outcome,
    pub reason: Option<Reason>,
    pub detector: Option<&'static str>,
    pub in_port: u32,
    pub eth_type: u16,
    pub has_connection: bool,
}

/// Packets to report.
pub struct Dropped {
    pub cause: Cause,
    pub tuple: Option<Tuple>,
    /// The sender's IP address, or else its MAC address.
    pub source: u128,
    pub packets: u64,
    pub time: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Detail {
    Exact(u128, Option<Tuple>),
    Source(u128),
    Port,
}

/// What [`Drops::fold`] found no count for. It is to be described, and [reported](Drops::report).
pub struct Novelty((Cause, Detail), u64);

pub struct Drops {
    pub folds: bool,
    /// The packets since the first, which each describes.
    counts: HashMap<(Cause, Detail), (Box<Decision>, u64)>,
    sources: Vec<Tokens>,
    ports: Vec<Tokens>,
    deadline: u64,
}

impl Drops {
    pub fn new() -> Self {
        Self { folds: true, counts: HashMap::default(), sources: Vec::new(), ports: Vec::new(), deadline: NEVER }
    }

    pub fn deadline(&self) -> u64 {
        self.deadline
    }

    pub fn fold(&mut self, dropped: &Dropped, now: u64) -> Option<Novelty> {
        let tuple = dropped.tuple.map(|tuple| if tuple.has_ports() { Tuple { src_port: 0, ..tuple } } else { tuple });
        let exact = Detail::Exact(dropped.source, tuple);
        if !self.folds {
            return Some(Novelty((dropped.cause, exact), now));
        }
        if self.count(dropped, exact) {
            return None;
        }
        self.sources.resize_with(SOURCES, Tokens::default);
        self.ports.resize_with(PORTS, Tokens::default);
        let (source, port) =
            (self.counts.hasher().hash_one(dropped.source) as usize % SOURCES, dropped.cause.in_port as usize % PORTS);
        let is_modest = self.sources[source].has(SOURCE_RATE, now);
        if !is_modest && self.count(dropped, Detail::Source(dropped.source)) {
            return None;
        }
        let detail = if self.counts.len() < ROOM && self.ports[port].take(PORT_RATE, now) {
            if self.sources[source].take(SOURCE_RATE, now) { exact } else { Detail::Source(dropped.source) }
        } else if self.count(dropped, Detail::Port) || self.counts.len() >= 2 * ROOM {
            return None;
        } else {
            Detail::Port
        };
        Some(Novelty((dropped.cause, detail), now))
    }

    pub fn report(&mut self, Novelty(key, now): Novelty, decision: Box<Decision>, events: &mut Vec<Event>) {
        if self.folds {
            self.deadline = self.deadline.min(now + INTERVAL);
            self.counts.insert(key, (decision.clone(), 0));
        }
        events.push(Event::Decision(decision));
    }

    pub fn summarise(&mut self, events: &mut Vec<Event>) {
        let summary = |((_, detail), (mut decision, packets)): ((Cause, Detail), (Box<Decision>, u64))| {
            decision.packet_number = 0;
            decision.scope = match detail {
                Detail::Exact(..) => Scope::Packets(packets),
                Detail::Source(_) => Scope::Source(packets),
                Detail::Port => Scope::Port(packets),
            };
            decision
        };
        let mut summaries: Vec<_> = self.counts.drain().filter(|(_, (_, packets))| *packets > 0).map(summary).collect();
        summaries.sort_by_key(|decision| (decision.time, decision.tuple));
        events.extend(summaries.into_iter().map(Event::Decision));
        self.deadline = NEVER;
    }

    fn count(&mut self, dropped: &Dropped, detail: Detail) -> bool {
        let Some((decision, packets)) = self.counts.get_mut(&(dropped.cause, detail)) else { return false };
        (decision.time, *packets) = (dropped.time, *packets + dropped.packets);
        true
    }
}
