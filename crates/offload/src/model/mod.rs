//! Predicts from a connection's first packet whether it will be large, after Durner's chapter 6.
//!
//! The [`vocabulary`] turns the six features into small numbers. The classifiers see only those, with weights that
//! make the large flows count as much as the many small ones.

mod bayes;
mod examples;
mod file;
mod forest;
mod tree;
mod vocabulary;

use std::str::FromStr;
use std::sync::Arc;

use arc_swap::{ArcSwapOption, Cache};
use serde::{Deserialize, Serialize};

use crate::Features;
use bayes::Bayes;
use examples::Examples;
pub use file::ModelError;
use forest::Forest;
use tree::Tree;
use vocabulary::Vocabulary;

/// A connection of more bytes than this is large.
pub const LARGE: u64 = 10_000;
/// How many of the latest records a switch learns from.
pub const WINDOW: usize = 1 << 16;

/// A connection that has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    pub features: Features,
    pub start: u64,
    pub end: u64,
    /// In both directions.
    pub packets: u64,
    pub bytes: u64,
}

impl Record {
    pub fn is_large(&self) -> bool {
        self.bytes > LARGE
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Algorithm {
    #[default]
    Tree,
    Forest,
    Bayes,
}

impl Algorithm {
    pub const ALL: [Self; 3] = [Self::Tree, Self::Forest, Self::Bayes];

    pub fn name(self) -> &'static str {
        match self {
            Self::Tree => "tree",
            Self::Forest => "forest",
            Self::Bayes => "bayes",
        }
    }
}

impl FromStr for Algorithm {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|algorithm| algorithm.name() == name);
        known.ok_or_else(|| format!("the algorithms are {}", Self::ALL.map(Self::name).join(", ")))
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Model {
    version: u64,
    flows: usize,
    vocabulary: Vocabulary,
    classifier: Classifier,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Classifier {
    Tree(Tree),
    Forest(Forest),
    Bayes(Bayes),
}

impl Model {
    /// None unless there are both large and small flows to tell apart. The same records give the same model.
    pub fn train(algorithm: Algorithm, records: &[Record]) -> Option<Self> {
        let vocabulary = Vocabulary::learn(records);
        let examples = Examples::new(&vocabulary, records)?;
        let classifier = match algorithm {
            Algorithm::Tree => Classifier::Tree(Tree::pruned(examples)),
            Algorithm::Forest => Classifier::Forest(Forest::grow(&examples)),
            Algorithm::Bayes => Classifier::Bayes(Bayes::count(&examples)),
        };
        Some(Self { version: file::VERSION, flows: records.len(), vocabulary, classifier })
    }

    pub fn predicts_large(&self, features: &Features) -> bool {
        let codes = self.vocabulary.encode(features);
        match &self.classifier {
            Classifier::Tree(tree) => tree.predicts_large(&codes),
            Classifier::Forest(forest) => forest.predicts_large(&codes),
            Classifier::Bayes(bayes) => bayes.predicts_large(&codes),
        }
    }

    pub fn algorithm(&self) -> Algorithm {
        match self.classifier {
            Classifier::Tree(_) => Algorithm::Tree,
            Classifier::Forest(_) => Algorithm::Forest,
            Classifier::Bayes(_) => Algorithm::Bayes,
        }
    }

    /// How many it was learned from.
    pub fn flows(&self) -> usize {
        self.flows
    }
}

/// The latest model, if there is one. Clones share it, and readers never wait for a writer.
#[derive(Clone, Default)]
pub struct SharedModel(Arc<ArcSwapOption<Model>>);

impl SharedModel {
    pub fn get(&self) -> Option<Arc<Model>> {
        self.0.load_full()
    }

    pub fn set(&self, model: impl Into<Arc<Model>>) {
        self.0.store(Some(model.into()));
    }

    pub(crate) fn reader(self) -> ModelReader {
        Cache::new(self.0)
    }
}

/// Reads a [`SharedModel`] at the cost of comparing a pointer, as long as that is not swapped.
pub type ModelReader = Cache<Arc<ArcSwapOption<Model>>, Option<Arc<Model>>>;
