//! What a rule asks of a flow key.

use weir_wire::Field;

/// A condition on one 64-bit word of the key. `value` has no bit outside `mask`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Term {
    pub word: u8,
    pub mask: u64,
    pub value: u64,
}

/// Conditions that must all hold: at most one for each word, in the order of the words.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Match {
    terms: Vec<Term>,
}

impl Match {
    /// Asks that the bits of `word` under `mask` equal `value`, in place of what was asked of those bits before.
    pub fn set_bits(&mut self, word: u8, value: u64, mask: u64) {
        match self.terms.binary_search_by_key(&word, |term| term.word) {
            Ok(at) => {
                let term = &mut self.terms[at];
                term.mask |= mask;
                term.value = term.value & !mask | value & mask;
            }
            Err(at) if mask != 0 => self.terms.insert(at, Term { word, mask, value: value & mask }),
            Err(_) => {}
        }
    }

    /// Asks that the bits of `field` under `mask` equal `value`.
    pub fn set(&mut self, field: Field, value: u128, mask: u128) {
        for ((word, value), (_, mask)) in field.spread(value).zip(field.spread(mask)) {
            self.set_bits(word, value, mask);
        }
    }

    /// Also asks that `field` equal `value`.
    pub fn with(mut self, field: Field, value: u128) -> Self {
        self.set(field, value, u128::MAX);
        self
    }

    /// The value and the mask that are asked of `field`.
    pub fn get(&self, field: Field) -> (u128, u128) {
        field.spread(u128::MAX).fold((0, 0), |(value, mask), (word, bits)| {
            let term = self.terms.iter().find(|term| term.word == word);
            let part = |of: u64| u128::from((of & bits) >> bits.trailing_zeros());
            (value << 64 | term.map_or(0, |term| part(term.value)), mask << 64 | term.map_or(0, |term| part(term.mask)))
        })
    }

    /// The same, but asking nothing of one word.
    pub(crate) fn without(&self, word: u8) -> Self {
        Self { terms: self.terms.iter().copied().filter(|term| term.word != word).collect() }
    }

    pub(crate) fn clear(&mut self) {
        self.terms.clear();
    }

    pub fn terms(&self) -> &[Term] {
        &self.terms
    }

    pub fn accepts(&self, key: &[u64]) -> bool {
        self.terms.iter().all(|term| key[usize::from(term.word)] & term.mask == term.value)
    }
}
