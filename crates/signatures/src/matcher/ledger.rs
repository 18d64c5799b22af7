//! The counters of thresholds and the bits of hosts, which all workers share.
//!
//! It is a table of fixed size with a lock for each bucket. A full bucket gives up the entry that would end first.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Mutex;

use weir_wire::{Tuple, locks};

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

/// Counters, each with the hash of its key.
type Bucket = Mutex<Vec<(u64, Counter)>>;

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
    /// Lets `work` see a key's counter. Unless `keeps`, it sees a copy.
    pub fn with<T>(&self, key: impl Hash, keeps: bool, work: impl FnOnce(&mut Counter) -> T) -> T {
        let hash = self.hasher.hash_one(key);
        let mut bucket = locks::lock(&self.buckets[hash as usize % BUCKETS]);
        let known = bucket.iter().position(|entry| entry.0 == hash);
        if !keeps {
            return work(&mut known.map(|at| bucket[at].1.clone()).unwrap_or_default());
        }
        let at = known.unwrap_or_else(|| {
            if let Some(oldest) = (0..bucket.len()).min_by_key(|&at| bucket[at].1.ends).filter(|_| bucket.len() == WAYS)
            {
                bucket.swap_remove(oldest);
            }
            bucket.push((hash, Counter::default()));
            bucket.len() - 1
        });
        work(&mut bucket[at].1)
    }
}
