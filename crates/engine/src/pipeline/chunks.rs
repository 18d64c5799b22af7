//! A sparse array whose clones share all that they have not changed.

use std::ops::Index;
use std::sync::Arc;

const LEAF: usize = 32;
const BRANCH: usize = 64;

type Leaf<T> = [Option<T>; LEAF];
type Branch<T> = [Option<Arc<Leaf<T>>>; BRANCH];

/// A tree of three levels. The first change to a clone copies one leaf and one branch.
#[derive(Clone)]
pub struct Chunks<T> {
    branches: Vec<Arc<Branch<T>>>,
    end: u32,
}

impl<T> Default for Chunks<T> {
    fn default() -> Self {
        Self { branches: Vec::new(), end: 0 }
    }
}

impl<T: Clone> Chunks<T> {
    #[inline]
    pub fn get(&self, at: u32) -> Option<&T> {
        let at = at as usize;
        self.branches.get(at / (LEAF * BRANCH))?[at / LEAF % BRANCH].as_ref()?[at % LEAF].as_ref()
    }

    pub fn slot(&mut self, at: u32) -> &mut Option<T> {
        self.end = self.end.max(at + 1);
        let at = at as usize;
        while self.branches.len() <= at / (LEAF * BRANCH) {
            self.branches.push(Arc::new([const { None }; BRANCH]));
        }
        let leaf = &mut Arc::make_mut(&mut self.branches[at / (LEAF * BRANCH)])[at / LEAF % BRANCH];
        &mut Arc::make_mut(leaf.get_or_insert_with(|| Arc::new([const { None }; LEAF])))[at % LEAF]
    }

    /// Above every place that was ever used.
    pub fn end(&self) -> u32 {
        self.end
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..self.end).filter_map(|at| Some((at, self.get(at)?)))
    }
}

impl<T: Clone> Index<usize> for Chunks<T> {
    type Output = T;

    /// Like any index, it must name something.
    #[inline]
    fn index(&self, at: usize) -> &T {
        self.get(at as u32).as_slice()[0]
    }
}
