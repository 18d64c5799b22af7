//! Which processors each worker and function gets.
//!
//! A packet that crosses to another node costs up to 73 % more processor time (Durner, section 5.3.2), so the node comes
//! first. Each processor is the best that is left, in this order:
//!
//! 1. one with room for the demand, before one that it would have to fight for;
//! 2. the nearest node;
//! 3. one that already has other fractions, so that whole ones stay whole;
//! 4. an idle core, before the second thread of a busy one;
//! 5. an isolated one for a worker, and any other for a function, whose threads the kernel must be free to balance;
//! 6. the cache that the workers have, in which the packets already are;
//! 7. any core but the first, to which the kernel's own work tends to go.

use std::collections::BTreeMap;

use super::{Cpu, Ids, Topology};

/// A whole processor.
const WHOLE: u32 = 1000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Demand {
    /// In processors. With 0 it shares those that nobody has asked for.
    pub cpus: f64,
    pub is_worker: bool,
    /// All that its cgroup's parent allows.
    pub within: Option<Ids>,
    /// What it has now. It keeps that if it still fits, since moving costs it its cache.
    pub present: Ids,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grant {
    /// Empty if it may use none of the usable ones.
    pub cpus: Ids,
    /// It has fewer than it asked for, or not to itself.
    pub is_short: bool,
}

struct Ledger<'a> {
    topology: &'a Topology,
    usable: &'a Ids,
    home: u32,
    /// In thousandths, by processor and by core.
    taken: BTreeMap<u32, u32>,
    cores: BTreeMap<u32, u32>,
    workers: Vec<u32>,
}

/// One grant for each demand. Workers are served first, and the others in their order.
pub fn assign(topology: &Topology, usable: &Ids, home: u32, demands: &[Demand]) -> Vec<Grant> {
    let (taken, cores, workers) = Default::default();
    let mut ledger = Ledger { topology, usable, home, taken, cores, workers };
    let mut grants = vec![None; demands.len()];
    for of_workers in [true, false] {
        for serve in [Ledger::keep, Ledger::pick] {
            for (demand, grant) in demands.iter().zip(&mut grants) {
                if grant.is_none() && demand.is_worker == of_workers && demand.cpus > 0.0 {
                    *grant = serve(&mut ledger, demand);
                }
            }
        }
    }
    demands.iter().zip(grants).map(|(demand, grant)| grant.unwrap_or_else(|| ledger.rest(demand))).collect()
}

impl Demand {
    /// How many processors, and how much of each.
    fn shape(&self) -> (usize, u32) {
        let share = (self.cpus * f64::from(WHOLE)).round().clamp(1.0, WHOLE.into());
        (self.cpus.ceil() as usize, share as u32)
    }
}

impl Ledger<'_> {
    fn keep(&mut self, demand: &Demand) -> Option<Grant> {
        let (count, share) = demand.shape();
        let fits = |(id, cpu): &(u32, Cpu)| {
            demand.present.contains(id) && self.excess(*id, share) == 0 && (demand.is_worker || cpu.node == self.home)
        };
        let kept: Vec<_> = self.open_to(demand).filter(fits).collect();
        (kept.len() == count).then(|| {
            kept.iter().for_each(|&(id, cpu)| self.take(id, cpu, demand));
            Grant { cpus: kept.iter().map(|&(id, _)| id).collect(), is_short: false }
        })
    }

    fn pick(&mut self, demand: &Demand) -> Option<Grant> {
        let ((count, share), mut picked, mut is_short) = (demand.shape(), Vec::new(), false);
        while picked.len() < count {
            let caches = self.topology.caches_of(&self.workers.iter().copied().collect());
            let rank = |&(id, cpu): &(u32, Cpu)| {
                let excess = self.excess(id, share);
                (
                    (excess > 0, self.workers.contains(&id), excess),
                    self.topology.distance(self.home, cpu.node),
                    !self.taken.contains_key(&id),
                    self.cores.get(&cpu.core),
                    cpu.is_isolated != demand.is_worker,
                    !cpu.cache.is_some_and(|cache| caches.contains(&cache)),
                    (!demand.present.contains(&id), cpu.core == 0, id),
                )
            };
            let best = self.open_to(demand).filter(|(id, _)| !picked.contains(id)).min_by_key(rank);
            // A worker that has to wait for its processor delays every function, so that is the last resort.
            let Some((id, cpu)) = best.filter(|(id, _)| picked.is_empty() || !self.workers.contains(id)) else { break };
            is_short |= self.excess(id, share) > 0;
            self.take(id, cpu, demand);
            picked.push(id);
        }
        Some(Grant { is_short: is_short || picked.len() < count, cpus: picked.into_iter().collect() })
    }

    /// All of the best kind that is left.
    fn rest(&self, demand: &Demand) -> Grant {
        let rank = |&(id, cpu): &(u32, Cpu)| {
            let distance = self.topology.distance(self.home, cpu.node);
            (self.workers.contains(&id), distance, self.taken.contains_key(&id), cpu.is_isolated)
        };
        let best = self.open_to(demand).map(|one| rank(&one)).min();
        let cpus = self.open_to(demand).filter(|one| Some(rank(one)) == best).map(|(id, _)| id).collect();
        Grant { cpus, is_short: best.is_none_or(|(_, _, is_taken, _)| is_taken) }
    }

    fn open_to(&self, demand: &Demand) -> impl Iterator<Item = (u32, Cpu)> {
        let allowed = self.usable.iter().filter(|id| demand.within.as_ref().is_none_or(|within| within.contains(id)));
        allowed.filter_map(|&id| Some((id, *self.topology.cpus.get(&id)?)))
    }

    fn excess(&self, id: u32, share: u32) -> u32 {
        (self.taken.get(&id).unwrap_or(&0) + share).saturating_sub(WHOLE)
    }

    fn take(&mut self, id: u32, cpu: Cpu, demand: &Demand) {
        *self.taken.entry(id).or_default() += demand.shape().1;
        *self.cores.entry(cpu.core).or_default() += demand.shape().1;
        self.workers.extend(demand.is_worker.then_some(id));
    }
}

