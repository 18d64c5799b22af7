//! Slabs, and lists that are threaded through them. Neither allocates once it has been as large before.

use std::ops::{Index, IndexMut, Range};

pub type Id = u32;

/// A freed item stays as it is, so that its buffers serve the next.
#[derive(Default)]
pub struct Slab<T> {
    items: Vec<T>,
    free: Vec<Id>,
}

impl<T: Default> Slab<T> {
    /// The caller resets the item.
    pub fn take(&mut self) -> Id {
        self.free.pop().unwrap_or_else(|| {
            self.items.push(T::default());
            self.items.len() as Id - 1
        })
    }

    pub fn free(&mut self, id: Id) {
        self.free.push(id);
    }

    /// The free ones too.
    pub fn ids(&self) -> Range<Id> {
        0..self.items.len() as Id
    }

    pub fn used(&self) -> usize {
        self.items.len() - self.free.len()
    }
}

impl<T> Index<Id> for Slab<T> {
    type Output = T;
    fn index(&self, id: Id) -> &T {
        &self.items[id as usize]
    }
}

impl<T> IndexMut<Id> for Slab<T> {
    fn index_mut(&mut self, id: Id) -> &mut T {
        &mut self.items[id as usize]
    }
}

#[derive(Clone, Copy, Default)]
pub struct List {
    pub first: Option<Id>,
    pub last: Option<Id>,
}

impl List {
    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }
}

/// The neighbours of each item of a slab. It serves many lists, of which an item is in at most one.
#[derive(Default)]
pub struct Links(Vec<(Option<Id>, Option<Id>)>);

impl Links {
    pub fn previous(&self, id: Id) -> Option<Id> {
        self.0[id as usize].0
    }

    pub fn next(&self, id: Id) -> Option<Id> {
        self.0[id as usize].1
    }

    pub fn forwards(&self, list: List) -> impl Iterator<Item = Id> {
        std::iter::successors(list.first, |&id| self.next(id))
    }

    pub fn backwards(&self, list: List) -> impl Iterator<Item = Id> {
        std::iter::successors(list.last, |&id| self.previous(id))
    }

    pub fn push(&mut self, list: &mut List, id: Id) {
        self.insert(list, list.last, id);
    }

    /// Behind `previous`, or at the front.
    pub fn insert(&mut self, list: &mut List, previous: Option<Id>, id: Id) {
        if self.0.len() <= id as usize {
            self.0.resize(id as usize + 1, (None, None));
        }
        let next = previous.map_or(list.first, |previous| self.next(previous));
        self.join(list, previous, Some(id));
        self.join(list, Some(id), next);
    }

    pub fn remove(&mut self, list: &mut List, id: Id) {
        let (previous, next) = std::mem::take(&mut self.0[id as usize]);
        self.join(list, previous, next);
    }

    fn join(&mut self, list: &mut List, one: Option<Id>, other: Option<Id>) {
        *one.map_or(&mut list.first, |id| &mut self.0[id as usize].1) = other;
        *other.map_or(&mut list.last, |id| &mut self.0[id as usize].0) = one;
    }
}
