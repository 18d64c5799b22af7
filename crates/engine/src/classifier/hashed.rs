//! Tuple space search over a hash trie: slower to search than trees, but changed in constant time.

use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use foldhash::quality::RandomState;

use crate::Term;

const FANOUT: usize = 16;
const MAX_LEAF: usize = 16;

/// The distinct masks of some matches. A key can satisfy a match only if it has the match's hash under one of them.
#[derive(Clone, Default)]
pub struct Masks {
    hasher: RandomState,
    /// With the number of its matches. The values of the terms mean nothing.
    masks: Vec<(Arc<[Term]>, usize)>,
}

impl Masks {
    pub fn len(&self) -> usize {
        self.masks.len()
    }

    /// Returns the match's hash.
    pub fn enter(&mut self, terms: &[Term]) -> u64 {
        match self.position(terms) {
            Some(at) => self.masks[at].1 += 1,
            None => self.masks.push((terms.into(), 1)),
        }
        self.hash(terms, |term| term.value)
    }

    fn leave(&mut self, terms: &[Term]) -> u64 {
        if let Some(at) = self.position(terms) {
            self.masks[at].1 -= 1;
            self.masks.retain(|&(_, matches)| matches > 0);
        }
        self.hash(terms, |term| term.value)
    }

    #[inline]
    pub fn hashes(&self, key: &[u64]) -> impl Iterator<Item = u64> {
        self.masks.iter().map(|(terms, _)| self.hash(terms, |term| key[usize::from(term.word)] & term.mask))
    }

    fn position(&self, terms: &[Term]) -> Option<usize> {
        let mask = |term: &Term| (term.word, term.mask);
        self.masks.iter().position(|(known, _)| known.iter().map(mask).eq(terms.iter().map(mask)))
    }

    #[inline]
    fn hash(&self, terms: &[Term], value: impl Fn(&Term) -> u64) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        for term in terms {
            hasher.write_u64(term.mask ^ u64::from(term.word));
            hasher.write_u64(value(term));
        }
        hasher.finish()
    }
}

/// Items filed under matches. Clones share all that they have not changed.
#[derive(Clone)]
pub struct Hashed<T> {
    masks: Masks,
    root: Option<Arc<Node<T>>>,
}

#[derive(Clone)]
enum Node<T> {
    Leaf(Vec<(u64, T)>),
    /// Each level takes the next bits of the hash, from the lowest.
    Branch([Option<Arc<Node<T>>>; FANOUT]),
}

impl<T> Default for Hashed<T> {
    fn default() -> Self {
        Self { masks: Masks::default(), root: None }
    }
}

impl<T: Copy + PartialEq> Hashed<T> {
    /// How many probes a search takes.
    pub fn masks(&self) -> usize {
        self.masks.len()
    }

    /// Returns the length of the list in which the item is. Only items with one match make that long.
    pub fn insert(&mut self, terms: &[Term], item: T) -> usize {
        insert(&mut self.root, 0, (self.masks.enter(terms), item))
    }

    /// The item must be there.
    pub fn remove(&mut self, terms: &[Term], item: T) {
        remove(&mut self.root, 0, (self.masks.leave(terms), item));
    }

    /// The items whose matches accept the key and, very seldom, others.
    #[inline]
    pub fn candidates(&self, key: &[u64]) -> impl Iterator<Item = T> {
        let with = |hash| self.leaf(hash).iter().filter(move |(known, _)| *known == hash).map(|&(_, item)| item);
        self.masks.hashes(key).flat_map(with)
    }

    pub fn items(&self) -> Vec<T> {
        let (mut items, mut nodes) = (Vec::new(), Vec::from_iter(&self.root));
        while let Some(node) = nodes.pop() {
            match &**node {
                Node::Leaf(leaf) => items.extend(leaf.iter().map(|&(_, item)| item)),
                Node::Branch(children) => nodes.extend(children.iter().flatten()),
            }
        }
        items
    }

    #[inline]
    fn leaf(&self, hash: u64) -> &[(u64, T)] {
        let (mut node, mut depth) = (&self.root, 0);
        loop {
            match node.as_deref() {
                None => return &[],
                Some(Node::Leaf(leaf)) => return leaf,
                Some(Node::Branch(children)) => (node, depth) = (&children[digit(hash, depth)], depth + 1),
            }
        }
    }
}

fn digit(hash: u64, depth: u32) -> usize {
    hash.rotate_right(depth * FANOUT.ilog2()) as usize % FANOUT
}

fn insert<T: Copy>(place: &mut Option<Arc<Node<T>>>, depth: u32, filed: (u64, T)) -> usize {
    let node = Arc::make_mut(place.get_or_insert_with(|| Arc::new(Node::Leaf(Vec::new()))));
    match node {
        Node::Branch(children) => insert(&mut children[digit(filed.0, depth)], depth + 1, filed),
        Node::Leaf(leaf) if leaf.len() < MAX_LEAF || leaf.iter().all(|&(hash, _)| hash == filed.0) => {
            leaf.push(filed);
            leaf.len()
        }
        Node::Leaf(leaf) => {
            let (mut children, mut length) = ([const { None }; FANOUT], 0);
            for &one in leaf.iter().chain([&filed]) {
                length = insert(&mut children[digit(one.0, depth)], depth + 1, one);
            }
            *node = Node::Branch(children);
            length
        }
    }
}

fn remove<T: Copy + PartialEq>(place: &mut Option<Arc<Node<T>>>, depth: u32, filed: (u64, T)) {
    let is_empty = match place.as_mut().map(Arc::make_mut) {
        None => return,
        Some(Node::Leaf(leaf)) => {
            leaf.retain(|one| *one != filed);
            leaf.is_empty()
        }
        Some(Node::Branch(children)) => {
            remove(&mut children[digit(filed.0, depth)], depth + 1, filed);
            children.iter().all(Option::is_none)
        }
    };
    if is_empty {
        *place = None;
    }
}
