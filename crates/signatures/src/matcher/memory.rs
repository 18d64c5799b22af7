//! What rules remember of a connection, and their way to what they remember of hosts.

use weir_protocols::footprint;
use weir_wire::{Address, Tuple};

use super::ledger::{Counter, Ledger, Payer, SECOND, Weight};
use crate::rule::{Change, Condition, Effect, Name, Owner, Threshold, Track};

/// When and between whom something has matched.
pub struct Occasion<'a> {
    pub ledger: &'a Ledger,
    pub tuple: Tuple,
    pub now: u64,
    /// None if the ledger may not be changed.
    pub payer: Option<Payer>,
}

impl Occasion<'_> {
    fn hosts(&self, owner: Owner) -> [Address; 2] {
        let Tuple { src, dst, .. } = self.tuple;
        match owner {
            Owner::Source => [src, src],
            Owner::Destination => [dst, dst],
            Owner::Pair | Owner::Flow => [src.min(dst), src.max(dst)],
        }
    }
}

#[derive(Default)]
pub struct Memory {
    /// Flowbits and flowints, in the order of their names.
    values: Vec<(u64, u32)>,
    /// By rule, and by the threshold's place in it.
    counters: Vec<((u32, usize), Counter)>,
}

footprint!(Memory: values, counters);

impl Memory {
    pub fn forget_rules(&mut self) {
        self.counters.clear();
    }

    fn find(&self, name: Name) -> Result<usize, usize> {
        self.values.binary_search_by_key(&name.0, |value| value.0)
    }

    fn get(&self, owner: Owner, name: Name, occasion: &Occasion) -> Option<u32> {
        match owner {
            Owner::Flow => self.find(name).ok().map(|at| self.values[at].1),
            _ => occasion.ledger.with((name, occasion.hosts(owner)), None, occasion.now, |bit| {
                bit.is_running(occasion.now).then_some(1)
            }),
        }
    }

    pub fn holds(&self, Condition { owner, names, value }: &Condition, occasion: &Occasion) -> bool {
        names.iter().any(|&name| match (self.get(*owner, name, occasion), value) {
            (Some(found), Some(wanted)) => wanted.has(found.into()),
            (found, wanted) => found.is_none() && wanted.is_none(),
        })
    }

    pub fn apply(&mut self, &Effect { owner, name, change, seconds }: &Effect, occasion: &Occasion) {
        let before = || self.get(owner, name, occasion);
        let after = match change {
            Change::Set(value) => Some(value),
            Change::Unset => None,
            Change::Toggle => before().xor(Some(1)),
            Change::Add(more) => Some((i64::from(before().unwrap_or(0)) + more).clamp(0, u32::MAX.into()) as u32),
        };
        if owner != Owner::Flow {
            let ends = after.map(|_| occasion.now.saturating_add(u64::from(seconds) * SECOND));
            return occasion
                .ledger
                .with((name, occasion.hosts(owner)), occasion.payer, occasion.now, |bit| bit.ends = ends);
        }
        match (self.find(name), after) {
            (Ok(at), Some(value)) => self.values[at].1 = value,
            (Ok(at), None) => drop(self.values.remove(at)),
            (Err(at), Some(value)) => self.values.insert(at, (name.0, value)),
            (Err(_), None) => {}
        }
    }

    /// Counts a match. `key` is the rule, and the threshold's place in it.
    pub fn weigh(&mut self, key: (u32, usize), threshold: &Threshold, occasion: &Occasion) -> Weight {
        let count = |counter: &mut Counter| counter.count(threshold, &occasion.tuple, occasion.now);
        let hosts = match threshold.track {
            Track::Source => occasion.hosts(Owner::Source),
            Track::Destination => occasion.hosts(Owner::Destination),
            Track::Both => occasion.hosts(Owner::Pair),
            Track::Rule => Default::default(),
            Track::Flow => {
                let at = self.counters.iter().position(|counter| counter.0 == key).unwrap_or_else(|| {
                    self.counters.push((key, Counter::default()));
                    self.counters.len() - 1
                });
                return count(&mut self.counters[at].1);
            }
        };
        occasion.ledger.with((key, hosts), occasion.payer, occasion.now, count)
    }
}
