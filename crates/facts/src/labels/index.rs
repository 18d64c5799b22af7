//! Finds the labels that a connection has, without trying them all.
//!
//! Each label is filed under one of its conditions: a whole value, or the domain in which a pattern ends. Labels that
//! ask for any of a set share one folder, which is filed under every member. A connection's values, and each of their
//! endings from a dot on, lead to the candidates, which are then tested in full. Only labels that have nothing but
//! `none()` and patterns such as `prn-*` are tried one by one.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};

use super::condition::anchors_of;
use super::{Label, Set, Subject};
use crate::Facts;

#[derive(Default)]
pub struct LabelIndex {
    hasher: RandomState,
    folders: Vec<Vec<Arc<Label>>>,
    /// Positions in `folders`, by the hash of a subject and a text.
    filed: HashMap<u64, Vec<usize>>,
    unfiled: Vec<Arc<Label>>,
}

impl LabelIndex {
    pub fn new<'a>(labels: impl IntoIterator<Item = &'a Arc<Label>>) -> Self {
        let (mut index, mut seen, mut of_sets) = (Self::default(), HashSet::default(), HashMap::default());
        for label in labels.into_iter().filter(|label| seen.insert(label.id)) {
            let anchors = label.conditions.iter().filter_map(|one| Some((one.subject, one.pattern.anchor()?)));
            let anchor = anchors.max_by_key(|&(subject, text)| (is_name(subject), text.len()));
            let wanted = label.memberships.iter().filter(|one| !one.is_negated && one.set.unfiled.is_empty());
            let set = wanted.map(|one| &*one.set).max_by_key(|set| is_name(set.subject));
            let is_better = |set: &&Set| anchor.is_none_or(|(subject, _)| is_name(set.subject) && !is_name(subject));
            let folder = match (set.filter(is_better), anchor) {
                (Some(set), _) => *of_sets
                    .entry(set.id)
                    .or_insert_with(|| index.open_folder(set.subject, set.filed.keys().map(|text| &**text))),
                (None, Some((subject, text))) => index.open_folder(subject, [text]),
                (None, None) => {
                    index.unfiled.push(label.clone());
                    continue;
                }
            };
            index.folders[folder].push(label.clone());
        }
        index
    }

    fn open_folder<'t>(&mut self, subject: Subject, anchors: impl IntoIterator<Item = &'t str>) -> usize {
        let folder = self.folders.len();
        self.folders.push(Vec::new());
        for text in anchors {
            self.filed.entry(self.hasher.hash_one((subject, text))).or_default().push(folder);
        }
        folder
    }

    /// The ids of the labels that hold, in order.
    pub fn find(&self, facts: &Facts) -> Vec<u64> {
        let anchors = facts.values().flat_map(|(subject, value)| anchors_of(value).map(move |text| (subject, text)));
        let folders = anchors.filter_map(|anchor| self.filed.get(&self.hasher.hash_one(anchor))).flatten();
        let candidates = folders.flat_map(|&folder| &self.folders[folder]);
        let mut ids: Vec<u64> =
            candidates.chain(&self.unfiled).filter(|label| label.holds(facts)).map(|label| label.id).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }
}

/// Far fewer connections share a name than an application or a class.
fn is_name(subject: Subject) -> bool {
    !matches!(subject, Subject::App | Subject::Class)
}
