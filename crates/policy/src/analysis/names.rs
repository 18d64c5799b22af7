//! The kinds of name that some lists of patterns tell apart.
//!
//! Two names are of one *kind* if they match the same lists. The patterns go into a trie, which is an automaton whose
//! `*` nodes loop. Walking all its sets of nodes, breadth first, meets every kind by its shortest name. Patterns that
//! share a beginning, such as `*.`, share nodes, so usual lists cost their length. Many lists like `*a*` cost
//! exponentially much, and then the walk stops early.

use std::collections::BTreeMap;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use indexmap::IndexSet;

use crate::Ranges;

/// A walk may visit this many nodes, and some more for each that the trie has.
const VISITS: usize = 1_000_000;
const VISITS_FOR_NODE: usize = 64;
/// For a character that no pattern asks for.
const FILLERS: &[u8] = b"xyzabcdefghijklmnopqrstuvw0123456789-_";

#[derive(Default)]
pub struct Kinds {
    /// A name of each kind that matches any list.
    pub examples: Vec<String>,
    /// The kinds that match each list.
    pub matching: Vec<Ranges>,
    /// There may be more kinds.
    pub is_partial: bool,
}

#[derive(Default)]
struct Node {
    next: BTreeMap<u8, usize>,
    is_star: bool,
    /// The lists that have a pattern which ends here.
    lists: Vec<usize>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct State {
    nodes: Vec<usize>,
    /// What was read is not empty, and in a domain does not end with a dot.
    is_name: bool,
}

impl Kinds {
    /// A domain has no empty part.
    pub fn of(lists: &[Vec<&str>], is_domain: bool) -> Self {
        let trie = Trie::of(lists);
        let mut states: IndexSet<_, RandomState> =
            [State { nodes: trie.closed(vec![0]), is_name: false }].into_iter().collect();
        let (mut came_from, mut seen) = (vec![(0, 0)], HashSet::default());
        let (mut examples, mut matching) = (Vec::new(), vec![Vec::new(); lists.len()]);
        let (mut at, mut visits) = (0, 0);
        while let Some(state) =
            states.get_index(at).filter(|_| visits < VISITS + VISITS_FOR_NODE * trie.0.len()).cloned()
        {
            let matched = sorted(state.nodes.iter().flat_map(|&node| &trie.0[node].lists).copied().collect());
            visits += matched.len();
            if state.is_name && !matched.is_empty() && seen.insert(matched.clone()) {
                matched.iter().for_each(|&list| matching[list].push(examples.len() as u128..=examples.len() as u128));
                let way = std::iter::successors(Some(at), |&at| Some(came_from[at].0)).take_while(|&at| at > 0);
                examples
                    .push(way.map(|at| char::from(came_from[at].1)).collect::<Vec<_>>().into_iter().rev().collect());
            }
            for character in trie.characters(&state.nodes) {
                let is_dot = is_domain && character == b'.';
                let nodes = trie.read(&state.nodes, character);
                visits += state.nodes.len();
                if (state.is_name || !is_dot) && !nodes.is_empty() && states.insert(State { nodes, is_name: !is_dot }) {
                    came_from.push((at, character));
                }
            }
            at += 1;
        }
        Self {
            examples,
            matching: matching.into_iter().map(Ranges::from_iter).collect(),
            is_partial: at < states.len(),
        }
    }
}

struct Trie(Vec<Node>);

impl Trie {
    fn of(lists: &[Vec<&str>]) -> Self {
        let mut nodes = vec![Node::default()];
        for (list, pattern) in lists.iter().enumerate().flat_map(|(at, list)| list.iter().map(move |one| (at, one))) {
            let mut at = 0;
            for character in pattern.bytes() {
                let (is_star, fresh) = (character == b'*', nodes.len());
                if !(is_star && nodes[at].is_star) {
                    at = *nodes[at].next.entry(character).or_insert(fresh);
                    nodes.extend((at == fresh).then(|| Node { is_star, ..Node::default() }));
                }
            }
            nodes[at].lists.push(list);
        }
        // Once a pattern with a final `*` has matched, it no longer matters which of a list's it was.
        let mut ends = HashMap::default();
        for at in 0..nodes.len() {
            if let Some(&star) = nodes[at].next.get(&b'*').filter(|&&star| nodes[star].next.is_empty()) {
                let first = *ends.entry(nodes[star].lists.clone()).or_insert(star);
                nodes[at].next.insert(b'*', first);
            }
        }
        Self(nodes)
    }

    /// One that stands for all others, and those that the nodes ask for.
    fn characters(&self, nodes: &[usize]) -> Vec<u8> {
        let asked = nodes.iter().flat_map(|&node| self.0[node].next.keys()).filter(|next| !b"*?".contains(next));
        let asked = sorted(asked.copied().collect());
        let other = FILLERS.iter().copied().find(|filler| !asked.contains(filler));
        // No pattern can hold a quotation mark.
        [other.unwrap_or(b'\'')].into_iter().chain(asked).collect()
    }

    fn read(&self, nodes: &[usize], character: u8) -> Vec<usize> {
        let onward = |&at: &usize| {
            let node = &self.0[at];
            [node.is_star.then_some(at), node.next.get(&character).copied(), node.next.get(&b'?').copied()]
        };
        self.closed(nodes.iter().flat_map(onward).flatten().collect())
    }

    /// A `*` may stand for nothing.
    fn closed(&self, mut nodes: Vec<usize>) -> Vec<usize> {
        for at in 0..nodes.len() {
            nodes.extend(self.0[nodes[at]].next.get(&b'*'));
        }
        sorted(nodes)
    }
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort_unstable();
    items.dedup();
    items
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use wildmatch::WildMatch;

    use super::*;

    proptest! {
        #[test]
        fn every_short_name_is_of_a_kind(lists in prop::collection::vec(prop::collection::vec("[a.*?]{1,4}", 1..3), 1..4)) {
            let lists: Vec<Vec<&str>> = lists.iter().map(|list| list.iter().map(String::as_str).collect()).collect();
            let matched = |name: &str| -> Vec<bool> {
                lists.iter().map(|list| list.iter().any(|pattern| WildMatch::new(pattern).matches(name))).collect()
            };
            let kinds = Kinds::of(&lists, true);
            for (example, kind) in kinds.examples.iter().zip(0..) {
                prop_assert!(!example.split('.').any(str::is_empty));
                prop_assert_eq!(matched(example), kinds.matching.iter().map(|set| set.contains(kind)).collect::<Vec<_>>());
            }
            let known: BTreeSet<_> = kinds.examples.iter().map(|example| matched(example)).collect();
            let mut names = vec![String::new()];
            for _ in 0..5 {
                names = names.iter().flat_map(|name| ['a', 'b', '.'].map(|next| format!("{name}{next}"))).collect();
                for name in names.iter().filter(|name| !name.split('.').any(str::is_empty)) {
                    prop_assert!(!matched(name).contains(&true) || known.contains(&matched(name)), "{}", name);
                }
            }
        }
    }

    #[test]
    fn one_long_list_of_words_is_one_kind_and_many_lists_are_too_many() {
        let words: Vec<_> = (0..40).map(|number| format!("*w{number}w*")).collect();
        let together = Kinds::of(&[words.iter().map(String::as_str).collect()], true);
        assert_eq!((together.examples.len(), together.is_partial), (1, false));
        assert!(Kinds::of(&words.iter().map(|word| vec![word.as_str()]).collect::<Vec<_>>(), true).is_partial);
    }
}
