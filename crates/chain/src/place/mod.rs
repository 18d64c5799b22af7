//! How many instances a function needs, and on which servers.
//!
//! [`size`] counts instances from the chains' rates. [`place`] then gives each a server, within CPUs, memory and pins,
//! so that rate × delay is least, summed over the edges of the chains' graphs. Connections are spread evenly over a
//! function's instances wherever they are, so an edge costs the mean delay between the instances at its ends.
//!
//! That is a quadratic assignment with a bin packing inside it. [`packing`] settles whether anything fits, and names
//! the cause if not. [`search`] starts from a greedy placement and improves it. [`journey`] says what the result means
//! for a packet.

mod journey;
mod packing;
mod problem;
mod queue;
mod search;
mod sizing;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use journey::{Journey, Junction, Return, Stop};
pub use problem::{Amount, Resource};
pub use queue::Queue;
pub use sizing::{Size, size};

use crate::{Catalog, Graph};
use problem::Problem;

/// The most instances that are counted for one function, and the most that are placed in all.
const MAX_SIZED: usize = 100_000;
const MAX_PLACED: usize = 2048;

#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    /// By function. For each, first those that the policy has, in its order.
    pub instances: Vec<Placed>,
    /// Of each server.
    pub used: Vec<Amount>,
    /// Rate × delay of the chains that have a rate, which is the mean number of packets between servers.
    pub in_flight: f64,
    pub journeys: Vec<Journey>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placed {
    pub function: usize,
    pub server: usize,
    /// Its position among the function's instances, if the policy has it.
    pub declared: Option<usize>,
    /// The target rate needs it. Any other only takes up room.
    pub is_active: bool,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("function {function} would need more than {MAX_SIZED} instances")]
    Unreachable { function: Arc<str> },
    #[error("{count} instances are too many to place: the limit is {MAX_PLACED}, and {function} has the most")]
    TooMany { count: usize, function: Arc<str> },
    /// These functions can run only on these servers, which together have too little.
    #[error(
        "not enough {} for {}: {} needed on {}, where there is room for {} ({} short)",
        resource.name(), functions.join(", "), resource.show(*needed), servers.join(", "), resource.show(*available),
        resource.show(needed - available)
    )]
    Short { functions: Vec<Arc<str>>, servers: Vec<Arc<str>>, resource: Resource, needed: u64, available: u64 },
    /// There is enough in all, but not in one piece.
    #[error(
        "not enough {} for {function}: an instance needs {}, and the most left is {} on {server} ({} short){}",
        resource.name(), resource.show(*needed), resource.show(*available), resource.show(needed - available),
        if *is_certain { "" } else { "; the search for another packing was cut off" }
    )]
    NoRoom { function: Arc<str>, server: Arc<str>, resource: Resource, needed: u64, available: u64, is_certain: bool },
}

/// `graphs` has the graph of each chain for clients' packets. None without servers. The same input gives the same result.
pub fn place(catalog: &Catalog, graphs: &[Graph], sizes: &[Size]) -> Result<Option<Placement>, Refusal> {
    if catalog.servers.is_empty() {
        return Ok(None);
    }
    let problem = Problem::new(catalog, graphs, sizes)?;
    let servers = search::best(&problem, || packing::pack(&problem, catalog))?;
    let mut used = vec![Amount::default(); catalog.servers.len()];
    let mut instances = Vec::new();
    for (unit, server) in problem.units.iter().zip(servers) {
        used[server] = used[server].plus(unit.needs);
        instances.push(Placed {
            function: unit.function,
            server,
            declared: unit.declared,
            is_active: unit.share > 0.0,
        });
    }
    let journeys: Vec<_> =
        problem::chains(catalog, graphs).map(|(at, graph)| Journey::new(catalog, at, graph, &instances)).collect();
    let cost = |journey: &Journey| catalog.chains[journey.chain].rate.unwrap_or(0.0) * journey.travel / 1e9;
    let in_flight = journeys.iter().fold(0.0, |sum, journey| sum + cost(journey));
    Ok(Some(Placement { instances, used, in_flight, journeys }))
}
