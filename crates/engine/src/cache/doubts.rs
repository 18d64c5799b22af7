//! The keys for which edits may have made the cache's answers wrong.

use foldhash::HashSet;
use weir_wire::{Field, FlowKey, LABEL_WORD};

use crate::classifier::Masks;
use crate::pipeline::TableSet;
use crate::{Match, Term};

/// For one table. Each costs its lookups a hash.
const MAX_MASKS: usize = 8;
const MAX_MATCHES: usize = 1 << 14;

#[derive(Default)]
pub struct Doubts {
    pub tables: TableSet,
    /// By table, the matches of the rules that have come, gone or changed.
    matches: Vec<(Masks, HashSet<u64>)>,
}

impl Doubts {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.matches.is_empty()
    }

    /// False if they are now too many to be worth asking.
    pub fn add(&mut self, table: u8, matches: &Match) -> bool {
        // A search tries its own values in these places, whatever the key has.
        let mut open = Match::default().with(Field::ConjId, 0);
        open.set_bits(LABEL_WORD, 0, u64::MAX);
        let known = |&Term { word, mask, value }: &Term| {
            let bits = !open.terms().iter().find(|open| open.word == word).map_or(0, |open| open.mask);
            Term { word, mask: mask & bits, value: value & bits }
        };
        let terms: Vec<Term> = matches.terms().iter().map(known).collect();
        self.tables.insert(table);
        self.matches.resize_with(self.matches.len().max(usize::from(table) + 1), Default::default);
        let (masks, hashes) = &mut self.matches[usize::from(table)];
        hashes.insert(masks.enter(&terms));
        masks.len() <= MAX_MASKS && hashes.len() <= MAX_MATCHES
    }

    #[inline(never)]
    pub fn concern(&self, table: u8, key: &FlowKey) -> bool {
        let doubted = self.matches.get(usize::from(table));
        doubted.is_some_and(|(masks, hashes)| masks.hashes(key.words()).any(|hash| hashes.contains(&hash)))
    }
}
