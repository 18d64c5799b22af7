//! A map of groups or meters, of which a changed copy is cheap.

use std::sync::Arc;

use foldhash::HashMap;

const SHARDS: usize = 64;

type Shard<T> = HashMap<u32, Arc<T>>;

/// Clones share all shards that neither has changed since.
pub struct ById<T> {
    shards: Arc<[Arc<Shard<T>>; SHARDS]>,
    len: usize,
}

impl<T> Default for ById<T> {
    fn default() -> Self {
        let empty = Arc::default();
        Self { shards: Arc::new(std::array::from_fn(|_| Arc::clone(&empty))), len: 0 }
    }
}

impl<T> Clone for ById<T> {
    fn clone(&self) -> Self {
        Self { shards: self.shards.clone(), len: self.len }
    }
}

impl<T> ById<T> {
    #[inline]
    pub fn get(&self, id: u32) -> Option<&Arc<T>> {
        self.shards[shard(id)].get(&id)
    }

    /// Whether it would have at most `limit` entries with this one.
    pub fn has_room(&self, id: u32, limit: usize) -> bool {
        self.len < limit || self.get(id).is_some()
    }

    pub fn insert(&mut self, id: u32, entry: Arc<T>) {
        self.len += usize::from(self.shard_mut(id).insert(id, entry).is_none());
    }

    pub fn remove(&mut self, id: u32) -> bool {
        let was_there = self.get(id).is_some() && self.shard_mut(id).remove(&id).is_some();
        self.len -= usize::from(was_there);
        was_there
    }

    /// In the order of their ids.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        let mut all: Vec<_> = self.shards.iter().flat_map(|shard| shard.iter()).collect();
        all.sort_unstable_by_key(|&(id, _)| id);
        all.into_iter().map(|(_, entry)| &**entry)
    }

    /// The entries that `earlier` does not have. Quick if this is a changed clone of it.
    pub fn since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a T> {
        let changed = self.shards.iter().zip(&*earlier.shards).filter(|(new, old)| !Arc::ptr_eq(new, old));
        changed.flat_map(|(new, old)| {
            new.iter()
                .filter(|(id, entry)| old.get(id).is_none_or(|old| !Arc::ptr_eq(old, entry)))
                .map(|(_, entry)| &**entry)
        })
    }

    /// True only if both have the very same entries.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shards, &other.shards) || self.len + other.len == 0
    }

    fn shard_mut(&mut self, id: u32) -> &mut Shard<T> {
        Arc::make_mut(&mut Arc::make_mut(&mut self.shards)[shard(id)])
    }
}

/// Controllers often number in steps of a power of two.
fn shard(id: u32) -> usize {
    (id.wrapping_mul(0x9e37_79b9) >> 16) as usize % SHARDS
}
