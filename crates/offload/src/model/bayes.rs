//! Naive Bayes: each feature's value is evidence of its own, and the evidence adds up.

use serde::{Deserialize, Serialize};

use super::examples::Examples;
use super::vocabulary::{Codes, Feature};

/// For each feature and code, the logarithm of how much likelier it is in a large flow. The classes are balanced, so
/// there is no prior.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Bayes([Vec<f32>; Feature::ALL.len()]);

impl Bayes {
    pub fn count(examples: &Examples) -> Self {
        // Adding one keeps a value that was never seen in a class from overruling all others.
        Self(Feature::ALL.map(|feature| {
            let sums = examples.weights.weigh_by(feature, &examples.all);
            sums.iter().map(|mix| ((mix.large + 1.0) / (mix.small + 1.0)).ln() as f32).collect()
        }))
    }

    pub fn predicts_large(&self, codes: &Codes) -> bool {
        self.0.iter().zip(codes).filter_map(|(odds, &code)| odds.get(usize::from(code))).sum::<f32>() > 0.0
    }
}