#[cfg(test)]
mod tests {
    use super::super::Node;
    use super::*;

    /// Two sockets of four cores, with a cache for each two. Processor N + 8 is the second thread of core N.
    /// Node 2, beside node 1, has memory alone, and node 1 has none.
    fn machine() -> Topology {
        let cpu = |id| (id, Cpu { node: id % 8 / 4, core: id % 8, cache: Some(id % 8 / 2), is_isolated: false });
        let distances = [[10, 21, 28], [21, 10, 14], [28, 14, 10]];
        let node = |(id, row): (u32, [u32; 3])| (id, Node { has_memory: id != 1, distances: (0..).zip(row).collect() });
        Topology { cpus: (0..16).map(cpu).collect(), nodes: (0..).zip(distances).map(node).collect() }
    }

    fn ids(list: &str) -> Ids {
        list.parse().unwrap()
    }

    fn demands(workers: usize, functions: &[f64]) -> Vec<Demand> {
        let workers = std::iter::repeat_n(Demand { cpus: 1.0, is_worker: true, ..Demand::default() }, workers);
        workers.chain(functions.iter().map(|&cpus| Demand { cpus, ..Demand::default() })).collect()
    }

    /// Those that are short have a `!`.
    fn shown(topology: &Topology, usable: &str, home: u32, demands: &[Demand]) -> String {
        let show = |grant: Grant| format!("{}{}", grant.cpus, if grant.is_short { "!" } else { "" });
        assign(topology, &ids(usable), home, demands).into_iter().map(show).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn home_is_the_usable_node_nearest_to_most_nics() {
        for (usable, nics, home) in [
            ("0-15", &[1, 0, 1][..], Some(1)),
            ("0-15", &[2], Some(1)),
            ("0-3", &[1], Some(0)),
            ("3-7", &[], Some(1)),
            ("16", &[0], None),
        ] {
            assert_eq!(machine().home(&ids(usable), nics), home, "{usable} {nics:?}");
        }
    }

    #[test]
    fn a_node_without_memory_uses_the_nearest_that_is_allowed() {
        let near = |allowed| machine().memory_near(1, &ids(allowed));
        assert_eq!([near("0-2"), near("0-1"), near("1")], [Some(2), Some(0), None]);
    }

    #[test]
    fn cores_come_before_threads_and_those_before_another_node() {
        assert_eq!(shown(&machine(), "0-15", 1, &demands(2, &[2.0, 3.0, 2.0])), "4 5 6-7 12-14 1,15");
    }

    #[test]
    fn workers_take_isolated_processors_and_functions_their_cache() {
        let mut machine = machine();
        assert_eq!(shown(&machine, "0-15", 0, &demands(1, &[1.0])), "1 0");
        machine.cpus.get_mut(&3).unwrap().is_isolated = true;
        assert_eq!(shown(&machine, "0-15", 0, &demands(1, &[1.0])), "3 2");
        assert_eq!(shown(&machine, "0-3", 0, &demands(0, &[0.0])), "0-2");
    }

    #[test]
    fn fractions_are_packed_and_the_rest_is_shared() {
        assert_eq!(shown(&machine(), "0-7", 1, &demands(1, &[0.0, 0.5, 0.7, 0.5, 0.0])), "4 7 5 6 5 7");
    }

    #[test]
    fn too_few_processors_crowd_the_functions_and_spare_the_workers() {
        assert_eq!(shown(&machine(), "4-6", 1, &demands(1, &[2.0, 1.0, 1e18, 0.0])), "4 5-6 5! 5-6! 5-6!");
        assert_eq!(shown(&machine(), "4", 1, &demands(1, &[1.0])), "4 4!");
    }

    #[test]
    fn only_those_move_that_must() {
        let mut demands = demands(2, &[1.0, 1.0, 1.0, 1.0]);
        for (at, present) in [(0, "7"), (1, "4"), (3, "5"), (4, "0")] {
            demands[at].present = ids(present);
        }
        demands[5].within = Some(ids("2,16"));
        let mut machine = machine();
        machine.cpus.retain(|_, cpu| cpu.core != 4);
        assert_eq!(shown(&machine, "0-15", 1, &demands), "7 6 14 5 15 2");
        demands[5].within = Some(ids("16"));
        assert!(shown(&machine, "0-15", 1, &demands).ends_with(" !"));
    }
}
