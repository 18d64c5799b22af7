//! First answers, by packing paths into lanes.
//!
//! A lane is a set of functions that run one after another, and it holds as much as the delay that is allowed. The
//! items are paths through the dependencies, and a function that two paths of a lane share counts once. There can be
//! exponentially many paths, so only the longest one through each edge is taken.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::problem::{Answer, Problem, line_up};
use crate::{Graph, Positions, members};

/// The sequence, the widest graph, and packings for the critical path and for the delays that fewer lanes would have.
pub fn answers(problem: &Problem) -> Vec<Answer> {
    let mut answers = vec![problem.answer(Graph::sequence(problem.len()).after), join(problem, &[])];
    let (paths, critical) = (paths(problem), problem.needs.delay(&problem.delays));
    let mut rooms = vec![critical];
    if problem.overhead > 0 {
        let shares = (2..problem.len() as u64).map(|lanes| problem.total().div_ceil(lanes));
        rooms.extend(shares.flat_map(|share| [share, share.saturating_add(share / 8)]).filter(|&room| room > critical));
    }
    for room in rooms {
        answers.push(join(problem, &first_fit(problem, &paths, room)));
        answers.push(join(problem, &overload_and_remove(problem, &paths, room)));
    }
    answers
}

/// The longest first.
pub fn paths(problem: &Problem) -> Vec<Positions> {
    let (after, length) = (&problem.needs.after, problem.len());
    let longest =
        |paths: &mut dyn Iterator<Item = Positions>| paths.max_by_key(|&path| problem.load(path)).unwrap_or(0);
    let (mut up_to, mut on_from) = (vec![0; length], vec![0; length]);
    for at in 0..length {
        up_to[at] = 1 << at | longest(&mut members(after[at]).map(|before| up_to[before]));
    }
    for at in (0..length).rev() {
        let next = (at..length).filter(|&next| after[next] >> at & 1 == 1);
        on_from[at] = 1 << at | longest(&mut next.map(|next| on_from[next]));
    }
    let mut paths = Vec::new();
    for at in 0..length {
        paths.push(up_to[at] | on_from[at]);
        paths.extend(members(after[at]).map(|before| up_to[before] | on_from[at]));
    }
    paths.sort_by_cached_key(|&path| (Reverse(problem.load(path)), path));
    paths.dedup();
    paths
}

/// Each path goes into the first lane that has room for it.
pub fn first_fit(problem: &Problem, paths: &[Positions], room: u64) -> Vec<Positions> {
    let mut lanes: Vec<Positions> = Vec::new();
    for &path in paths {
        match lanes.iter_mut().find(|lane| problem.load(**lane | path) <= room) {
            Some(lane) => *lane |= path,
            None => lanes.push(path),
        }
    }
    lanes
}

/// Each path goes into the lane with which it shares most, fit or not. An overfull lane then puts out the paths that
/// share least with the rest, and they never come back to it. A path that shares nothing needs a lane with room.
pub fn overload_and_remove(problem: &Problem, paths: &[Positions], room: u64) -> Vec<Positions> {
    /// A path, and the lanes that have put it out.
    type Item = (Positions, Vec<usize>);
    /// After this many lanes, a path takes only one that has room.
    const PATIENCE: usize = 3;

    let union = |lane: &[Item]| lane.iter().fold(0, |all, (path, _)| all | path);
    let mut waiting: VecDeque<Item> = paths.iter().map(|&path| (path, Vec::new())).collect();
    let mut lanes: Vec<Vec<Item>> = Vec::new();
    while let Some((path, refused)) = waiting.pop_front() {
        let shared = |at: usize| {
            let held = union(&lanes[at]);
            let may_overload = held & path != 0 && refused.len() < PATIENCE;
            let is_open = !refused.contains(&at) && (may_overload || problem.load(held | path) <= room);
            is_open.then(|| (problem.load(held & path), problem.load(held), at))
        };
        let Some((.., at)) = (0..lanes.len()).filter_map(shared).max() else {
            lanes.push(vec![(path, refused)]);
            continue;
        };
        let lane = &mut lanes[at];
        lane.push((path, refused));
        while problem.load(union(lane)) > room {
            let common = lane.iter().fold((0, 0), |(once, twice), (path, _)| (once | path, twice | once & path)).1;
            let stays_longest = |&one: &usize| (lane[one].1.len() >= PATIENCE, problem.load(lane[one].0 & common));
            let Some(loosest) = (0..lane.len()).rev().min_by_key(stays_longest) else { break };
            let (path, mut refused) = lane.remove(loosest);
            refused.push(at);
            waiting.push_back((path, refused));
        }
    }
    lanes.iter().map(|lane| union(lane)).collect()
}

/// Lanes that share a function make ways that cross from one to another, so the graph may be slower than any lane.
pub fn join(problem: &Problem, lanes: &[Positions]) -> Answer {
    let mut after = vec![0; problem.len()];
    lanes.iter().for_each(|&lane| line_up(&mut after, lane));
    problem.answer(after)
}
