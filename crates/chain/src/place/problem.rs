//! Placement in numbers: what must go somewhere, what there is room for, and what distance costs.

use std::collections::BTreeMap;

use super::journey::{self, Stop};
use super::{MAX_PLACED, Refusal, Size};
use crate::{Catalog, Graph};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Cpus,
    Memory,
}

impl Resource {
    pub const ALL: [Self; 2] = [Self::Cpus, Self::Memory];

    pub fn name(self) -> &'static str {
        if self == Self::Cpus { "CPU" } else { "memory" }
    }

    pub fn show(self, amount: u64) -> String {
        match self {
            Self::Cpus => format!("{} CPU{}", amount as f64 / 1000.0, if amount == 1000 { "" } else { "s" }),
            Self::Memory => {
                let units =
                    [("TB", 40), ("GB", 30), ("MB", 20), ("KB", 10)].map(|(unit, bits)| (unit, (1u64 << bits) as f64));
                let (unit, size) = units.into_iter().find(|&(_, size)| amount as f64 >= size).unwrap_or(("B", 1.0));
                format!("{} {unit}", (amount as f64 / size * 1000.0).round() / 1000.0)
            }
        }
    }
}

/// Thousandths of a core, and bytes. Whole numbers, so that ten times 0.1 fits into 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amount([u64; 2]);

impl Amount {
    fn new(cpus: f64, memory: u64) -> Self {
        Self([(cpus * 1000.0).round() as u64, memory])
    }

    pub fn of(self, resource: Resource) -> u64 {
        self.0[resource as usize]
    }

    pub fn cpus(self) -> f64 {
        self.of(Resource::Cpus) as f64 / 1000.0
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self([0, 1].map(|at| self.0[at].saturating_add(other.0[at])))
    }

    pub(super) fn minus(self, other: Self) -> Self {
        Self([0, 1].map(|at| self.0[at].saturating_sub(other.0[at])))
    }

    pub(super) fn holds(self, other: Self) -> bool {
        self.0[0] >= other.0[0] && self.0[1] >= other.0[1]
    }
}

/// An instance.
pub struct Unit {
    pub function: usize,
    pub declared: Option<usize>,
    /// Of its function's packets.
    pub share: f64,
    pub needs: Amount,
    /// The servers that it may go on, in rising order.
    pub allowed: Vec<usize>,
}

pub struct Problem {
    pub units: Vec<Unit>,
    /// Of each server.
    pub capacity: Vec<Amount>,
    pub delays: Vec<Vec<f64>>,
    /// For each function, the packets a second between it and others.
    pub traffic: Vec<BTreeMap<usize, f64>>,
    /// For each function and server, the cost of the ways in and out of its chains if all of it ran there.
    pub anchors: Vec<Vec<f64>>,
}

/// The chains that carry packets: not those that are only parts of others.
pub fn chains<'a>(catalog: &'a Catalog, graphs: &'a [Graph]) -> impl Iterator<Item = (usize, &'a Graph)> {
    let all = catalog.chains.iter().zip(graphs).enumerate();
    all.filter(|(_, (chain, _))| chain.is_used || !chain.is_included || chain.rate.is_some())
        .map(|(at, (_, graph))| (at, graph))
}

pub fn delay(catalog: &Catalog, from: usize, to: usize) -> f64 {
    if from == to { 0.0 } else { catalog.servers[from].delays.get(to).map_or(0.0, |&delay| delay as f64) }
}

impl Problem {
    pub fn new(catalog: &Catalog, graphs: &[Graph], sizes: &[Size]) -> Result<Self, Refusal> {
        let count_of = |size: &Size| size.active.max(catalog.functions[size.function].instances().len());
        let count = sizes.iter().map(count_of).sum();
        if let Some(largest) = sizes.iter().max_by_key(|size| count_of(size)).filter(|_| count > MAX_PLACED) {
            return Err(Refusal::TooMany { count, function: catalog.functions[largest.function].name.clone() });
        }
        let servers = 0..catalog.servers.len();
        let room = |server: &crate::Server| {
            Amount::new(server.cpus.unwrap_or(f64::INFINITY), server.memory.unwrap_or(u64::MAX))
        };
        let delays_from = |from| servers.clone().map(|to| delay(catalog, from, to)).collect();
        let mut problem = Self {
            units: sizes.iter().flat_map(|size| units(catalog, size, count_of(size))).collect(),
            capacity: catalog.servers.iter().map(room).collect(),
            delays: servers.clone().map(delays_from).collect(),
            traffic: vec![BTreeMap::new(); catalog.functions.len()],
            anchors: vec![vec![0.0; servers.len()]; catalog.functions.len()],
        };
        for (at, graph) in chains(catalog, graphs) {
            let chain = &catalog.chains[at];
            // One without a rate is still kept together, but gives way to all that have one.
            let rate = chain.rate.unwrap_or(1.0);
            for edge in journey::edges(catalog, chain, graph) {
                match edge {
                    (Stop::Function(from), Stop::Function(to)) => {
                        *problem.traffic[from].entry(to).or_default() += rate;
                        *problem.traffic[to].entry(from).or_default() += rate;
                    }
                    (Stop::Entry, Stop::Function(function)) => problem.anchor(function, chain.enters, rate),
                    (Stop::Function(function), Stop::Exit) => problem.anchor(function, chain.leaves, rate),
                    _ => {}
                }
            }
        }
        Ok(problem)
    }

    fn anchor(&mut self, function: usize, server: Option<usize>, rate: f64) {
        let Some(server) = server else { return };
        for (cost, delay) in self.anchors[function].iter_mut().zip(&self.delays[server]) {
            *cost += rate * delay;
        }
    }
}

/// Standby instances are the first to make up what the target needs, as they would be when it came.
fn units(catalog: &Catalog, size: &Size, count: usize) -> Vec<Unit> {
    let function = &catalog.functions[size.function];
    let instances = function.instances();
    let mut lacking = size.active.saturating_sub(instances.iter().filter(|instance| !instance.standby).count());
    let unit = |at: usize| {
        let instance = instances.get(at);
        let is_regular = instance.is_some_and(|instance| !instance.standby);
        let is_active = is_regular || lacking > 0;
        lacking -= usize::from(is_active && !is_regular);
        let is_allowed = |server: &usize| match instance.and_then(|instance| instance.server) {
            Some(own) => own == *server,
            None => function.servers.is_empty() || function.servers.contains(server),
        };
        Unit {
            function: size.function,
            declared: instance.map(|_| at),
            share: if is_active { 1.0 / size.active as f64 } else { 0.0 },
            needs: Amount::new(function.cpus, function.memory),
            allowed: (0..catalog.servers.len()).filter(is_allowed).collect(),
        }
    };
    (0..count).map(unit).collect()
}
