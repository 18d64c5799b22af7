//! What is inside the functions, by the digest under which it is expected back.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::ops::Index;

use foldhash::HashMap;
use weir_wire::Tuple;

use super::course::SECOND;
use super::list::{Id, Links, List, Slab};
use crate::Fields;

/// How many packets that timed out are remembered, to know them if they come late, and for how long.
const MAX_GHOSTS: usize = 1 << 16;
const HAUNTING: u64 = 30 * SECOND;

/// One direction through one instance at this switch.
#[derive(Default)]
pub struct Gate {
    pub function: usize,
    /// 0 for clients' packets, and 1 for replies.
    pub side: usize,
    pub routes: bool,
    pub is_blind: bool,
    pub timeout: u64,
    /// The fields that digests leave out, and those that they left out before, while packets may still have such digests.
    pub writes: Fields,
    pub former_writes: VecDeque<Fields>,
    /// In the order in which they went in.
    pub inside: List,
    /// What a blind function has in place of that.
    pub trail: VecDeque<Trace>,
    pub latest: Option<Trace>,
    /// It has been given replies that the engine is yet to judge.
    pub has_unjudged: bool,
    /// The numbers of the last packet that went in, and of the latest that has come back.
    pub sent: u64,
    pub returned: u64,
    /// Until then it may have copies of packets that other functions have too, and packets that go in sequence.
    pub mirrored_until: u64,
    pub sequenced_until: u64,
    pub losses: Losses,
}

/// The evidence that a function drops what it should pass.
#[derive(Default)]
pub struct Losses {
    pub count: u32,
    pub latest_at: u64,
    /// Once a packet with a higher number is back, those that are missing are not merely late.
    pub settled_by: u64,
    /// Up to this number, packets went into an instance that was down.
    pub forgiven: u64,
}

/// What is remembered of a packet that cannot be paired.
#[derive(Clone, Copy)]
pub struct Trace {
    pub connection: u64,
    pub tuple: Tuple,
    pub macs: Option<[u8; 12]>,
    pub due: u64,
}

impl Gate {
    pub fn set_writes(&mut self, writes: Fields) {
        const REMEMBERED: usize = 3;
        if writes != self.writes && self.sent > 0 {
            self.former_writes.retain(|&former| former != writes);
            self.former_writes.push_front(self.writes);
            self.former_writes.truncate(REMEMBERED);
        }
        self.writes = writes;
    }
}

/// A packet that is in a function, or held in front of it.
#[derive(Clone, Copy, Default)]
pub struct Visit {
    pub journey: Id,
    pub node: usize,
    pub gate: Id,
    pub digest: u64,
    pub number: u64,
    pub due: u64,
    /// The function has no excuse for losing it.
    pub is_watched: bool,
}

/// The packets that have one digest.
#[derive(Clone, Copy, Default)]
pub struct LookAlikes {
    pub inside: List,
    pub held: List,
}

#[derive(Default)]
pub struct Visits {
    all: Slab<Visit>,
    by_digest: HashMap<u64, LookAlikes>,
    pub alike: Links,
    pub in_gate: Links,
    ghosts: HashMap<u64, Ghosts>,
    oldest_ghosts: VecDeque<(u64, u64)>,
}

/// The packets with one digest that have timed out, and how many of them have not come since.
#[derive(Default)]
struct Ghosts {
    count: u32,
    missing: u32,
}

impl Visits {
    pub fn with(&self, digest: u64) -> LookAlikes {
        self.by_digest.get(&digest).copied().unwrap_or_default()
    }

    pub fn begin(&mut self, visit: Visit, gate: &mut Gate) {
        let id = self.add(visit, |alikes| &mut alikes.inside);
        self.in_gate.push(&mut gate.inside, id);
    }

    pub fn end(&mut self, id: Id, gate: &mut Gate) -> Visit {
        self.in_gate.remove(&mut gate.inside, id);
        self.remove(id, |alikes| &mut alikes.inside)
    }

    pub fn hold(&mut self, visit: Visit) {
        self.add(visit, |alikes| &mut alikes.held);
    }

    pub fn release(&mut self, id: Id) -> Visit {
        self.remove(id, |alikes| &mut alikes.held)
    }

    pub fn bury(&mut self, digest: u64, now: u64) {
        self.forget_ghosts(now);
        self.oldest_ghosts.push_back((digest, now));
        let ghosts = self.ghosts.entry(digest).or_default();
        (ghosts.count, ghosts.missing) = (ghosts.count + 1, ghosts.missing + 1);
    }

    pub fn is_buried(&self, digest: u64) -> bool {
        self.ghosts.get(&digest).is_some_and(|ghosts| ghosts.missing > 0)
    }

    /// One of them has come.
    pub fn lay(&mut self, digest: u64) {
        self.ghosts.entry(digest).and_modify(|ghosts| ghosts.missing = ghosts.missing.saturating_sub(1));
    }

    pub fn forget_ghosts(&mut self, now: u64) {
        loop {
            let is_full = self.oldest_ghosts.len() >= MAX_GHOSTS;
            let oldest = self.oldest_ghosts.pop_front_if(|&mut (_, since)| is_full || since + HAUNTING < now);
            let Some(Entry::Occupied(mut entry)) = oldest.map(|(digest, _)| self.ghosts.entry(digest)) else { return };
            let ghosts = entry.get_mut();
            ghosts.count -= 1;
            ghosts.missing = ghosts.missing.min(ghosts.count);
            if ghosts.count == 0 {
                entry.remove();
            }
        }
    }

    fn add(&mut self, visit: Visit, list: impl Fn(&mut LookAlikes) -> &mut List) -> Id {
        let id = self.all.take();
        self.all[id] = visit;
        self.alike.push(list(self.by_digest.entry(visit.digest).or_default()), id);
        id
    }

    fn remove(&mut self, id: Id, list: impl Fn(&mut LookAlikes) -> &mut List) -> Visit {
        let visit = self[id];
        if let Entry::Occupied(mut alikes) = self.by_digest.entry(visit.digest) {
            self.alike.remove(list(alikes.get_mut()), id);
            if alikes.get().inside.is_empty() && alikes.get().held.is_empty() {
                alikes.remove();
            }
        }
        self.all.free(id);
        visit
    }
}

impl Index<Id> for Visits {
    type Output = Visit;
    fn index(&self, id: Id) -> &Visit {
        &self.all[id]
    }
}
