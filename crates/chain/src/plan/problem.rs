//! What the searches share: the constraints, and the cost of an answer.

use std::ops::Range;

use super::{Plan, genetic, packing};
use crate::{Graph, Positions, members};

#[derive(Clone, Debug)]
pub struct Problem {
    /// The edges that every answer has or implies.
    pub needs: Graph,
    pub delays: Vec<u64>,
    pub overhead: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    /// With the overhead.
    pub delay: u64,
    pub mirrors: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    pub cost: Cost,
    pub graph: Graph,
}

impl Problem {
    pub fn solve(&self) -> Plan {
        let (mut after, mut last) = (Vec::new(), 0);
        for range in self.parts() {
            let needs = Graph { after: self.needs.after[range.clone()].iter().map(|set| set >> range.start).collect() };
            let part = Self { needs, delays: self.delays[range.clone()].to_vec(), overhead: self.overhead };
            let Answer { graph, .. } = genetic::improve(&part, packing::answers(&part));
            after.extend(graph.after.iter().map(|&before| if before == 0 { last } else { before << range.start }));
            last = graph.last() << range.start;
        }
        let Answer { cost, graph } = self.answer(after);
        Plan { graph, delay: cost.delay }
    }

    /// Cut at each function that runs beside no other. Costs add up across such a cut, so each part is solved alone.
    fn parts(&self) -> Vec<Range<usize>> {
        let ancestors = self.needs.ancestors();
        let is_alone = |at: usize| {
            ancestors[at].count_ones() as usize == at && ancestors[at + 1..].iter().all(|set| set >> at & 1 == 1)
        };
        let mut parts: Vec<Range<usize>> = Vec::new();
        for at in 0..self.len() {
            match parts.last_mut() {
                Some(part) if !is_alone(at - 1) && !is_alone(at) => part.end += 1,
                _ => parts.push(at..at + 1),
            }
        }
        parts
    }

    pub fn len(&self) -> usize {
        self.delays.len()
    }

    /// The graph with these forward edges and the needed ones. No search can therefore make an incorrect one.
    pub fn answer(&self, mut after: Vec<Positions>) -> Answer {
        after.iter_mut().zip(&self.needs.after).for_each(|(before, needed)| *before |= needed);
        let graph = Graph::reduced(after);
        Answer { cost: self.cost(graph.delay(&self.delays), graph.mirrors()), graph }
    }

    fn cost(&self, path: u64, mirrors: usize) -> Cost {
        Cost { delay: path.saturating_add(self.overhead.saturating_mul(mirrors as u64)), mirrors }
    }

    /// The time that these functions take one after another.
    pub fn load(&self, set: Positions) -> u64 {
        members(set).fold(0, |sum, at| sum.saturating_add(self.delays[at]))
    }

    pub fn total(&self) -> u64 {
        self.delays.iter().fold(0, |sum, &delay| sum.saturating_add(delay))
    }

    /// No answer costs less: with some mirrors, one more path than that covers all functions.
    pub fn floor(&self) -> Cost {
        let (critical, total) = (self.needs.delay(&self.delays), self.total());
        let with = |mirrors: usize| self.cost(critical.max(total.div_ceil(mirrors as u64 + 1)), mirrors);
        (1..self.len()).map(with).fold(with(0), Cost::min)
    }
}

/// Adds the edges that make these functions run one after another.
pub fn line_up(after: &mut [Positions], set: Positions) {
    for at in members(set) {
        after[at] |= set & ((1 << at) - 1);
    }
}
