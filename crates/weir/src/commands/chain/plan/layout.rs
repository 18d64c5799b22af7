//! Puts a graph on a grid, so that its edges run from left to right and through no function.

use weir_chain::{Graph, members};

/// Times that the columns are sorted by where their neighbours are, from either side in turn.
const SWEEPS: usize = 5;

pub struct Layout {
    /// The functions by position, then the way in, the way out, and a bend for each column that an edge passes.
    pub cells: Vec<Cell>,
    /// The cells through which each edge runs.
    pub edges: Vec<Vec<usize>>,
    pub columns: usize,
    pub rows: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Cell {
    pub column: usize,
    /// Columns are centred, so this may lie half-way between two rows.
    pub row: f64,
}

impl Layout {
    pub fn of(graph: &Graph) -> Self {
        let (entrance, exit) = (graph.after.len(), graph.after.len() + 1);
        let depths = graph.finishes(&vec![1; entrance]);
        let columns = depths.iter().max().map_or(0, |&deepest| deepest as usize) + 2;
        let places = depths.iter().map(|&depth| depth as usize).chain([0, columns - 1]);
        let mut cells: Vec<Cell> = places.map(|column| Cell { column, row: 0.0 }).collect();

        let first = (0..entrance).filter(|&at| graph.after[at] == 0).map(|at| (entrance, at));
        let ends = first.chain(graph.edges()).chain(members(graph.last()).map(|at| (at, exit)));
        let route = |(from, to): (usize, usize)| {
            let bends = cells.len();
            cells.extend((cells[from].column + 1..cells[to].column).map(|column| Cell { column, row: 0.0 }));
            [from].into_iter().chain(bends..cells.len()).chain([to]).collect()
        };
        let edges = ends.map(route).collect();
        let height = |column| cells.iter().filter(|cell| cell.column == column).count();
        let mut layout = Self { rows: (0..columns).map(height).max().unwrap_or(1), cells, edges, columns };
        for sweep in 0..SWEEPS {
            let is_rightward = sweep % 2 == 0;
            (0..columns).for_each(|at| layout.sort(if is_rightward { at } else { columns - 1 - at }, is_rightward));
        }
        layout
    }

    fn sort(&mut self, column: usize, by_left: bool) {
        let mut pulls = vec![(0.0, 0.0); self.cells.len()];
        for pair in self.edges.iter().flat_map(|edge| edge.windows(2)) {
            let (own, other) = if by_left { (pair[1], pair[0]) } else { (pair[0], pair[1]) };
            pulls[own] = (pulls[own].0 + self.cells[other].row, pulls[own].1 + 1.0);
        }
        let pull = |at: usize| pulls[at].0 / f64::max(pulls[at].1, 1.0);
        let mut own: Vec<usize> = (0..self.cells.len()).filter(|&at| self.cells[at].column == column).collect();
        own.sort_by(|&a, &b| pull(a).total_cmp(&pull(b)).then(self.cells[a].row.total_cmp(&self.cells[b].row)));
        let top = (self.rows - own.len()) as f64 / 2.0;
        for (index, at) in own.into_iter().enumerate() {
            self.cells[at].row = top + index as f64;
        }
    }
}
