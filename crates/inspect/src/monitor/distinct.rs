//! An exact count of the different items in a sliding window.

use std::collections::HashMap;

use super::{Gauge, Keyed, SLOTS, Sample, Shape};

/// Most addresses have no more items than this, and need no allocation.
const FEW: usize = 4;
/// What an item takes in a hash table that is about half full.
const SPILLED_ITEM_BYTES: usize = 32;

/// The low byte of the slot in which an item was last seen.
type Stamp = u8;

#[derive(Default)]
pub struct Distinct {
    slot: u64,
    items: [u64; FEW],
    stamps: [Stamp; FEW],
    few: u8,
    /// When there is this, it holds every item.
    #[allow(clippy::box_collection, reason = "most keys have no map, and should not pay for the room")]
    many: Option<Box<HashMap<u64, Stamp, Keyed>>>,
}

impl Distinct {
    #[inline]
    fn len(&self) -> usize {
        self.many.as_ref().map_or(self.few.into(), |many| many.len())
    }

    fn retain(&mut self, mut keep: impl FnMut(Stamp) -> bool) {
        if let Some(many) = &mut self.many {
            many.retain(|_, stamp| keep(*stamp));
            if many.is_empty() {
                self.many = None;
            } else if many.len() * 4 < many.capacity() {
                many.shrink_to(many.len() * 2);
            }
        }
        for at in (0..usize::from(self.few)).rev() {
            if !keep(self.stamps[at]) {
                self.few -= 1;
                let last = usize::from(self.few);
                (self.items[at], self.stamps[at]) = (self.items[last], self.stamps[last]);
            }
        }
    }

    /// The stamp of an item, which is `new` if the item was not there.
    #[inline]
    fn stamp_of(&mut self, item: u64, new: Stamp) -> &mut Stamp {
        let few = usize::from(self.few);
        let at = self.items[..few].iter().position(|&known| known == item).unwrap_or(few);
        if self.many.is_some() || at == FEW {
            self.few = 0;
            let many = self.many.get_or_insert_with(|| Box::new(self.items.into_iter().zip(self.stamps).collect()));
            return many.entry(item).or_insert(new);
        }
        if at == few {
            (self.items[at], self.stamps[at]) = (item, new);
            self.few += 1;
        }
        &mut self.stamps[at]
    }
}

fn age(slot: u64, stamp: Stamp) -> u64 {
    (slot as Stamp).wrapping_sub(stamp).into()
}

impl Gauge for Distinct {
    const ADDS_UP: bool = false;

    #[inline]
    fn advance(&mut self, slot: u64, _: &Shape) {
        let before = std::mem::replace(&mut self.slot, slot);
        if slot != before && self.len() > 0 {
            self.retain(|stamp| age(before, stamp) + (slot - before) < SLOTS);
        }
    }

    #[inline]
    fn add(&mut self, slot: u64, sample: Sample, _: &Shape) {
        let (present, lateness) = (self.slot, self.slot - slot);
        if lateness < SLOTS {
            let stamp = self.stamp_of(sample.item, slot as Stamp);
            if age(present, *stamp) > lateness {
                *stamp = slot as Stamp;
            }
        }
    }

    #[inline]
    fn level(&self) -> f64 {
        self.len() as f64
    }

    fn weight(&self) -> u64 {
        self.len() as u64
    }

    #[inline]
    fn spilled(&self) -> usize {
        self.many.as_ref().map_or(0, |many| size_of_val(&**many) + many.len() * SPILLED_ITEM_BYTES)
    }

    #[inline]
    fn trim(&mut self, enough: usize) {
        let Some(many) = self.many.as_ref().filter(|many| many.len() > enough + enough / 2) else { return };
        let slot = self.slot;
        let mut quotas = [0; SLOTS as usize];
        many.values().for_each(|&stamp| quotas[age(slot, stamp) as usize] += 1);
        let mut wanted = enough;
        for quota in &mut quotas {
            *quota = wanted.min(*quota);
            wanted -= *quota;
        }
        self.retain(|stamp| {
            let quota = &mut quotas[age(slot, stamp) as usize];
            quota.checked_sub(1).map(|left| *quota = left).is_some()
        });
    }
}
