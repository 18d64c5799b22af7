//! From profiles to a graph.

use crate::{Graph, Profile};

pub struct Plan {
    pub graph: Graph,
}

/// `overhead` is what one mirror with its merge costs, in nanoseconds. The same input always gives the same plan.
pub fn plan(profiles: &[Profile], _overhead: u64) -> Plan {
    Plan { graph: Graph::sequence(profiles.len()) }
}
