//! A machine's processors and memory, and what is near what.

use std::collections::BTreeMap;

use super::Ids;

/// ACPI's distances, for a firmware that gives none.
const LOCAL: u32 = 10;
const REMOTE: u32 = 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Topology {
    /// Those that are online.
    pub cpus: BTreeMap<u32, Cpu>,
    /// Empty if the kernel knows nothing of NUMA. Every processor is then on node 0.
    pub nodes: BTreeMap<u32, Node>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cpu {
    pub node: u32,
    /// The lowest of the processors that are threads of the same core.
    pub core: u32,
    /// The id of its level 3 cache.
    pub cache: Option<u32>,
    /// The kernel moves no task to it or from it to balance the load.
    pub is_isolated: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub has_memory: bool,
    pub distances: BTreeMap<u32, u32>,
}

impl Topology {
    pub fn distance(&self, from: u32, to: u32) -> u32 {
        let known = self.nodes.get(&from).and_then(|node| node.distances.get(&to));
        known.copied().unwrap_or(if from == to { LOCAL } else { REMOTE })
    }

    /// Of the nodes that have any of `usable`, the nearest to the NICs on `nics`. Among equals, the one with the most.
    pub fn home(&self, usable: &Ids, nics: &[u32]) -> Option<u32> {
        let nodes: Vec<_> = self.among(usable).map(|cpu| cpu.node).collect();
        let cost = |&node: &u32| {
            let way: u64 = nics.iter().map(|&nic| u64::from(self.distance(nic, node))).sum();
            (way, nodes.iter().filter(|&&other| other != node).count(), node)
        };
        self.nodes_of(usable).iter().copied().min_by_key(cost)
    }

    /// The node among `allowed` whose memory is nearest to `node`, which may have none itself.
    pub fn memory_near(&self, node: u32, allowed: &Ids) -> Option<u32> {
        let candidates = self.nodes.iter().filter(|(id, one)| one.has_memory && allowed.contains(id));
        candidates.map(|(&id, _)| id).min_by_key(|&id| (self.distance(node, id), id != node))
    }

    pub fn nodes_of(&self, cpus: &Ids) -> Ids {
        self.among(cpus).map(|cpu| cpu.node).collect()
    }

    pub fn caches_of(&self, cpus: &Ids) -> Ids {
        self.among(cpus).filter_map(|cpu| cpu.cache).collect()
    }

    fn among<'a>(&'a self, cpus: &'a Ids) -> impl Iterator<Item = &'a Cpu> {
        cpus.iter().filter_map(|id| self.cpus.get(id))
    }
}
