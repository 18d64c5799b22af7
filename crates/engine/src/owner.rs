//! Which worker owns a connection.
//!
//! A symmetric hash of the tuple names the owner. It is weak, because a kernel fanout program must compute it too, but
//! the most that anyone gains by beating it is to load one worker.
//!
//! Where a connection has more than one tuple, as under NAT, its owner lists the others in a shared directory, which
//! goes before the hash. The directory is made when it is first needed. It holds keyed fingerprints in sets of one
//! cache line. Readers take no lock; writers, who are opening or closing a connection, take one of several.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};

use weir_wire::Tuple;
use weir_wire::locks::lock;

use crate::Settings;
use crate::hash::{self, Keys};

const WAYS: usize = 8;
const LOCKS: usize = 64;

/// A slot is a fingerprint, a worker and the number of that worker's connections that listed it. Empty is 0.
const FINGERPRINT: u64 = !0xffff;
const WORKER_SHIFT: u32 = 8;
const USES: u64 = 0xff;

#[derive(Default)]
#[repr(align(64))]
struct Set([AtomicU64; WAYS]);

/// Proof of a listing, to withdraw it with.
#[derive(Debug)]
pub struct Listing(u64);

pub struct Owners {
    workers: u32,
    key: u32,
    keys: Keys,
    sets: usize,
    directory: OnceLock<Box<[Set]>>,
    locks: [Mutex<()>; LOCKS],
}

impl Owners {
    pub fn new(settings: &Settings) -> Self {
        Self {
            workers: settings.workers as u32,
            key: hash::mix(settings.seed ^ 0x6a09_e667_f3bc_c908, 0x9e37_79b9_7f4a_7c15) as u32 | 1,
            keys: Keys::random(),
            // A quarter full at most, so that hardly any set overflows.
            sets: (settings.max_connections * 4 / WAYS).next_power_of_two().max(1024),
            directory: OnceLock::new(),
            locks: std::array::from_fn(|_| Mutex::new(())),
        }
    }

    pub fn key(&self) -> u32 {
        self.key
    }

    #[inline]
    pub fn of(&self, tuple: &Tuple) -> usize {
        let listed = self.directory.get().and_then(|directory| {
            let hash = self.keys.tuple(tuple);
            let mut slots = directory[self.set(hash)].0.iter().map(|slot| slot.load(Ordering::Acquire));
            slots.find(|&slot| holds(slot, hash)).map(worker_in)
        });
        listed.unwrap_or_else(|| self.by_hash(tuple))
    }

    #[inline]
    pub fn by_hash(&self, tuple: &Tuple) -> usize {
        self.spread(tuple, if tuple.has_ports() { tuple.src_port ^ tuple.dst_port } else { 0 })
    }

    pub fn of_fragments(&self, tuple: &Tuple) -> usize {
        self.spread(tuple, 0)
    }

    #[inline]
    fn spread(&self, tuple: &Tuple, ports: u16) -> usize {
        let addresses = tuple.src.high ^ tuple.src.low ^ tuple.dst.high ^ tuple.dst.low;
        let word = (addresses >> 32) as u32 ^ addresses as u32 ^ u32::from(ports);
        ((word.wrapping_mul(self.key) >> 16) % self.workers) as usize
    }

    /// Sends both directions of `tuple` to `worker`. None if another worker has it, or there is no room.
    pub fn list(&self, tuple: &Tuple, worker: usize) -> Option<Listing> {
        let hash = self.keys.tuple(tuple);
        let directory = self.directory.get_or_init(|| (0..self.sets).map(|_| Set::default()).collect());
        let _writing = lock(&self.locks[self.set(hash) % LOCKS]);
        let slots = || directory[self.set(hash)].0.iter().map(|slot| (slot, slot.load(Ordering::Relaxed)));
        let (slot, new) = match slots().find(|&(_, old)| holds(old, hash)) {
            Some((slot, old)) if worker_in(old) == worker && old & USES < USES => (slot, old + 1),
            Some(_) => return None,
            None => (slots().find(|&(_, old)| old == 0)?.0, hash & FINGERPRINT | (worker as u64) << WORKER_SHIFT | 1),
        };
        slot.store(new, Ordering::Release);
        Some(Listing(hash))
    }

    pub fn withdraw(&self, Listing(hash): Listing) {
        let Some(directory) = self.directory.get() else { return };
        let _writing = lock(&self.locks[self.set(hash) % LOCKS]);
        for slot in &directory[self.set(hash)].0 {
            let old = slot.load(Ordering::Relaxed);
            if holds(old, hash) {
                slot.store(if old & USES == 1 { 0 } else { old - 1 }, Ordering::Release);
            }
        }
    }

    fn set(&self, hash: u64) -> usize {
        hash as usize & (self.sets - 1)
    }
}

fn holds(slot: u64, hash: u64) -> bool {
    slot != 0 && (slot ^ hash) & FINGERPRINT == 0
}

fn worker_in(slot: u64) -> usize {
    usize::from((slot >> WORKER_SHIFT) as u8)
}
