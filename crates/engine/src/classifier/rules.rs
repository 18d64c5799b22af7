//! The matches of a table as a matrix, so that building finds any word of any rule at once.

use super::graph::Rank;
use crate::Match;

/// What a rule asks of one word; an empty mask if nothing.
#[derive(Clone, Copy, Default)]
pub struct Bits {
    pub mask: u64,
    pub value: u64,
}

impl Bits {
    /// The bits in which no key can satisfy both.
    pub fn conflicts(self, other: Self) -> u64 {
        self.mask & other.mask & (self.value ^ other.value)
    }
}

pub struct Rules {
    /// For each word of the key, its position in `words`.
    columns: Vec<u8>,
    words: Vec<u8>,
    cells: Vec<Bits>,
}

impl Rules {
    pub fn new(matches: &[&Match]) -> Self {
        let mut used = [false; 256];
        for term in matches.iter().flat_map(|one| one.terms()) {
            used[usize::from(term.word)] = true;
        }
        let words: Vec<u8> = (0..=u8::MAX).filter(|&word| used[usize::from(word)]).collect();
        let columns: Vec<u8> = (0..=u8::MAX).map(|word| words.partition_point(|&other| other < word) as u8).collect();
        let mut cells = vec![Bits::default(); matches.len() * words.len()];
        for (rank, one) in matches.iter().enumerate() {
            for term in one.terms() {
                let column = usize::from(columns[usize::from(term.word)]);
                cells[rank * words.len() + column] = Bits { mask: term.mask, value: term.value };
            }
        }
        Self { columns, words, cells }
    }

    /// The words that some rule looks at.
    pub fn words(&self) -> &[u8] {
        &self.words
    }

    /// `word` is one of [`Self::words`].
    pub fn bits(&self, rank: Rank, word: u8) -> Bits {
        self.cells[rank as usize * self.words.len() + usize::from(self.columns[usize::from(word)])]
    }
}
