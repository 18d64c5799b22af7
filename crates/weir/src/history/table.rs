//! The entries, within their bounds.
//!
//! An entry is charged to its client and to the port that the client is behind, and what passed is charged apart from
//! what did not. A client that has used up its share loses its own oldest entry. In a full table, the port that holds
//! the most does. So a scanner pushes out only its own drops, and forged sources only drops of their own port.

use std::collections::{BTreeMap, VecDeque};
use std::hash::Hash;
use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use weir_engine::Outcome;

use super::entry::{Entry, Key};

/// One client has at most this part of the table.
const CLIENTS: usize = 32;

pub struct Table {
    capacity: usize,
    /// Boxed, since entries that come and go make a map grow to as many as four places for each.
    slots: HashMap<Arc<Key>, Box<Slot>>,
    by_client: Shares<(IpAddr, Outcome)>,
    by_port: Shares<(Option<u32>, Outcome)>,
    /// Counts the changes.
    clock: u64,
    /// The entries that the journal lacks, and those that it has with older counts. Some may be gone.
    unsaved: [VecDeque<Arc<Key>>; 2],
}

struct Slot {
    key: Arc<Key>,
    entry: Entry,
    changed: u64,
    port: Option<u32>,
    is_saved: bool,
}

/// For each holder, its keys by the time of their last change.
struct Shares<Holder>(HashMap<Holder, BTreeMap<u64, Arc<Key>>>);

impl Table {
    pub fn new(capacity: usize) -> Self {
        let (by_client, by_port) = (Shares(HashMap::default()), Shares(HashMap::default()));
        Self { capacity, slots: HashMap::default(), by_client, by_port, clock: 0, unsaved: Default::default() }
    }

    pub fn add(&mut self, entry: Entry) {
        let key = entry.key();
        let (key, queue) = match self.slots.get_mut(&key) {
            Some(slot) => {
                self.clock += 1;
                slot.entry.merge(entry);
                let (client, port) = holders(&slot.entry);
                self.by_client.renew([client; 2], [slot.changed, self.clock]);
                self.by_port.renew([(slot.port, port.1), port], [slot.changed, self.clock]);
                (slot.changed, slot.port) = (self.clock, port.0);
                if !std::mem::take(&mut slot.is_saved) {
                    return;
                }
                (Arc::clone(&slot.key), &mut self.unsaved[1])
            }
            None => {
                let key = Arc::new(key);
                self.insert(Arc::clone(&key), entry, false);
                (key, &mut self.unsaved[0])
            }
        };
        queue.push_back(key);
        if queue.len() > 2 * self.capacity {
            queue.retain(|queued| self.slots.get(queued).is_some_and(|slot| Arc::ptr_eq(&slot.key, queued)));
        }
    }

    /// Takes an entry from the journal, in place of an earlier state of it.
    pub fn restore(&mut self, entry: Entry) {
        let key = entry.key();
        self.remove(&key);
        self.insert(Arc::new(key), entry, true);
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.slots.values().map(|slot| &slot.entry)
    }

    /// Whether entries of this client may have been pushed out.
    pub fn is_crowded(&self, client: IpAddr) -> bool {
        let is_full = |verdict| self.by_client.of(&(client, verdict)) >= self.capacity / CLIENTS;
        self.slots.len() >= self.capacity || Outcome::ALL.into_iter().any(is_full)
    }

    /// Shows up to so many new and changed entries, which then count as saved.
    pub fn save_some(&mut self, limits: [usize; 2], mut save: impl FnMut(&Entry)) {
        for (queue, mut left) in self.unsaved.iter_mut().zip(limits) {
            while let Some(key) = queue.pop_front_if(|_| left > 0) {
                if let Some(slot) = self.slots.get_mut(&key).filter(|slot| !slot.is_saved) {
                    (slot.is_saved, left) = (true, left - 1);
                    save(&slot.entry);
                }
            }
        }
    }

    /// The oldest first.
    pub fn save_all(&mut self, mut save: impl FnMut(&Entry)) {
        self.unsaved = Default::default();
        let mut slots: Vec<_> = self.slots.values_mut().collect();
        slots.sort_unstable_by_key(|slot| slot.changed);
        for slot in slots {
            slot.is_saved = true;
            save(&slot.entry);
        }
    }

    pub fn is_saved(&self) -> bool {
        self.unsaved.iter().all(VecDeque::is_empty)
    }

    fn insert(&mut self, key: Arc<Key>, entry: Entry, is_saved: bool) {
        let (client, port) = holders(&entry);
        let own = self.by_client.0.get(&client).filter(|own| own.len() >= self.capacity / CLIENTS);
        let fullest = || self.by_port.0.values().max_by_key(|keys| keys.len());
        let loser = own.or_else(|| (self.slots.len() >= self.capacity).then(fullest)?);
        if let Some(oldest) = loser.and_then(|keys| keys.values().next().cloned()) {
            self.remove(&oldest);
        }
        self.clock += 1;
        self.by_client.0.entry(client).or_default().insert(self.clock, key.clone());
        self.by_port.0.entry(port).or_default().insert(self.clock, key.clone());
        self.slots.insert(key.clone(), Box::new(Slot { key, entry, changed: self.clock, port: port.0, is_saved }));
    }

    fn remove(&mut self, key: &Key) {
        let Some(slot) = self.slots.remove(key) else { return };
        self.by_client.release(&(slot.entry.client.ip, slot.entry.verdict), slot.changed);
        self.by_port.release(&(slot.port, slot.entry.verdict), slot.changed);
    }
}

/// The client and the port that an entry is charged to.
fn holders(Entry { client, verdict, .. }: &Entry) -> ((IpAddr, Outcome), (Option<u32>, Outcome)) {
    ((client.ip, *verdict), (client.switch_port.map(|port| port.0), *verdict))
}

impl<Holder: Eq + Hash> Shares<Holder> {
    fn of(&self, holder: &Holder) -> usize {
        self.0.get(holder).map_or(0, BTreeMap::len)
    }

    /// A key has changed again, and may have another holder now.
    fn renew(&mut self, [from, to]: [Holder; 2], [changed, now]: [u64; 2]) {
        let Some(keys) = self.0.get_mut(&from) else { return };
        let Some(key) = keys.remove(&changed) else { return };
        if from == to {
            keys.insert(now, key);
        } else {
            self.release(&from, changed);
            self.0.entry(to).or_default().insert(now, key);
        }
    }

    fn release(&mut self, holder: &Holder, changed: u64) {
        let Some(keys) = self.0.get_mut(holder) else { return };
        keys.remove(&changed);
        if keys.is_empty() {
            self.0.remove(holder);
        }
    }
}
