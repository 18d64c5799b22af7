//! The action cache: remembers which rules a packet met, so that the next one like it searches no table.
//!
//! A *stage* is a table and those that it leads to. An entry's key is the flow key under the stage's mask, which is
//! every bit that any of its rules looks at. Its value is the rules that the lookups found, in order, up to the first
//! [barrier](crate::Action::is_barrier). The interpreter fills that list in as it goes and reads it back later, so
//! there is no second code path to keep in step, and a list that is cut short is still right.
//!
//! Each worker has its own cache, and drops it at a reload. Entries own nothing, so any can be overwritten. Sets have
//! two entries. A store starts small, and grows while it keeps evicting. If it can grow no more and most lookups
//! still miss, as under a flood of new flows, the first table is searched directly for a while.
//!
//! An edit changes the answers only for keys that its rule matches, so it touches no entry. Its match is noted as a
//! *doubt*, and a lookup that satisfies one passes the cache by. Once doubts are too many, or have been asked far more
//! often than the cache has entries, the stages that lead to their tables are emptied, and they are forgotten.

mod doubts;

use weir_wire::{FlowKey, prefetch};

use crate::hash::Keys;
use crate::pipeline::{Shape, Stage, TableSet};
use crate::{Caching, Match};
use doubts::Doubts;

const FIRST_SETS: usize = 64;
const MAX_STORE_BYTES: usize = 16 << 20;
const MAX_TOTAL_BYTES: usize = 64 << 20;
/// The packets for which a cache that only misses is left alone.
const REST: usize = 1 << 20;
/// The packets for which doubts are kept, at least.
const MIN_PATIENCE: usize = 1 << 16;
const LINE_WORDS: usize = 8;

/// An answer is 32 bits: one of these, or a rule's number plus [`FIRST_RULE`].
const UNKNOWN: u32 = 0;
const MISS: u32 = 1;
const FIRST_RULE: u32 = 2;

/// The place of the next answer in an entry.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    store: u32,
    /// In units of answers, two to a word.
    next: u32,
    end: u32,
}

impl Cursor {
    #[inline(always)]
    pub fn is_spent(&self) -> bool {
        self.next == self.end
    }
}

#[derive(Default)]
struct Store {
    words: Vec<u64>,
    /// The first word that starts a cache line.
    base: usize,
    sets: usize,
    bytes: usize,
    /// The tables that it has answers for.
    tables: TableSet,
    evictions: usize,
    /// The hits of the whole cache when `evictions` was last 0.
    hits_before: u64,
}

impl Store {
    #[inline(always)]
    fn set(&self, shape: &Shape, hash: u64) -> usize {
        self.base + (hash as usize & self.sets.wrapping_sub(1)).wrapping_mul(2 * shape.stride())
    }
}

pub struct Cache {
    caching: Caching,
    keys: Keys,
    stores: Vec<Store>,
    bytes: usize,
    rest: usize,
    doubts: Doubts,
    /// The packets until they are settled.
    patience: usize,
    pub hits: u64,
    pub misses: u64,
}

impl Cache {
    pub fn new(caching: Caching) -> Self {
        let (stores, doubts) = Default::default();
        Self { caching, keys: Keys::random(), stores, bytes: 0, rest: 0, doubts, patience: 0, hits: 0, misses: 0 }
    }

    #[inline(always)]
    pub fn serves(&self, stage: &Stage) -> bool {
        self.caching == Caching::Always || self.caching == Caching::WhereFaster && stage.worth_caching
    }

    #[inline(always)]
    pub fn is_resting(&self) -> bool {
        self.rest > 0
    }

    /// To be called between packets.
    #[inline(always)]
    pub fn count_down(&mut self, packets: usize) {
        self.rest = self.rest.saturating_sub(packets);
        if !self.doubts.is_empty() {
            self.patience = self.patience.saturating_sub(packets);
            if self.patience == 0 {
                self.settle_doubts();
            }
        }
    }

    pub fn reset(&mut self, shapes: usize) {
        self.stores = (0..shapes).map(|_| Store::default()).collect();
        (self.bytes, self.doubts) = Default::default();
    }

    /// Empties the stores whose entries have another layout from now on.
    pub fn reshape(&mut self, old: &[Stage], new: &[Stage]) {
        for (old, new) in old.iter().zip(new).flat_map(|(old, new)| old.shapes.iter().zip(&new.shapes)) {
            if old != new {
                self.bytes -= std::mem::take(&mut self.stores[old.store]).bytes;
            }
        }
        self.stores.resize_with(2 * new.len(), Store::default);
    }

