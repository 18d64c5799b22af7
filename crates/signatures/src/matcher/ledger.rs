//! The counters of thresholds and the bits of hosts, which all workers share.
//!
//! It is a table of fixed size with a lock for each bucket. A full bucket gives up an entry that has ended, or else one
//! of whoever has the most in it: the port, then that port's network, then that network's address. So a flood displaces
//! its own entries.

use std::cmp::Reverse;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Mutex;

use weir_wire::{Address, Tuple, locks};

use crate::rule::{Counting, Threshold};

const BUCKETS: usize = 1 << 14;
const WAYS: usize = 8;
pub const SECOND: u64 = 1_000_000_000;

#[derive(Clone, Default)]
pub struct Counter {
    /// The last moment of its period. It has none if this is None.
    pub ends: Option<u64>,
    count: u32,
    /// For a backoff, the count that alerts next.
    next: u32,
    ports: Vec<u16>,
}

/// What a threshold makes of a match.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    /// It does not count as a match.
    Nothing,
    /// It has the rule's action, but no alert.
    Silent,
    Full,
}

impl Counter {
    pub fn is_running(&self, now: u64) -> bool {
        self.ends.is_some_and(|ends| now <= ends)
    }

    pub fn count(&mut self, threshold: &Threshold, tuple: &Tuple, now: u64) -> Weight {
        let wanted = threshold.count;
        if !self.is_running(now) {
            *self = Self {
                ends: Some(now.saturating_add(u64::from(threshold.seconds) * SECOND)),
                next: wanted,
                ..Self::default()
            };
        }
        self.count = self.count.saturating_add(1);
        let (alerts, otherwise) = match threshold.counting {
            Counting::Limit => (self.count <= wanted, Weight::Silent),
            Counting::Every => {
                self.count %= wanted;
                (self.count == 0, Weight::Nothing)
            }
            Counting::Once => {
                (self.count == wanted, if self.count > wanted { Weight::Silent } else { Weight::Nothing })
            }
            Counting::Beyond => (self.count > wanted, Weight::Nothing),
            Counting::BeyondPorts { of_source } => {
                let port = if of_source { tuple.src_port } else { tuple.dst_port };
                if let (true, Err(at)) =
                    (tuple.has_ports() && self.ports.len() <= wanted as usize, self.ports.binary_search(&port))
                {
                    self.ports.insert(at, port);
                }
                (self.ports.len() > wanted as usize, Weight::Nothing)
            }
            Counting::Backoff(factor) => {
                let is_due = self.count == self.next;
                self.next = self.next.saturating_mul(if is_due { factor } else { 1 });
                (is_due, if self.count < wanted { Weight::Nothing } else { Weight::Silent })
            }
        };
        if alerts { Weight::Full } else { otherwise }
    }
}

/// Whom an entry is charged to.
#[derive(Clone, Copy)]
pub struct Payer {
    /// Where the packet that matched came in.
    pub port: u32,
    /// Who opened its connection.
    pub client: Address,
}

struct Entry {
    /// Of its key.
    hash: u64,
    payer: Payer,
    counter: Counter,
}

type Bucket = Mutex<Vec<Entry>>;

pub struct Ledger {
    buckets: Box<[Bucket]>,
    hasher: RandomState,
}

impl Default for Ledger {
    fn default() -> Self {
        Self { buckets: (0..BUCKETS).map(|_| Bucket::default()).collect(), hasher: RandomState::new() }
    }
}

impl Ledger {
    /// Lets `work` see a key's counter. Without a payer, it sees a copy.
    pub fn with<T>(&self, key: impl Hash, payer: Option<Payer>, now: u64, work: impl FnOnce(&mut Counter) -> T) -> T {
        let hash = self.hasher.hash_one(key);
        let mut bucket = locks::lock(&self.buckets[hash as usize % self.buckets.len()]);
        let known = bucket.iter_mut().find(|entry| entry.hash == hash);
        let Some(payer) = payer else { return work(&mut known.map(|it| it.counter.clone()).unwrap_or_default()) };
        if let Some(entry) = known {
            if !entry.counter.is_running(now) {
                entry.payer = payer;
            }
            return work(&mut entry.counter);
        }
        let mut counter = Counter::default();
        let outcome = work(&mut counter);
        if counter.is_running(now) {
            if bucket.len() == WAYS {
                make_room(&mut bucket, payer, now);
            }
            bucket.push(Entry { hash, payer, counter });
        }
        outcome
    }
}

fn make_room(bucket: &mut Vec<Entry>, newcomer: Payer, now: u64) {
    let shares = |Payer { port, client }| {
        let at_port = bucket.iter().map(|entry| entry.payer).chain([newcomer]).filter(|other| other.port == port);
        let in_network = at_port.clone().filter(|other| other.client.network() == client.network());
        (at_port.count(), in_network.clone().count(), in_network.filter(|other| other.client == client).count())
    };
    let rank = |Entry { payer, counter, .. }: &Entry| (!counter.is_running(now), shares(*payer), Reverse(counter.ends));
    if let Some(loser) = (0..bucket.len()).max_by_key(|&at| rank(&bucket[at])) {
        bucket.swap_remove(loser);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one_bucket() -> Ledger {
        Ledger { buckets: [Bucket::default()].into(), hasher: RandomState::new() }
    }

    fn payer(port: u32, client: &str) -> Payer {
        Payer { port, client: client.parse::<std::net::IpAddr>().unwrap().into() }
    }

    fn set(ledger: &Ledger, key: usize, payer: Payer, now: u64, ends: Option<u64>) {
        ledger.with(key, Some(payer), now, |counter| counter.ends = ends);
    }

    fn has(ledger: &Ledger, key: usize, now: u64) -> bool {
        ledger.with(key, None, now, |counter| counter.is_running(now))
    }

    #[test]
    fn a_flood_displaces_only_its_own() {
        for (port, addresses) in [(2, "10.N.0.1"), (1, "10.0.1.N"), (1, "fd00::N"), (1, "10.0.0.2")] {
            let ledger = one_bucket();
            set(&ledger, 0, payer(1, "10.0.0.1"), 0, Some(1));
            (1..=100)
                .for_each(|key| set(&ledger, key, payer(port, &addresses.replace('N', &key.to_string())), 0, Some(9)));
            assert!(has(&ledger, 0, 0) && has(&ledger, 100, 0), "{addresses}");
            assert_eq!((0..=100).filter(|&key| has(&ledger, key, 0)).count(), WAYS);
        }
    }

    #[test]
    fn what_has_ended_or_is_unset_displaces_nothing() {
        let (ledger, [one, other]) = (one_bucket(), [1, 2].map(|port| payer(port, "10.0.0.1")));
        set(&ledger, 0, other, 0, Some(1));
        (1..=WAYS).for_each(|key| set(&ledger, key, one, 2, Some(9)));
        set(&ledger, WAYS + 1, other, 2, None);
        assert!((1..=WAYS).all(|key| has(&ledger, key, 2)));
    }
}
