//! The cheapest placement that can be found in a bounded number of steps.
//!
//! The start is HydraNF's greedy rule: the instances with the most traffic go first, to the roomiest server. Here each
//! looks first at what it would cost there, so that pins and the chains' ends count. Moves and swaps then descend to
//! a local optimum. Those cannot move two functions that are both better off together, so the search goes on to take
//! a part of the placement out, put it back in another order, and descend again.

use fastrand::Rng;

use super::Refusal;
use super::problem::{Amount, Problem};

const ROUNDS: usize = 400;
/// Roughly the arithmetic steps after which nothing more is begun.
const BUDGET: usize = 30_000_000;
/// A smaller gain, as a part of the cost, is rounding.
const NOISE: f64 = 1e-12;

#[derive(Clone)]
pub struct Layout<'a> {
    problem: &'a Problem,
    servers: Vec<Option<usize>>,
    room: Vec<Amount>,
    /// For each function and server, what all of the function would cost there, given the others.
    pull: Vec<Vec<f64>>,
    pub cost: f64,
    work: usize,
}

/// A server for each unit. `pack` is asked for any placement that fits if the greedy one does not.
pub fn best(problem: &Problem, pack: impl FnOnce() -> Result<Vec<usize>, Refusal>) -> Result<Vec<usize>, Refusal> {
    let mut best = match Layout::greedy(problem) {
        Some(layout) => layout,
        None => Layout::of(problem, &pack()?),
    };
    let longest = problem.delays.iter().flatten().fold(0.0, |most: f64, &delay| most.max(delay));
    let rates: f64 = problem.traffic.iter().flat_map(|others| others.values()).sum();
    let noise = NOISE * (rates * longest + problem.anchors.iter().flatten().sum::<f64>());
    best.descend(noise);
    let mut random = Rng::with_seed(0);
    let mut current = best.clone();
    for _ in 0..ROUNDS {
        if current.work > BUDGET || best.cost <= noise {
            break;
        }
        let mut trial = current.clone();
        let fits = trial.rebuild(&mut random);
        if fits {
            trial.descend(noise);
        }
        current.work = trial.work + problem.traffic.len() * problem.capacity.len();
        if fits && trial.cost < best.cost - noise {
            best = trial.clone();
        }
        // Going on from one that is a little worse leads out of the best one's valley.
        if fits && trial.cost <= best.cost * 1.1 {
            current = trial;
        }
    }
    Ok(best.servers.into_iter().flatten().collect())
}

impl<'a> Layout<'a> {
    fn empty(problem: &'a Problem) -> Self {
        let servers = vec![None; problem.units.len()];
        Self { problem, servers, room: problem.capacity.clone(), pull: problem.anchors.clone(), cost: 0.0, work: 0 }
    }

    pub fn of(problem: &'a Problem, servers: &[usize]) -> Self {
        let mut layout = Self::empty(problem);
        for (unit, &server) in servers.iter().enumerate() {
            layout.set(unit, Some(server));
        }
        layout
    }

