//! A bounded table whose entries expire, and in which no host can push out another's.
//!
//! Each entry is charged to a host and to that host's port. A host that has used up its share, or finds its port's used
//! up, makes room by losing its own entry that would expire first. If it has none it is refused, so inventing hosts
//! gains nothing. When the whole table is full, the port that holds the most gives way to one that holds less.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeBounds;

/// The most expired entries that one change clears away, so that no packet pays for them all.
const SWEEP: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub all: usize,
    pub port: usize,
    pub host: usize,
}

/// Whom an entry is charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Holder {
    /// In a fabric, what [stands for one](super::sharing).
    pub port: u64,
    /// A MAC address or an IP address.
    pub host: u128,
}

#[derive(Clone, Debug)]
pub struct Entry<V> {
    pub holder: Holder,
    pub expires: u64,
    pub value: V,
}

pub struct Ledger<K, V> {
    limits: Limits,
    entries: BTreeMap<K, Entry<V>>,
    by_expiry: BTreeSet<(u64, K)>,
    /// A key is never `None`, which only serves to start a range.
    by_holder: BTreeSet<(Holder, u64, Option<K>)>,
    host_counts: BTreeMap<Holder, usize>,
    port_counts: BTreeMap<u64, usize>,
    /// Live entries that were evicted or refused.
    pub crowded_out: u64,
}

impl<K: Ord + Clone, V> Ledger<K, V> {
    pub fn new(limits: Limits) -> Self {
        let (entries, by_expiry, by_holder, host_counts, port_counts) = Default::default();
        Self { limits, entries, by_expiry, by_holder, host_counts, port_counts, crowded_out: 0 }
    }

    pub fn get(&self, key: &K, now: u64) -> Option<&Entry<V>> {
        self.entries.get(key).filter(|entry| entry.expires > now)
    }

    pub fn range(&self, keys: impl RangeBounds<K>, now: u64) -> impl Iterator<Item = (&K, &Entry<V>)> {
        self.entries.range(keys).filter(move |(_, entry)| entry.expires > now)
    }

    /// A host's keys, with their times of expiry in rising order.
    pub fn held_by(&self, holder: Holder, now: u64) -> impl Iterator<Item = (&K, u64)> {
        self.starting_at(holder, now.saturating_add(1))
            .take_while(move |(found, ..)| *found == holder)
            .map(|(_, expires, key)| (key, expires))
    }

    pub fn holds_for(&self, holder: Holder) -> bool {
        self.host_counts.contains_key(&holder)
    }

    /// Expired entries may be among them.
    pub fn on_port(&self, port: u64) -> impl Iterator<Item = (Holder, &K)> {
        self.starting_at(Holder { port, host: 0 }, 0)
            .take_while(move |(holder, ..)| holder.port == port)
            .map(|(holder, _, key)| (holder, key))
    }

    fn starting_at(&self, holder: Holder, expires: u64) -> impl Iterator<Item = (Holder, u64, &K)> {
        let rest = self.by_holder.range((holder, expires, None)..);
        rest.filter_map(|(holder, expires, key)| Some((*holder, *expires, key.as_ref()?)))
    }

    /// Replaces whatever had the key. False if there is no room, and then nothing has it.
    pub fn put(&mut self, key: K, entry: Entry<V>, now: u64) -> bool {
        self.put_and_sweep(key, entry, now, |_, _| {})
    }

    /// `swept` gets the expired entries that are cleared away meanwhile.
    pub fn put_and_sweep(&mut self, key: K, entry: Entry<V>, now: u64, swept: impl FnMut(K, Entry<V>)) -> bool {
        self.remove(&key);
        self.sweep(now, swept);
        if !self.make_room(entry.holder) {
            return false;
        }
        self.by_expiry.insert((entry.expires, key.clone()));
        self.by_holder.insert((entry.holder, entry.expires, Some(key.clone())));
        *self.host_counts.entry(entry.holder).or_default() += 1;
        *self.port_counts.entry(entry.holder.port).or_default() += 1;
        self.entries.insert(key, entry);
        true
    }

