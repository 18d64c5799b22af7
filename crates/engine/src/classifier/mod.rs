//! Finds the first of a list of matches that accepts a key.

use crate::Match;

pub struct Classifier {
    matches: Vec<Match>,
}

impl Classifier {
    /// `matches` come in order of precedence, the strongest first.
    pub fn build(matches: &[&Match]) -> Self {
        Self { matches: matches.iter().map(|&one| one.clone()).collect() }
    }

    /// The position of the first match that accepts `key`.
    pub fn lookup(&self, key: &[u64]) -> Option<u32> {
        self.matches.iter().position(|one| one.accepts(key)).map(|at| at as u32)
    }
}
