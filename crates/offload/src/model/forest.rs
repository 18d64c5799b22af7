//! A random forest: unpruned trees, each grown on a sample of the examples, that vote.

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::examples::{Example, Examples};
use super::tree::Tree;
use super::vocabulary::Codes;

/// Odd, so that no vote is tied.
const TREES: usize = 31;
/// A sample is a twentieth of the examples, but no smaller than this while there are that many.
const MIN_SAMPLE: usize = 4096;
/// A leaf of this many examples is always large enough.
const ENOUGH_FOR_A_LEAF: usize = 100;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Forest(Vec<Tree>);

impl Forest {
    pub fn grow(examples: &Examples) -> Self {
        let count = examples.all.len();
        let size = (count / 20).max(count.min(MIN_SAMPLE));
        let (large, small): (Vec<Example>, Vec<Example>) = examples.all.iter().partition(|example| example.large);
        // The rarer class is drawn many times over, and a leaf must outweigh the copies of one example.
        let min_leaf = (size / 1000).max(size / large.len().min(small.len())).min(ENOUGH_FOR_A_LEAF) as f64;
        let mut random = Rng::with_seed(count as u64);
        let grow = |_| {
            // Drawing from the classes in turn balances them.
            let classes = [&large, &small].into_iter().cycle().take(size);
            let sample = classes.map(|class| class[random.usize(..class.len())]).collect();
            Tree::random(sample, min_leaf, &mut random)
        };
        Self((0..TREES).map(grow).collect())
    }

    pub fn predicts_large(&self, codes: &Codes) -> bool {
        self.0.iter().filter(|tree| tree.predicts_large(codes)).count() * 2 > self.0.len()
    }
}
