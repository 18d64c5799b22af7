//! What the classifiers learn from.

use super::Record;
use super::vocabulary::{Codes, Feature, Vocabulary};

#[derive(Clone, Copy)]
pub struct Example {
    pub codes: Codes,
    pub large: bool,
}

pub struct Examples {
    pub all: Vec<Example>,
    /// What one example of each class weighs. Both classes weigh the same in all, and the mean weight is 1.
    pub weights: Mix,
}

/// An amount of small flows and of large ones.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mix {
    pub small: f64,
    pub large: f64,
}

impl Examples {
    /// None if a class has no example.
    pub fn new(vocabulary: &Vocabulary, records: &[Record]) -> Option<Self> {
        let encode = |record: &Record| Example { codes: vocabulary.encode(&record.features), large: record.is_large() };
        let all: Vec<_> = records.iter().map(encode).collect();
        let Mix { small, large } = Mix::UNIT.weigh(&all);
        let half = all.len() as f64 / 2.0;
        (small > 0.0 && large > 0.0).then(|| Self { all, weights: Mix { small: half / small, large: half / large } })
    }
}

impl Mix {
    pub const UNIT: Self = Self { small: 1.0, large: 1.0 };

    /// Sums `examples`, with `self` as their weights.
    pub fn weigh(self, examples: &[Example]) -> Self {
        let large = examples.iter().filter(|example| example.large).count();
        Self { small: (examples.len() - large) as f64 * self.small, large: large as f64 * self.large }
    }

    /// The same for each code of a feature, up to the highest that occurs.
    pub fn weigh_by(self, feature: Feature, examples: &[Example]) -> Vec<Self> {
        let mut sums = Vec::new();
        for example in examples {
            let code = usize::from(example.codes[feature as usize]);
            sums.resize(sums.len().max(code + 1), Self::default());
            if example.large {
                sums[code].large += self.large;
            } else {
                sums[code].small += self.small;
            }
        }
        sums
    }

    pub fn total(self) -> f64 {
        self.small + self.large
    }

    pub fn minority(self) -> f64 {
        self.small.min(self.large)
    }
}
