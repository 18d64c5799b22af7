//! Which functions of a chain wait for which.

/// One bit for each place in a chain, in the order in which a packet would meet them one by one.
pub type Positions = u32;

/// Edges lead only to later positions, and none is implied by others.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Graph {
    /// For each position, those whose results it waits for. With none, it gets the packet as that enters.
    pub after: Vec<Positions>,
}

/// From the first to the last.
pub fn members(set: impl Into<u64>) -> impl Iterator<Item = usize> + Clone {
    let mut set = set.into();
    std::iter::from_fn(move || {
        let first = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(first)
    })
}

impl Graph {
    pub fn sequence(length: usize) -> Self {
        Self { after: (0..length).map(|at| 1 << at >> 1).collect() }
    }

    /// Leaves out the edges that others imply. All must lead to later positions.
    pub fn reduced(mut after: Vec<Positions>) -> Self {
        let mut ancestors = [0; crate::MAX_CHAIN];
        for (at, before) in after.iter_mut().enumerate() {
            let mut left = std::mem::take(before);
            while let Some(latest) = left.checked_ilog2() {
                *before |= 1 << latest;
                ancestors[at] |= 1 << latest | ancestors[latest as usize];
                left &= !ancestors[at];
            }
        }
        Self { after }
    }

    /// The same graph, gone through from its end. Positions count from there.
    pub fn reversed(&self) -> Self {
        let mut after = vec![0; self.after.len()];
        let across = |at| self.after.len() - 1 - at;
        self.edges().for_each(|(earlier, later)| after[across(earlier)] |= 1 << across(later));
        Self { after }
    }

    /// Each as the earlier and the later position.
    pub fn edges(&self) -> impl Iterator<Item = (usize, usize)> {
        self.after.iter().enumerate().flat_map(|(later, &before)| members(before).map(move |earlier| (earlier, later)))
    }

    /// For each position, all that have finished when it starts.
    pub fn ancestors(&self) -> Vec<Positions> {
        let mut ancestors = Vec::with_capacity(self.after.len());
        for &before in &self.after {
            ancestors.push(members(before).fold(before, |all, at| all | ancestors[at]));
        }
        ancestors
    }

    /// Those that no function waits for. Their results are merged into the packet that leaves.
    pub fn last(&self) -> Positions {
        let all = (0..self.after.len()).fold(0, |all, at| all | 1 << at);
        self.after.iter().fold(all, |left, before| left & !before)
    }

    /// The copies that are made of a packet.
    pub fn mirrors(&self) -> usize {
        let edges: u32 = self.after.iter().map(|before| before.count_ones().max(1)).sum();
        ((edges + self.last().count_ones()) as usize).saturating_sub(self.after.len() + 1)
    }

    /// When each function is done with a packet that entered at 0, if mirrors cost nothing.
    pub fn finishes(&self, delays: &[u64]) -> Vec<u64> {
        let mut finishes: Vec<u64> = Vec::with_capacity(self.after.len());
        for (&before, &delay) in self.after.iter().zip(delays) {
            finishes.push(members(before).map(|at| finishes[at]).max().unwrap_or(0).saturating_add(delay));
        }
        finishes
    }

    /// That of the longest way through.
    pub fn delay(&self, delays: &[u64]) -> u64 {
        self.finishes(delays).into_iter().max().unwrap_or(0)
    }

    /// The functions on the longest way through.
    pub fn critical_path(&self, delays: &[u64]) -> Positions {
        let finishes = self.finishes(delays);
        let slowest = |among: Positions| members(among).max_by_key(|&at| finishes[at]);
        std::iter::successors(slowest(self.last()), |&at| slowest(self.after[at])).fold(0, |path, at| path | 1 << at)
    }
}
