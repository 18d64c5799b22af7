//! Which functions of a chain wait for which.

/// One bit for each place in a chain, in the order in which a packet would meet them one by one.
pub type Positions = u32;

/// Edges lead only to later positions, and none is implied by others.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Graph {
    /// For each position, those whose results it waits for. With none, it gets the packet as that enters.
    pub after: Vec<Positions>,
}

impl Graph {
    pub fn sequence(length: usize) -> Self {
        Self { after: (0..length).map(|at| 1 << at >> 1).collect() }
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
}
