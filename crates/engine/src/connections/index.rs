//! Finds connections by hash.
//!
//! Open addressing with linear probing, at most half full. A bucket holds 32 bits of the hash beside the slot, so a
//! probe rarely touches a connection in vain, and growing and deleting touch none.

use weir_wire::prefetch;

const FIRST_BUCKETS: usize = 1024;
const EMPTY: u64 = 0;

#[inline(always)]
pub fn tag(hash: u64, zone: u16) -> u32 {
    (hash >> 32) as u32 ^ u32::from(zone).wrapping_mul(0x9e37_79b1)
}

pub struct Index {
    buckets: Vec<u64>,
    used: usize,
}

impl Index {
    pub fn new() -> Self {
        Self { buckets: vec![EMPTY; FIRST_BUCKETS], used: 0 }
    }

    #[inline(always)]
    pub fn prefetch(&self, tag: u32) {
        prefetch(&self.buckets[self.wrap(tag as usize)]);
    }

    /// Offers the slots that were inserted with this tag, until one is accepted.
    #[inline(always)]
    pub fn search<T>(&self, tag: u32, mut accept: impl FnMut(u32) -> Option<T>) -> Option<T> {
        let mut at = tag as usize;
        loop {
            let bucket = self.buckets[self.wrap(at)];
            if bucket == EMPTY {
                return None;
            }
            if tag_in(bucket) == tag
                && let Some(found) = accept(bucket as u32 - 1)
            {
                return Some(found);
            }
            at += 1;
        }
    }

    #[inline]
    pub fn insert(&mut self, tag: u32, slot: u32) {
        self.used += 1;
        if self.used * 2 > self.buckets.len() {
            let doubled = vec![EMPTY; self.buckets.len() * 2];
            let old = std::mem::replace(&mut self.buckets, doubled);
            old.into_iter().filter(|&bucket| bucket != EMPTY).for_each(|bucket| self.place(bucket));
        }
        self.place(bucket(tag, slot));
    }

    pub fn remove(&mut self, tag: u32, slot: u32) {
        let mut hole = self.wrap(tag as usize);
        while self.buckets[hole] != bucket(tag, slot) {
            if self.buckets[hole] == EMPTY {
                return;
            }
            hole = self.wrap(hole + 1);
        }
        // Later buckets move up into the hole, unless that would put them before their own place.
        let mut next = self.wrap(hole + 1);
        while self.buckets[next] != EMPTY {
            let displacement = self.wrap(next.wrapping_sub(tag_in(self.buckets[next]) as usize));
            if displacement >= self.wrap(next.wrapping_sub(hole)) {
                self.buckets[hole] = self.buckets[next];
                hole = next;
            }
            next = self.wrap(next + 1);
        }
        self.buckets[hole] = EMPTY;
        self.used -= 1;
    }

    #[inline]
    fn place(&mut self, bucket: u64) {
        let mut at = self.wrap(tag_in(bucket) as usize);
        while self.buckets[at] != EMPTY {
            at = self.wrap(at + 1);
        }
        self.buckets[at] = bucket;
    }

    #[inline(always)]
    fn wrap(&self, at: usize) -> usize {
        at & (self.buckets.len() - 1)
    }
}

fn bucket(tag: u32, slot: u32) -> u64 {
    u64::from(tag) << 32 | u64::from(slot + 1)
}

#[inline(always)]
fn tag_in(bucket: u64) -> u32 {
    (bucket >> 32) as u32
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        /// The tags crowd around the end of the table, so that runs are long and wrap.
        #[test]
        fn finds_what_a_list_finds(changes in prop::collection::vec((1000u32..1040, 0u32..40), 0..2000)) {
            let (mut index, mut list) = (Index::new(), Vec::<(u32, u32)>::new());
            for change in changes {
                match list.iter().position(|&present| present == change) {
                    Some(at) => index.remove(list.swap_remove(at).0, change.1),
                    None => {
                        index.insert(change.0, change.1);
                        list.push(change);
                    }
                }
            }
            let mut found = Vec::new();
            for tag in 1000..1040 {
                index.search(tag, |slot| {
                    found.push((tag, slot));
                    None::<()>
                });
            }
            found.sort_unstable();
            list.sort_unstable();
            prop_assert_eq!(found, list);
        }
    }
}
