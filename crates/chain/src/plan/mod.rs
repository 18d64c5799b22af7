//! From profiles to a graph.
//!
//! The [dependencies] give the [widest] graph, whose critical path is the least delay there can be. Any graph with more
//! forward edges is as correct, and may need fewer mirrors. The plan is the one that costs least: its longest path plus
//! the overhead for each mirror, and among equals the one with the fewest mirrors. So a mirror is made only if it gains
//! more than it costs, and with no overhead the plan keeps the critical path with as few mirrors as it can.
//!
//! That contains bin packing, so it is searched for. The chain is cut wherever nothing can run side by side across the
//! cut. For each part, two ways of [packing] give first answers, and a [genetic] search improves on them.
//! It uses whole numbers and a fixed seed, because switches that share a chain must each reach the same plan.

mod advice;
mod dependency;
mod genetic;
mod packing;
mod problem;
#[cfg(test)]
mod tests;

pub use advice::{Advice, Fault, advise};
pub use dependency::{Cause, Dependency, are_apart, dependencies, widest};

use crate::{Catalog, Chain, Graph, Profile};
use problem::Problem;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub graph: Graph,
    /// In nanoseconds, with the overhead of its mirrors.
    pub delay: u64,
}

/// `overhead` is what one mirror with its merge costs, in nanoseconds. The same input always gives the same plan.
pub fn plan(profiles: &[Profile], overhead: u64) -> Plan {
    Problem { needs: widest(profiles), delays: delays(profiles), overhead }.solve()
}

/// For clients' packets and for replies.
pub fn both_ways(catalog: &Catalog, chain: &Chain, overhead: u64) -> [Plan; 2] {
    let [requests, replies] = [false, true].map(|of_replies| {
        let profiles = catalog.profiles(chain, of_replies);
        let needs = if chain.stays_sequential { Graph::sequence(profiles.len()) } else { widest(&profiles) };
        Problem { needs, delays: delays(&profiles), overhead }
    });
    let there = requests.solve();
    let is_symmetric = replies.needs == requests.needs.reversed();
    let back = if is_symmetric { Plan { graph: there.graph.reversed(), ..there } } else { replies.solve() };
    [there, back]
}

pub fn delays(profiles: &[Profile]) -> Vec<u64> {
    profiles.iter().map(|profile| profile.delay).collect()
}
