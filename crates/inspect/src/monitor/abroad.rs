//! What a table keeps for the other switches of a fabric, and what it has from them.

use std::collections::HashMap;

use indexmap::IndexMap;
use indexmap::map::Entry;
use weir_wire::Address;

use super::table::Key;
use super::{Keyed, Sample};

/// Between two visits of the envoy. Further samples count on this switch alone.
pub const MAX_COLLECTED: usize = 4096;
const FOR_ONE_ADDRESS: usize = MAX_COLLECTED / 4;

pub type Levels = HashMap<Key, f64, Keyed>;

#[derive(Default)]
pub struct Abroad {
    /// The keys that are over a threshold in the whole fabric.
    pub levels: Levels,
    /// Amounts by slot, key and item.
    pub collected: IndexMap<(u64, Key, u64), u64, Keyed>,
    shares: HashMap<Address, usize, Keyed>,
    pub left_out: u64,
    /// When the collection began.
    pub since: u64,
}

impl Abroad {
    #[inline(never)]
    pub fn collect(&mut self, slot: u64, key: Key, Sample { item, amount }: Sample) {
        let is_full = self.collected.len() >= MAX_COLLECTED;
        match self.collected.entry((slot, key, item)) {
            Entry::Occupied(known) => *known.into_mut() += amount,
            Entry::Vacant(_) if is_full => self.left_out += 1,
            Entry::Vacant(new) => match self.shares.entry(key.address).or_default() {
                FOR_ONE_ADDRESS.. if key.address != Address::default() => self.left_out += 1,
                share => {
                    *share += 1;
                    new.insert(amount);
                }
            },
        }
    }

    /// Gives what has been collected, and begins anew.
    pub fn take(&mut self, now: u64) -> Self {
        let levels = std::mem::take(&mut self.levels);
        std::mem::replace(self, Self { levels, since: now, ..Self::default() })
    }
}