    pub fn remove(&mut self, key: &K) -> Option<Entry<V>> {
        let entry = self.entries.remove(key)?;
        self.by_expiry.remove(&(entry.expires, key.clone()));
        self.by_holder.remove(&(entry.holder, entry.expires, Some(key.clone())));
        count_down(&mut self.host_counts, entry.holder);
        count_down(&mut self.port_counts, entry.holder.port);
        Some(entry)
    }

    pub fn clear_port(&mut self, port: u64) {
        let keys: Vec<K> = self.on_port(port).map(|(_, key)| key.clone()).collect();
        keys.iter().for_each(|key| drop(self.remove(key)));
    }

    fn sweep(&mut self, now: u64, mut swept: impl FnMut(K, Entry<V>)) {
        for _ in 0..SWEEP {
            let Some((_, key)) = self.by_expiry.first().filter(|(expires, _)| *expires <= now).cloned() else { return };
            if let Some(entry) = self.remove(&key) {
                swept(key, entry);
            }
        }
    }

    fn make_room(&mut self, holder: Holder) -> bool {
        let of_host = self.host_counts.get(&holder).copied().unwrap_or(0);
        let of_port = self.port_counts.get(&holder.port).copied().unwrap_or(0);
        let has_share = of_host < self.limits.host && of_port < self.limits.port;
        if has_share && self.entries.len() < self.limits.all {
            return true;
        }
        self.crowded_out += 1;
        let fullest = self.port_counts.iter().max_by_key(|(_, count)| **count);
        let victim = match fullest.filter(|(_, count)| has_share && **count > of_port + 1) {
            Some((&port, _)) => self.on_port(port).next().map(|(_, key)| key.clone()),
            None => self.starting_at(holder, 0).next().filter(|own| own.0 == holder).map(|(.., key)| key.clone()),
        };
        victim.and_then(|key| self.remove(&key)).is_some()
    }
}

fn count_down<K: Ord>(counts: &mut BTreeMap<K, usize>, key: K) {
    match counts.get_mut(&key) {
        Some(count) if *count > 1 => *count -= 1,
        _ => drop(counts.remove(&key)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const LIMITS: Limits = Limits { all: 10, port: 5, host: 3 };

    proptest! {
        #[test]
        fn only_a_full_table_costs_another_host_an_entry(
            puts in prop::collection::vec((0..4u64, 0..3u128, 0..6u8, 1..60u64), 0..150),
        ) {
            let mut ledger = Ledger::new(LIMITS);
            for (now, (port, host, item, life)) in (0..).zip(puts) {
                let holder = Holder { port, host };
                let others: Vec<_> = ledger.range(.., now).map(|(key, _)| *key).filter(|(of, _)| *of != holder).collect();
                let (was_full, ports) = (ledger.entries.len() == LIMITS.all, ledger.port_counts.clone());
                let is_kept = ledger.put((holder, item), Entry { holder, expires: now + life, value: () }, now);
                prop_assert_eq!(ledger.held_by(holder, now).any(|(key, _)| key.1 == item), is_kept);
                prop_assert!(is_kept || ports.contains_key(&port), "an empty port always gets in");
                for (loser, _) in others.iter().filter(|key| ledger.get(key, now).is_none()) {
                    prop_assert!(was_full && ports[&loser.port] > ports.get(&port).unwrap_or(&0) + 1);
                }
                prop_assert!(ledger.entries.len() <= LIMITS.all);
                prop_assert!((0..4).all(|port| ledger.on_port(port).count() <= LIMITS.port));
                prop_assert!(ledger.held_by(holder, 0).count() <= LIMITS.host);
                prop_assert_eq!([ledger.by_expiry.len(), ledger.host_counts.values().sum()], [ledger.entries.len(); 2]);
            }
        }
    }
}