    /// A rule with this match has come, gone or changed.
    pub fn doubt(&mut self, table: u8, matches: &Match) {
        if self.stores.iter().any(|store| store.tables.contains(table)) {
            if self.doubts.is_empty() {
                // A packet for each byte is dozens for each entry, so that filling them again hardly counts.
                self.patience = self.bytes.max(MIN_PATIENCE);
            }
            if !self.doubts.add(table, matches) {
                self.settle_doubts();
            }
        }
    }

    /// Whether what it has for this lookup may be out of date.
    #[inline(always)]
    pub fn is_in_doubt(&self, table: u8, key: &FlowKey) -> bool {
        !self.doubts.is_empty() && self.doubts.concern(table, key)
    }

    #[cold]
    fn settle_doubts(&mut self) {
        let doubted = std::mem::take(&mut self.doubts).tables;
        for store in self.stores.iter_mut().filter(|store| doubted.iter().any(|table| store.tables.contains(table))) {
            self.bytes -= std::mem::take(store).bytes;
        }
    }

    #[inline(always)]
    pub fn hash(&self, shape: &Shape, key: &FlowKey) -> u64 {
        // One multiplication spreads a run of ports badly under some keys, so the last word gets a second.
        self.keys.word(shape.masked(key).fold(0, |hash, word| self.keys.word(hash, word)), 0)
    }

    #[inline(always)]
    pub fn prefetch(&self, shape: &Shape, hash: u64) {
        let store = &self.stores[shape.store];
        if let Some(word) = store.words.get(store.set(shape, hash)) {
            prefetch(word);
        }
    }

    /// The entry for a key, made if there is none.
    #[inline(always)]
    pub fn open(&mut self, shape: &Shape, key: &FlowKey, hash: u64) -> Cursor {
        let store = &self.stores[shape.store];
        let set = store.set(shape, hash);
        let holds_key = |at: usize| {
            let stored = store.words.get(at..).unwrap_or_default();
            !stored.is_empty()
                && shape.masked(key).zip(stored).fold(0, |differs, (ours, theirs)| differs | ours ^ theirs) == 0
        };
        let entry = if holds_key(set) {
            set
        } else if holds_key(set + shape.stride()) {
            set + shape.stride()
        } else {
            self.insert(shape, key, hash)
        };
        let (next, end) = (2 * (entry + shape.key_words()), 2 * (entry + shape.stride()));
        Cursor { store: shape.store as u32, next: next as u32, end: end as u32 }
    }

    /// The next answer of an entry that is not spent. `search` finds it if no packet has got this far before.
    #[inline(always)]
    pub fn next(&mut self, cursor: &mut Cursor, search: impl FnOnce() -> Option<u32>) -> Option<u32> {
        let word = &mut self.stores[cursor.store as usize].words[cursor.next as usize / 2];
        let shift = cursor.next % 2 * 32;
        cursor.next += 1;
        let answer = (*word >> shift) as u32;
        if answer != UNKNOWN {
            self.hits += 1;
            return answer.checked_sub(FIRST_RULE);
        }
        self.misses += 1;
        let found = search();
        *word |= u64::from(found.map_or(MISS, |rule| rule + FIRST_RULE)) << shift;
        found
    }

    #[inline(never)]
    fn insert(&mut self, shape: &Shape, key: &FlowKey, hash: u64) -> usize {
        let (store, stride) = (&mut self.stores[shape.store], shape.stride());
        if store.sets == 0 || store.evictions > store.sets / 4 {
            let sets = (store.sets * 4).max(FIRST_SETS);
            let (old, new) = (store.bytes, sets * stride * 16);
            if store.sets == 0 || new <= MAX_STORE_BYTES && self.bytes + new - old <= MAX_TOTAL_BYTES {
                self.bytes += new - old;
                let words = vec![0; sets * stride * 2 + LINE_WORDS];
                let base = words.as_ptr().addr().wrapping_neg() / 8 % LINE_WORDS;
                (store.words, store.base, store.sets) = (words, base, sets);
                (store.bytes, store.tables) = (new, shape.tables);
            } else if self.hits - store.hits_before < store.evictions as u64 {
                self.rest = REST;
            }
            (store.evictions, store.hits_before) = (0, self.hits);
        }
        let set = store.set(shape, hash);
        let (newer, older) = store.words[set..set + 2 * stride].split_at_mut(stride);
        store.evictions += usize::from(older[shape.key_words()] != 0);
        older.copy_from_slice(newer);
        newer.fill(0);
        newer.iter_mut().zip(shape.masked(key)).for_each(|(stored, word)| *stored = word);
        set
    }
}
