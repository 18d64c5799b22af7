//! Decision trees with a branch for each value of a feature. A path tests a feature at most once, so it has at most six
//! steps.
//!
//! C4.5 splits on the best gain ratio among the features of at least average gain. It prunes from the leaves up: a
//! subtree becomes a leaf unless a pessimistic estimate of its errors is lower than the leaf's. A forest's tree splits
//! on the best gain among three random features, and is not pruned, but has no branch for too few examples.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::examples::{Example, Examples, Mix};
use super::vocabulary::{Codes, Feature};

/// C4.5 wants this weight in at least two branches of a split.
const MIN_LEAF: f64 = 2.0;
/// The chance that a leaf's true error rate is above the estimate, and the normal deviate that goes with it.
const CONFIDENCE: f64 = 0.25;
const DEVIATE: f64 = 0.6745;
const RANDOM_FEATURES: usize = 3;
/// Less than this is rounding.
const MIN_GAIN: f64 = 1e-9;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Tree {
    /// The answer, unless a branch gives another.
    large: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    split: Option<Split>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Split {
    feature: Feature,
    branches: BTreeMap<u16, Tree>,
}

impl Tree {
    pub fn pruned(Examples { mut all, weights }: Examples) -> Self {
        Grower { weights, min_leaf: MIN_LEAF, random: None }.grow(&mut all).0
    }

    pub fn random(mut sample: Vec<Example>, min_leaf: f64, random: &mut Rng) -> Self {
        Grower { weights: Mix::UNIT, min_leaf, random: Some(random) }.grow(&mut sample).0
    }

    pub fn predicts_large(&self, codes: &Codes) -> bool {
        let branch = self.split.as_ref().and_then(|split| split.branches.get(&codes[split.feature as usize]));
        branch.map_or(self.large, |branch| branch.predicts_large(codes))
    }
}

struct Grower<'a> {
    weights: Mix,
    min_leaf: f64,
    /// For a tree of a forest.
    random: Option<&'a mut Rng>,
}

struct Candidate {
    feature: Feature,
    gain: f64,
    ratio: f64,
}

impl Grower<'_> {
    /// Also gives the estimate of the tree's errors.
    fn grow(&mut self, examples: &mut [Example]) -> (Tree, f64) {
        let mix = self.weights.weigh(examples);
        let (large, leaf_errors) = (mix.large > mix.small, pessimistic_errors(mix));
        let leaf = Tree { large, split: None };
        let Some(feature) = self.choose(examples, mix) else { return (leaf, leaf_errors) };
        let code = |example: &Example| example.codes[feature as usize];
        examples.sort_unstable_by_key(code);
        let (mut branches, mut errors) = (BTreeMap::new(), 0.0);
        for group in examples.chunk_by_mut(|a, b| code(a) == code(b)) {
            if self.random.is_some() && (group.len() as f64) < self.min_leaf {
                continue;
            }
            let (branch, branch_errors) = self.grow(group);
            errors += branch_errors;
            if branch != leaf {
                branches.insert(code(&group[0]), branch);
            }
        }
        if branches.is_empty() || (self.random.is_none() && leaf_errors <= errors) {
            return (leaf, leaf_errors);
        }
        (Tree { large, split: Some(Split { feature, branches }) }, errors)
    }

    fn choose(&mut self, examples: &[Example], mix: Mix) -> Option<Feature> {
        if mix.minority() == 0.0 {
            return None;
        }
        let mut features = Feature::ALL;
        if let Some(random) = &mut self.random {
            random.shuffle(&mut features);
        }
        let useful = features.into_iter().filter_map(|feature| self.measure(feature, examples, mix));
        let best = if self.random.is_some() {
            useful.take(RANDOM_FEATURES).max_by(|a, b| a.gain.total_cmp(&b.gain))
        } else {
            let useful: Vec<_> = useful.collect();
            let average = useful.iter().map(|candidate| candidate.gain).sum::<f64>() / useful.len() as f64;
            let good = useful.into_iter().filter(|candidate| candidate.gain + MIN_GAIN >= average);
            good.max_by(|a, b| a.ratio.total_cmp(&b.ratio))
        };
        best.map(|candidate| candidate.feature)
    }

    /// None for a split that is not allowed or tells nothing.
    fn measure(&self, feature: Feature, examples: &[Example], mix: Mix) -> Option<Candidate> {
        let parts = self.weights.weigh_by(feature, examples);
        parts.iter().filter(|part| part.total() >= self.min_leaf).nth(1)?;
        let impurity = |mix: Mix| information(mix.small, mix.total()) + information(mix.large, mix.total());
        let gain = (impurity(mix) - parts.iter().copied().map(impurity).sum::<f64>()) / mix.total();
        let spread = parts.iter().map(|part| information(part.total(), mix.total())).sum::<f64>() / mix.total();
        (gain > MIN_GAIN).then(|| Candidate { feature, gain, ratio: gain / spread })
    }
}

/// The bits that it takes to say, of each of `part` in `whole`, that it belongs to the part.
fn information(part: f64, whole: f64) -> f64 {
    if part > 0.0 { part * (whole / part).log2() } else { 0.0 }
}

/// The upper confidence limit of a leaf's errors: exact for none, Wilson's from one on, and a line between the two.
fn pessimistic_errors(mix: Mix) -> f64 {
    let (total, errors) = (mix.total(), mix.minority());
    let wilson = |errors: f64| {
        let (seen, square) = ((errors + 0.5).min(total), DEVIATE * DEVIATE);
        let spread = DEVIATE * (seen * (1.0 - seen / total) + square / 4.0).sqrt();
        total * (seen + square / 2.0 + spread) / (total + square)
    };
    if errors >= 1.0 {
        return wilson(errors);
    }
    let flawless = total * (1.0 - CONFIDENCE.powf(1.0 / total));
    flawless + errors * (wilson(1.0) - flawless)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row is the codes of the first two features, the class, and how often that occurs.
    fn grown(rows: &[(u16, u16, bool, usize)]) -> Tree {
        let repeat = |&(a, b, large, count)| vec![Example { codes: [a, b, 0, 0, 0, 0], large }; count];
        Tree::pruned(Examples { all: rows.iter().flat_map(repeat).collect(), weights: Mix::UNIT })
    }

    #[test]
    fn a_split_for_one_exception_is_pruned_and_one_for_a_pattern_is_kept() {
        let rows = |exceptions| [(1, 0, false, 6), (2, 0, false, 9), (3, 0, true, exceptions), (3, 0, false, 1)];
        assert_eq!(grown(&rows(2)), Tree { large: false, split: None });
        assert!(grown(&rows(8)).predicts_large(&[3, 0, 0, 0, 0, 0]));
    }

    #[test]
    fn of_two_perfect_features_the_one_with_fewer_values_wins() {
        let rows: Vec<_> = (0..20).map(|host| (host % 2, host, host % 2 == 1, 5)).collect();
        assert_eq!(grown(&rows).split.unwrap().feature, Feature::SrcIp);
    }

    #[test]
    fn error_estimates_are_the_binomial_limits() {
        // At these rates, so few errors have a chance of a quarter.
        for (total, errors, rate) in [(6.0, 0.0, 0.206), (16.0, 1.0, 0.160), (100.0, 10.0, 0.128)] {
            let estimate = pessimistic_errors(Mix { small: total - errors, large: errors }) / total;
            assert!((estimate - rate).abs() < 0.006, "{errors} of {total}: {estimate}");
        }
    }
}
