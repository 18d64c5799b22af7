//! Finds the labels that a connection has, without trying them all.
//!
//! Each label is filed under one of its conditions: a whole value, or the domain in which a pattern ends. A connection's
//! values, and each of their endings from a dot on, lead to the candidates, which are then tested in full. Only labels
//! that have nothing but patterns such as `prn-*` are tried one by one.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};

use super::{Condition, Label, Subject};
use crate::Facts;

#[derive(Default)]
pub struct LabelIndex {
    hasher: RandomState,
    /// By the hash of a subject and a text.
    filed: HashMap<u64, Vec<Arc<Label>>>,
    unfiled: Vec<Arc<Label>>,
}

impl LabelIndex {
    pub fn new<'a>(labels: impl IntoIterator<Item = &'a Arc<Label>>) -> Self {
        let (mut index, mut seen) = (Self::default(), HashSet::default());
        for label in labels.into_iter().filter(|label| seen.insert(label.id)) {
            let anchors = label.conditions.iter().filter_map(anchor);
            let list = match anchors.max_by_key(|&(subject, text)| (is_name(subject), text.len())) {
                Some(anchor) => index.filed.entry(index.hasher.hash_one(anchor)).or_default(),
                None => &mut index.unfiled,
            };
            list.push(label.clone());
        }
        index
    }

    /// The ids of the labels that hold, in order.
    pub fn find(&self, facts: &Facts) -> Vec<u64> {
        let anchors = facts.values().flat_map(|(subject, value)| {
            let endings = value.match_indices('.').filter_map(|(at, _)| value.get(at..));
            endings.chain([value]).map(move |text| (subject, text))
        });
        let candidates = anchors.filter_map(|anchor| self.filed.get(&self.hasher.hash_one(anchor))).flatten();
        let mut ids: Vec<u64> =
            candidates.chain(&self.unfiled).filter(|label| label.holds(facts)).map(|label| label.id).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }
}

fn anchor(Condition { subject, pattern }: &Condition) -> Option<(Subject, &str)> {
    Some((*subject, if pattern.is_literal() { pattern.as_str() } else { pattern.suffix()? }))
}

/// Far fewer connections share a name than an application or a class.
fn is_name(subject: Subject) -> bool {
    !matches!(subject, Subject::App | Subject::Class)
}