    pub fn greedy(problem: &'a Problem) -> Option<Self> {
        let rank = |at: usize| {
            let unit = &problem.units[at];
            (unit.allowed.len() > 1, -unit.share * problem.traffic[unit.function].values().sum::<f64>())
        };
        let mut order: Vec<_> = (0..problem.units.len()).map(|at| (rank(at), at)).collect();
        order.sort_by(|(a, _), (b, _)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let mut layout = Self::empty(problem);
        order.into_iter().all(|(_, unit)| layout.insert(unit)).then_some(layout)
    }

    fn set(&mut self, at: usize, to: Option<usize>) {
        let problem = self.problem;
        let unit = &problem.units[at];
        let from = std::mem::replace(&mut self.servers[at], to);
        if let Some(from) = from {
            self.room[from] = self.room[from].plus(unit.needs);
        }
        if let Some(to) = to {
            self.room[to] = self.room[to].minus(unit.needs);
        }
        for (server, share) in [(from, -unit.share), (to, unit.share)] {
            let Some(server) = server else { continue };
            self.cost += share * self.pull[unit.function][server];
            for (&other, rate) in &problem.traffic[unit.function] {
                for (pull, delay) in self.pull[other].iter_mut().zip(&problem.delays[server]) {
                    *pull += share * rate * delay;
                }
                self.work += self.room.len();
            }
        }
    }

    /// The cheapest server with room for a unit, and of equals the roomiest.
    fn cheapest(&mut self, at: usize) -> Option<usize> {
        let unit = &self.problem.units[at];
        let pull = &self.pull[unit.function];
        self.work += unit.allowed.len();
        let open = unit.allowed.iter().copied().filter(|&server| self.room[server].holds(unit.needs));
        open.min_by(|&a, &b| pull[a].total_cmp(&pull[b]).then(self.room[b].cmp(&self.room[a])))
    }

    fn insert(&mut self, at: usize) -> bool {
        let server = self.cheapest(at);
        self.set(at, server);
        server.is_some()
    }

    /// What a unit's cost would rise by at another server.
    fn rise(&self, at: usize, from: usize, to: usize) -> f64 {
        let unit = &self.problem.units[at];
        unit.share * (self.pull[unit.function][to] - self.pull[unit.function][from])
    }

    fn descend(&mut self, noise: f64) {
        let count = self.servers.len();
        let mut has_improved = true;
        while std::mem::take(&mut has_improved) && self.work <= BUDGET {
            for at in 0..count {
                if let Some((from, to)) = self.servers[at].zip(self.cheapest(at))
                    && self.rise(at, from, to) < -noise
                {
                    self.set(at, Some(to));
                    has_improved = true;
                }
                for other in 0..at {
                    has_improved |= self.swap(at, other, noise);
                }
                self.work += at;
            }
        }
    }

    fn swap(&mut self, a: usize, b: usize, noise: f64) -> bool {
        let problem = self.problem;
        let Some((here, there)) = self.servers[a].zip(self.servers[b]) else { return false };
        let apart = self.rise(a, here, there) + self.rise(b, there, here);
        if apart >= -noise {
            return false;
        }
        let (one, other) = (&problem.units[a], &problem.units[b]);
        // Each has counted on joining the other, and they stay as far apart as they were.
        let between = problem.traffic[one.function].get(&other.function).unwrap_or(&0.0);
        let is_better = apart + 2.0 * between * one.share * other.share * problem.delays[here][there] < -noise
            && one.allowed.contains(&there)
            && other.allowed.contains(&here)
            && self.room[there].plus(other.needs).holds(one.needs)
            && self.room[here].plus(one.needs).holds(other.needs);
        if is_better {
            self.set(a, None);
            self.set(b, Some(here));
            self.set(a, Some(there));
        }
        is_better
    }

    /// Takes some units out and puts them back. False if they then do not fit.
    fn rebuild(&mut self, random: &mut Rng) -> bool {
        let units = &self.problem.units;
        let servers = [(); 2].map(|()| Some(random.usize(..self.room.len())));
        let functions = [(); 3].map(|()| units[random.usize(..units.len())].function);
        let way = random.u8(..4);
        let mut taken: Vec<_> = (0..units.len())
            .filter(|&at| units[at].allowed.len() > 1)
            .filter(|&at| match way {
                0 => servers.contains(&self.servers[at]),
                1 => functions.contains(&units[at].function),
                2 => random.usize(..units.len()) < 6,
                _ => units.len() <= 32 || servers[0] == self.servers[at] || functions[0] == units[at].function,
            })
            .collect();
        for &at in &taken {
            self.set(at, None);
        }
        random.shuffle(&mut taken);
        // The first few go anywhere, and the rest gather round them.
        let scattered = random.usize(..=taken.len().min(4));
        taken.into_iter().enumerate().all(|(turn, at)| {
            let server = random.choice(&units[at].allowed).copied();
            match server.filter(|&server| turn < scattered && self.room[server].holds(units[at].needs)) {
                Some(_) => {
                    self.set(at, server);
                    true
                }
                None => self.insert(at),
            }
        })
    }
}
