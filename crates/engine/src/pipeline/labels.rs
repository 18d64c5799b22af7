//! The labels that rules ask for.

use std::sync::Arc;

use weir_facts::{Facts, Label, LabelIndex};

use super::new_revision;

/// A few indexes, each more than twice as large as the next, so that a new label is cheap.
#[derive(Clone, Default)]
pub struct Labels {
    parts: Vec<Arc<(Vec<Arc<Label>>, LabelIndex)>>,
    /// Changes whenever they do.
    pub edition: u64,
}

impl Labels {
    pub fn extend(&mut self, mut labels: Vec<Arc<Label>>) {
        if labels.is_empty() {
            return;
        }
        while let Some(part) = self.parts.pop_if(|part| part.0.len() <= 2 * labels.len()) {
            labels.extend_from_slice(&part.0);
        }
        let index = LabelIndex::new(&labels);
        self.parts.push(Arc::new((labels, index)));
        self.edition = new_revision();
    }

    /// The ids of those that hold, in order.
    pub fn find(&self, facts: &Facts) -> Vec<u64> {
        let mut ids: Vec<u64> = self.parts.iter().flat_map(|part| part.1.find(facts)).collect();
        ids.sort_unstable();
        ids
    }
}
