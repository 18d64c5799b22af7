//! A chain's way over the servers. A mirror is made where the function before it ran, and a merge where the next runs.

use std::collections::{BTreeMap, BTreeSet};

use super::{Placed, problem};
use crate::{Catalog, Chain, Graph, Positions, members};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stop {
    Entry,
    /// A position in [`Catalog::functions`].
    Function(usize),
    Exit,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Journey {
    /// A position in [`Catalog::chains`].
    pub chain: usize,
    /// In nanoseconds, the mean time between servers of a packet and its copies together.
    pub travel: f64,
    pub mirrors: Vec<Junction>,
    pub merges: Vec<Junction>,
    pub doubles_back: Option<Return>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Junction {
    /// A mirror is behind it, and a merge before it.
    pub stop: Stop,
    pub branches: Vec<Stop>,
    /// Empty if the chain does not say where it enters or leaves, or at a built-in function.
    pub servers: Vec<usize>,
}

/// A packet is at `home`, goes away for one stop, and later comes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Return {
    pub stops: [Stop; 3],
    pub home: usize,
    pub away: usize,
    /// It holds for every connection, and not just for those that get certain instances.
    pub is_certain: bool,
}

/// Each stop with those that it waits for, in the chain's order.
fn stops(chain: &Chain, graph: &Graph) -> Vec<(Stop, Vec<Stop>)> {
    let named = |positions: Positions| match positions {
        0 => vec![Stop::Entry],
        _ => members(positions).map(|at| Stop::Function(chain.functions[at])).collect(),
    };
    let functions = chain.functions.iter().zip(&graph.after).map(|(&at, &after)| (Stop::Function(at), named(after)));
    [(Stop::Entry, Vec::new())].into_iter().chain(functions).chain([(Stop::Exit, named(graph.last()))]).collect()
}

/// The graph's edges. A built-in function runs at whichever switch has the packet, so they lead straight through it.
pub fn edges(catalog: &Catalog, chain: &Chain, graph: &Graph) -> Vec<(Stop, Stop)> {
    let mut behind: BTreeMap<Stop, BTreeSet<Stop>> = BTreeMap::new();
    let mut edges = Vec::new();
    for (stop, before) in stops(chain, graph) {
        let sources = before.iter().flat_map(|from| behind.get(from).cloned().unwrap_or_else(|| [*from].into()));
        let sources: BTreeSet<_> = sources.collect();
        if matches!(stop, Stop::Function(at) if catalog.functions[at].is_built_in()) {
            behind.insert(stop, sources);
        } else {
            edges.extend(sources.into_iter().map(|from| (from, stop)));
        }
    }
    edges
}

impl Journey {
    pub(super) fn new(catalog: &Catalog, at: usize, graph: &Graph, instances: &[Placed]) -> Self {
        let chain = &catalog.chains[at];
        let stops = stops(chain, graph);
        // For each stop, the share of packets at each server.
        let shares_at = |stop: Stop| {
            let servers: Vec<_> = match stop {
                Stop::Entry => chain.enters.into_iter().collect(),
                Stop::Exit => chain.leaves.into_iter().collect(),
                Stop::Function(at) => {
                    instances.iter().filter(|one| one.function == at && one.is_active).map(|one| one.server).collect()
                }
            };
            let mut shares = BTreeMap::new();
            for &server in &servers {
                *shares.entry(server).or_default() += 1.0 / servers.len() as f64;
            }
            shares
        };
        let shares: Shares = stops.iter().map(|&(stop, _)| (stop, shares_at(stop))).collect();

        let mut travel = 0.0;
        for (from, to) in edges(catalog, chain, graph) {
            for (&here, sent) in &shares[&from] {
                for (&there, taken) in &shares[&to] {
                    travel += sent * taken * problem::delay(catalog, here, there);
                }
            }
        }
        let junction = |stop: Stop, branches: Vec<Stop>| {
            (branches.len() > 1).then(|| Junction { stop, branches, servers: shares[&stop].keys().copied().collect() })
        };
        let next = |stop| stops.iter().filter(|(_, before)| before.contains(&stop)).map(|&(next, _)| next).collect();
        Self {
            chain: at,
            travel,
            mirrors: stops.iter().filter_map(|&(stop, _)| junction(stop, next(stop))).collect(),
            merges: stops.iter().filter_map(|(stop, before)| junction(*stop, before.clone())).collect(),
            doubles_back: doubling(&stops, &shares),
        }
    }
}

type Shares = BTreeMap<Stop, BTreeMap<usize, f64>>;

/// The first return on any path through the graph, or before that one that every connection makes.
fn doubling(stops: &[(Stop, Vec<Stop>)], shares: &Shares) -> Option<Return> {
    let mut earlier: BTreeMap<Stop, BTreeSet<Stop>> = BTreeMap::new();
    let mut possible = None;
    for (last, before) in stops {
        let ancestors: BTreeSet<_> =
            before.iter().flat_map(|stop| earlier[stop].iter().chain([stop])).copied().collect();
        for (first, middle) in ancestors.iter().flat_map(|middle| earlier[middle].iter().map(move |at| (at, middle))) {
            let [starts, middles, ends] = [first, middle, last].map(|stop| &shares[stop]);
            let homes = starts.keys().filter(|home| ends.contains_key(home));
            let mut ways = homes.filter_map(|&home| Some((home, *middles.keys().find(|&&away| away != home)?)));
            if let Some((home, away)) = ways.next() {
                let is_certain = starts.len() == 1 && ends.len() == 1 && !middles.contains_key(&home);
                let found = Return { stops: [*first, *middle, *last], home, away, is_certain };
                if is_certain {
                    return Some(found);
                }
                possible.get_or_insert(found);
            }
        }
        earlier.insert(*last, ancestors);
    }
    possible
}
