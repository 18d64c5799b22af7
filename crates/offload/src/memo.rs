//! Notes on flows that have no slot. Nobody says when such a flow ends, so the table has a fixed size and a new flow
//! overwrites whichever shares its cell. Every user can do without a note that was lost.

use crate::{FlowId, Sighting};

const CELLS_PER_SLOT: usize = 4;
const MIN_CELLS: usize = 1 << 12;
const MAX_CELLS: usize = 1 << 16;

pub struct Memo<T> {
    cells: Box<[Option<Cell<T>>]>,
    key: u64,
}

#[derive(Clone, Copy)]
struct Cell<T> {
    flow: FlowId,
    /// Tells a flow from an earlier one with its id.
    started: u64,
    note: T,
}

impl<T: Copy> Memo<T> {
    pub fn new(slots: usize, key: u64) -> Self {
        let cells = slots.saturating_mul(CELLS_PER_SLOT).clamp(MIN_CELLS, MAX_CELLS).next_power_of_two();
        Self { cells: vec![None; cells].into(), key }
    }

    #[inline]
    pub fn get(&self, sighting: &Sighting) -> Option<T> {
        let cell = self.cells[self.index(sighting.flow)]?;
        (cell.flow == sighting.flow && cell.started == sighting.started).then_some(cell.note)
    }

    #[inline]
    pub fn set(&mut self, sighting: &Sighting, note: T) {
        self.cells[self.index(sighting.flow)] = Some(Cell { flow: sighting.flow, started: sighting.started, note });
    }

    /// The note on the last flow that had this id.
    pub fn latest(&self, flow: FlowId) -> Option<T> {
        self.cells[self.index(flow)].filter(|cell| cell.flow == flow).map(|cell| cell.note)
    }

    /// Changes that note, if it is still there.
    pub fn amend(&mut self, flow: FlowId, note: T) {
        if let Some(cell) = self.cells[self.index(flow)].as_mut().filter(|cell| cell.flow == flow) {
            cell.note = note;
        }
    }

    #[inline]
    fn index(&self, flow: FlowId) -> usize {
        let product = u128::from(flow ^ self.key) * 0x9e37_79b9_7f4a_7c15;
        ((product >> 64) as u64 ^ product as u64 >> 32) as usize & (self.cells.len() - 1)
    }
}
