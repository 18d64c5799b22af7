//! Taking a new setup, and reporting on it.

use std::sync::Arc;

use weir_wire::{Detour, Ranges};

use super::course::{Course, timeout_of};
use super::gates::Gate;
use super::hop::Message;
use super::instances::Site;
use super::list::List;
use super::offences::Demotion;
use super::{ChainCounters, ChainReport, FunctionCounters, FunctionStatus, Outbox, Report, Setup, Sieve, Steering};
use crate::{Failure, Fields, Graph};

#[derive(Default)]
pub struct ChainState {
    pub name: Arc<str>,
    pub is_current: bool,
    /// For clients' packets, and for replies.
    pub courses: [Arc<Course>; 2],
    /// Other servers do not reload at the same moment.
    pub former_courses: [Arc<Course>; 2],
    pub journeys: List,
    /// The ports to which the engine has sent its clients' packets.
    pub ports: Vec<u32>,
    pub demotion: Option<Demotion>,
    /// When another server may next be told what is wrong with it, and the servers that the user has been told of.
    pub quiet_until: u64,
    pub disagreeing: u64,
    pub counters: ChainCounters,
}

impl ChainState {
    pub fn is_parallel(&self) -> bool {
        self.demotion.is_none() && self.courses.iter().any(|course| course.is_parallel)
    }
}

#[derive(Default)]
pub struct FunctionState {
    pub name: Arc<str>,
    /// Its position in the catalog, unless a reload has removed it.
    pub position: Option<usize>,
    /// No instance names a server, so a connection stays with the one that it has begun on.
    pub is_anywhere: bool,
    /// It holds for the packets that are on their way when the function is removed, too.
    pub on_failure: Failure,
    /// Until then it may have a packet that would not have reached it in sequence.
    pub sees_dropped_until: u64,
    pub counters: FunctionCounters,
}

impl Steering {
    /// Connections keep their instances, and packets on their way are not lost. Chains that were put in sequence are
    /// parallel again.
    pub fn configure(&mut self, setup: Setup, now: u64, out: &mut Outbox) {
        self.now = self.now.max(now);
        self.instances.configure(&setup, self.now);
        self.here = setup.here.unwrap_or(0) as u8;
        self.setup = setup;
        let functions = self.configure_functions();
        self.configure_chains(&functions);
        self.configure_gates(&functions);

        let catalog = &self.setup.catalog;
        let chained = catalog.chains.iter().filter(|chain| chain.is_used).flat_map(|chain| &chain.functions);
        let addresses: Ranges = chained.flat_map(|&at| catalog.functions[at].addresses.iter()).collect();
        let sieve = Sieve { addresses, expected: self.connections.expected.clone() };
        self.sieve = (!catalog.chains.is_empty()).then(|| Arc::new(sieve));
        self.tell_all(&Message::Reloaded, out);
        self.run(out);
    }

    pub fn report(&self) -> Report {
        let chains = self.setup.catalog.chains.iter().filter_map(|chain| self.chain_of.get(&chain.id));
        let chains = chains.map(|&at| &self.chains[at]).map(|chain| ChainReport {
            name: chain.name.to_string(),
            is_parallel: chain.is_parallel(),
            reason: chain.demotion.as_ref().map(|demotion| demotion.reason.clone()),
            counters: chain.counters,
        });
        let functions = self.instances.report().into_iter().map(|instances| {
            let own = self.functions.iter().find(|function| *function.name == *instances.name);
            FunctionStatus { counters: own.map(|function| function.counters).unwrap_or_default(), instances }
        });
        Report {
            chains: chains.collect(),
            functions: functions.collect(),
            packets: self.journeys.count(),
            connections: self.connections.count(),
            counters: self.counters,
        }
    }

    pub(super) fn course(&self, detour: Detour) -> Option<Arc<Course>> {
        let chain = self.chain_of.get(&detour.chain()).map(|&at| &self.chains[at]).filter(|chain| chain.is_current)?;
        Some(chain.courses[usize::from(detour.is_reverse())].clone())
    }

    /// Returns the place of each of the catalog's.
    fn configure_functions(&mut self) -> Vec<usize> {
        self.functions.iter_mut().for_each(|function| function.position = None);
        let mut places = Vec::new();
        for (position, function) in self.setup.catalog.functions.iter().enumerate() {
            let place = self.functions.iter().position(|known| known.name == function.name).unwrap_or_else(|| {
                self.functions.push(FunctionState { name: function.name.clone(), ..FunctionState::default() });
                self.functions.len() - 1
            });
            let state = &mut self.functions[place];
            (state.position, state.on_failure) = (Some(position), function.on_failure);
            state.is_anywhere = function.instances().iter().all(|instance| instance.server.is_none());
            places.push(place);
        }
        places
    }

    fn configure_chains(&mut self, functions: &[usize]) {
        self.chains.iter_mut().for_each(|chain| chain.is_current = false);
        let (catalog, none) = (&self.setup.catalog, <[Graph; 2]>::default());
        for (position, chain) in catalog.chains.iter().enumerate() {
            let place = *self.chain_of.entry(chain.id).or_insert(self.chains.len());
            self.chains.resize_with(self.chains.len().max(place + 1), ChainState::default);
            let (state, graphs) = (&mut self.chains[place], self.setup.graphs.get(position).unwrap_or(&none));
            let courses = [0, 1].map(|side| Course::new(catalog, (chain, place), side == 1, &graphs[side], functions));
            state.former_courses = std::mem::replace(&mut state.courses, courses);
            (state.name, state.is_current) = (chain.name.clone(), true);
            (state.demotion, state.quiet_until, state.disagreeing) = (None, 0, 0);
            state.ports.clear();
        }
    }

    /// The gate of an instance that has been removed stays open for the packets that are in it.
    fn configure_gates(&mut self, functions: &[usize]) {
        let mut former = std::mem::take(&mut self.gate_of);
        for (position, function) in self.setup.catalog.functions.iter().enumerate() {
            for (seat, side) in self.instances.seats(position).flat_map(|seat| [(seat, 0), (seat, 1)]) {
                let (Site::Here(ports) | Site::BuiltIn(ports)) = seat.site else { continue };
                let id = former.remove(&ports[1 - side]).unwrap_or_else(|| self.gates.take());
                let (gate, profile) = (&mut self.gates[id], &function.profile);
                (gate.function, gate.side, gate.timeout) = (functions[position], side, timeout_of(function));
                (gate.routes, gate.is_blind) = (seat.macs.is_some(), !profile.can_be_paired());
                gate.set_writes(as_seen_from(side, profile.writes));
                gate.losses.count = 0;
                self.gate_of.insert(ports[1 - side], id);
            }
        }
        for (port, id) in former {
            if self.gates[id].inside.is_empty() && self.gates[id].trail.is_empty() {
                self.gates[id] = Gate::default();
                self.gates.free(id);
            } else {
                self.gate_of.insert(port, id);
            }
        }
    }
}

/// Turns the fields of a client's packet into those of a packet on `side`, or back.
pub fn as_seen_from(side: usize, fields: Fields) -> Fields {
    if side == 1 { fields.reversed() } else { fields }
}
