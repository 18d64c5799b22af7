//! Improves on the packings by breeding graphs.
//!
//! A genome is the graph itself: for each function, those that it waits for. Any mixture of two is again a correct
//! graph, so nothing needs repair, and graphs that no packing of whole paths gives can be reached.

use fastrand::Rng;

use super::problem::{Answer, Problem, line_up};
use crate::{Graph, Positions, members};

const SEED: u64 = 0x7765_6972;
const POPULATION: usize = 24;
/// Children for each pair of functions that may run side by side, and in all.
const CHILDREN_PER_PAIR: usize = 150;
const MAX_CHILDREN: usize = 20_000;

/// The best that comes of `population`, which is not empty.
pub fn improve(problem: &Problem, mut population: Vec<Answer>) -> Answer {
    population.sort_by(|one, other| (one.cost, &one.graph.after).cmp(&(other.cost, &other.graph.after)));
    population.dedup();
    population.truncate(POPULATION);
    let ancestors = problem.needs.ancestors();
    let free_pairs: usize = ancestors.iter().enumerate().map(|(at, set)| at - set.count_ones() as usize).sum();
    let (floor, mut dice) = (problem.floor(), Dice(Rng::with_seed(SEED)));
    let mut best = population[0].clone();
    for _ in 0..MAX_CHILDREN.min(free_pairs * CHILDREN_PER_PAIR) {
        if best.cost == floor {
            break;
        }
        let child = breed(problem, &population, &mut dice);
        if child.cost < best.cost {
            best = child.clone();
        }
        // A child that is only as good takes a place too, so that the search drifts across plateaus.
        let place = population.partition_point(|one| one.cost < child.cost);
        if !population[place..].iter().take_while(|one| one.cost == child.cost).any(|one| one.graph == child.graph) {
            population.insert(place, child);
            population.truncate(POPULATION);
        }
    }
    best
}

fn breed(problem: &Problem, population: &[Answer], dice: &mut Dice) -> Answer {
    let mut after = population[dice.below(population.len())].graph.after.clone();
    if dice.below(4) == 0 {
        let other = &population[dice.below(population.len())].graph.after;
        let cuts = [dice.below(after.len()), dice.below(after.len())];
        let middle = cuts[0].min(cuts[1])..=cuts[0].max(cuts[1]);
        after[middle.clone()].copy_from_slice(&other[middle]);
    }
    loop {
        mutate(&mut after, dice);
        if dice.below(2) == 0 {
            return problem.answer(after);
        }
    }
}

fn mutate(after: &mut Vec<Positions>, dice: &mut Dice) {
    let [one, other] = [dice.below(after.len()), dice.below(after.len())];
    match dice.below(5) {
        0 => line_up(after, 1 << one | 1 << other),
        1 => take_out(after, one),
        2 => after[one] &= !dice.member(after[one]).map_or(0, |before| 1 << before),
        3 => {
            take_out(after, one);
            let lane = path_through(after, other, dice);
            line_up(after, lane | 1 << one);
        }
        _ => {
            let both = 1 << one | 1 << other;
            let lanes = [one, other].map(|at| path_through(after, at, dice) & !both);
            take_out(after, one);
            take_out(after, other);
            line_up(after, lanes[0] | 1 << other);
            line_up(after, lanes[1] | 1 << one);
        }
    }
    *after = Graph::reduced(std::mem::take(after)).after;
}

/// Those that waited for it then wait for what it did.
fn take_out(after: &mut [Positions], at: usize) {
    let before = std::mem::take(&mut after[at]);
    after.iter_mut().filter(|set| **set >> at & 1 == 1).for_each(|set| *set = *set & !(1 << at) | before);
}

fn path_through(after: &[Positions], at: usize, dice: &mut Dice) -> Positions {
    let (mut path, mut first, mut last) = (1 << at, at, at);
    while let Some(before) = dice.member(after[first]) {
        (path, first) = (path | 1 << before, before);
    }
    let waiting_for = |at: usize| (at..after.len()).fold(0, |all, next| all | (after[next] >> at & 1) << next);
    while let Some(next) = dice.member(waiting_for(last)) {
        (path, last) = (path | 1 << next, next);
    }
    path
}

/// Gives the same numbers whatever the width of `usize`.
struct Dice(Rng);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0.u32(..limit as u32) as usize
    }

    fn member(&mut self, set: Positions) -> Option<usize> {
        (set != 0).then(|| self.below(set.count_ones() as usize)).and_then(|index| members(set).nth(index))
    }
}
