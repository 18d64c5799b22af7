//! Who gives way when something is full: the port that holds the most, behind it the host that holds the most, and of
//! that host's entries the oldest. So nobody loses to one who has more, however many addresses that one makes up.

use std::collections::{BTreeMap, BTreeSet};

use weir_wire::build::Mac;

use crate::Jack;

pub type Holder = (Jack, Mac);

pub struct Shares<T> {
    /// Numbers rise with time.
    entries: BTreeMap<(Holder, u64), T>,
    ports: Ranking<Jack>,
    hosts: BTreeMap<Jack, Ranking<Mac>>,
}

#[derive(Default)]
struct Ranking<K> {
    counts: BTreeMap<K, usize>,
    order: BTreeSet<(usize, K)>,
}

impl<K: Copy + Ord> Ranking<K> {
    fn change(&mut self, key: K, by: isize) {
        let old = self.counts.remove(&key).unwrap_or(0);
        self.order.remove(&(old, key));
        if let new @ 1.. = old.saturating_add_signed(by) {
            self.counts.insert(key, new);
            self.order.insert((new, key));
        }
    }

    fn first(&self) -> Option<K> {
        self.order.last().map(|&(_, key)| key)
    }
}

impl<T> Default for Shares<T> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), ports: Ranking::default(), hosts: BTreeMap::new() }
    }
}

impl<T> Shares<T> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn insert(&mut self, holder: Holder, number: u64, value: T) {
        if self.entries.insert((holder, number), value).is_none() {
            self.count(holder, 1);
        }
    }

    pub fn remove(&mut self, holder: Holder, number: u64) -> Option<T> {
        self.entries.remove(&(holder, number)).inspect(|_| self.count(holder, -1))
    }

    pub fn next_to_go(&self) -> Option<(&(Holder, u64), &T)> {
        let port = self.ports.first()?;
        self.entries.range(((port, self.hosts.get(&port)?.first()?), 0)..).next()
    }

    /// Takes one out if there are more than `limit`.
    pub fn trim(&mut self, limit: usize) -> Option<T> {
        let (&(holder, number), _) = self.next_to_go().filter(|_| self.len() > limit)?;
        self.remove(holder, number)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        self.entries.iter().map(|(&(_, number), value)| (number, value))
    }

    fn count(&mut self, (port, mac): Holder, by: isize) {
        self.ports.change(port, by);
        let hosts = self.hosts.entry(port).or_default();
        hosts.change(mac, by);
        if hosts.counts.is_empty() {
            self.hosts.remove(&port);
        }
    }
}
