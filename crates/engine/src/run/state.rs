//! What packets change in a worker.

use std::sync::Arc;

use super::{Refusals, Tracks};
use crate::action_set::ActionSet;
use crate::cache::Cache;
use crate::clock::Clock;
use crate::connections::Connections;
use crate::docket::Docket;
use crate::folding::Folder;
use crate::journal::Journal;
use crate::neighbours::Waiter;
use crate::petitions::Petitions;
use crate::security::{Findings, Inspectors, Seat};
use crate::upcall::Conditions;
use crate::{NEVER, Ports, Stats, Switch, TableCounters, Traffic, Uplink};

pub struct State {
    pub switch: Arc<Switch>,
    pub worker: usize,
    pub ports: Ports,
    pub conditions: Conditions,
    /// Empty between packets.
    pub action_set: ActionSet,
    pub now: u64,
    /// Counts the packets that security actions have seen.
    pub serial: u64,
    pub cache: Cache,
    pub journal: Journal,
    pub clock: Clock,
    pub refusals: Refusals,
    pub petitions: Box<Petitions>,
    /// Only as much of it is valid as the running packet has pushed.
    pub stack: Vec<u128>,
    /// Memory in which to keep a frame while a copy of it runs.
    pub spare: Vec<u8>,
    pub connections: Connections,
    pub tracks: Tracks,
    pub inspectors: Inspectors,
    pub findings: Findings,
    pub folder: Folder,
    pub docket: Docket,
    pub rule_counters: Vec<Traffic>,
    /// What the counters of the rules do not tell: the misses, and what rules that are gone have matched.
    pub table_counters: Box<[TableCounters; 256]>,
    pub stats: Stats,
    /// Frames whose next hop has answered, to be run again.
    pub released: Vec<Waiter>,
    /// When a frame that waits for its next hop is to be given up.
    pub patience: u64,
    /// Those that are usable, if anybody watches them.
    pub uplinks: Option<Arc<[Uplink]>>,
}

impl State {
    pub fn new(switch: &Arc<Switch>, worker: usize) -> Self {
        Self {
            switch: switch.clone(),
            worker,
            ports: Ports::Any,
            conditions: Default::default(),
            action_set: Default::default(),
            table_counters: Box::new([TableCounters::default(); 256]),
            now: 0,
            serial: 0,
            cache: Cache::new(switch.settings.caching),
            journal: Default::default(),
            clock: Default::default(),
            refusals: Default::default(),
            petitions: Default::default(),
            stack: Vec::new(),
            spare: Vec::new(),
            connections: Connections::new(switch.clone(), worker),
            tracks: Default::default(),
            inspectors: Inspectors::new(Seat { worker, workers: switch.settings.workers }),
            findings: Default::default(),
            folder: Folder::new(),
            docket: Docket::new(),
            rule_counters: Vec::new(),
            stats: Stats::default(),
            released: Vec::new(),
            patience: NEVER,
            uplinks: None,
        }
    }
}
