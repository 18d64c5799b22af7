//! What a rule asks of a flow key.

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

    pub fn terms(&self) -> &[Term] {
        &self.terms
    }

    pub fn accepts(&self, key: &[u64]) -> bool {
        self.terms.iter().all(|term| key[usize::from(term.word)] & term.mask == term.value)
    }
}
