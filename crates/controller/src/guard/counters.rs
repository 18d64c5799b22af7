//! Counters in a table of fixed size, found by a hash that is keyed at random.
//!
//! A counter belongs to one value at a time. Another that hashes there wears it down by one instead of adding to it, so a
//! count is never too high, and nobody is blamed for another's packets.

use std::hash::{BuildHasher, Hash};

use foldhash::quality::RandomState;

const CELLS: usize = 1 << 18;

#[derive(Default)]
pub struct Counters {
    cells: Vec<Cell>,
    keys: RandomState,
    /// Cells of other windows count as empty.
    window: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Cell {
    /// The bits of the hash that do not choose the cell.
    owner: u32,
    window: u16,
    pub count: u32,
    /// For the caller.
    pub note: u8,
}

impl Counters {
    pub fn enter_window(&mut self, window: u64) {
        self.window = window;
    }

    /// Returns its count.
    pub fn add(&mut self, value: impl Hash) -> u32 {
        let (cell, fresh) = self.cell(value);
        if cell.window != fresh.window || cell.count == 0 {
            *cell = fresh;
        }
        if cell.owner == fresh.owner {
            cell.count = cell.count.saturating_add(1);
            return cell.count;
        }
        cell.count -= 1;
        if cell.count == 0 {
            *cell = Cell { count: 1, ..fresh };
        }
        1
    }

    pub fn get_mut(&mut self, value: impl Hash) -> Option<&mut Cell> {
        let (cell, fresh) = self.cell(value);
        (cell.window == fresh.window && cell.owner == fresh.owner).then_some(cell)
    }

    fn cell(&mut self, value: impl Hash) -> (&mut Cell, Cell) {
        self.cells.resize(CELLS, Cell::default());
        let hash = self.keys.hash_one((self.window, value));
        let fresh = Cell { owner: (hash >> 32) as u32, window: self.window as u16, ..Cell::default() };
        (&mut self.cells[hash as usize % CELLS], fresh)
    }
}
