//! Finds the first of a list of matches that accepts a key.
//!
//! # Design
//!
//! A table is compiled into multi-way decision trees that are threaded into one graph without cycles. It has two kinds
//! of node, and knows bit masks only, no fields:
//!
//! - A *cut* reads up to 16 neighbouring bits of the key, its *window*, and takes the link in the slot of that number.
//! - A *check* compares the key with three terms of one rule, in one cache line. Longer rules take several.
//!
//! A set of rules gets the window that best tells them apart (`window`). Rules that leave its lowest bits open are
//! copied to every slot that they can match (`split`). Rules that leave its highest bits, the *core*, open would be
//! copied nearly everywhere, so they are set aside and get a tree of their own. This happens at every level. The empty
//! slots and the ends of the lists of one tree link to the root of the next, so a lookup needs no stack: its state is
//! one link and the best rule so far (`graph`).
//!
//! The tree with the strongest rule comes first, and a tree is skipped once a stronger rule than all of its own has
//! matched. Besides, each rule links straight to the first node that could still lead to a stronger rule for the keys
//! that it accepts (`build`). That is often the end: a typical lookup in an access list takes three cuts and one check.
//!
//! # Bounds
//!
//! Every subtree inherits an allowance of copies and of levels, and what cannot be cut within it stays a list. So
//! memory and the time to build grow in proportion to the rules, whatever their masks. A lookup meets no rule twice: at
//! worst, when all rules overlap, it is a linear scan.
//!
//! # Why trees
//!
//! They were measured against tuple space search and tuple merging on ClassBench sets of up to 100,000 rules, for IPv4
//! and IPv6, with headers in random order. Tuple space search pays a hash probe for each distinct mask, of which port
//! ranges make many, and took 5 to 45 times as long. Tuple merging, with its best collision limit for each set, needs
//! either many tables or long buckets: it took 1.5 to 3 times as long on all sets but one, where it was a tenth faster.
//! It builds about five times faster, in somewhat less memory. Trees also advance in small uniform steps, so a burst of
//! keys can walk side by side and overlap its cache misses, which makes large tables another 1.5 to 2 times faster.
//!
//! # Changing single rules
//!
//! The graph never changes. No rule is left out for being shadowed, and a failed check skips nothing. So a walk that
//! takes some matches for failures ([`Classifier::visit`]) gives exactly what a graph without those rules would, and
//! rules are deleted that way. New ones go into a hash table (`hashed`) that is searched beside the trees, until it
//! pays to build them into trees of their own.

mod build;
mod graph;
mod hashed;
mod rules;
mod split;
#[cfg(test)]
mod tests;
mod window;

use crate::Match;
use graph::{Graph, LANES, Link, NO_RULE, Rank};
pub(crate) use hashed::{Hashed, Masks};

/// With fewer keys or checks than these, walking side by side costs more than it saves.
const MIN_KEYS_TOGETHER: usize = 8;
const MIN_CHECKS_TOGETHER: usize = 32;

pub struct Classifier {
    graph: Graph,
    root: Link,
}

impl Classifier {
    /// `matches` come in order of precedence, the strongest first.
    pub fn build(matches: &[&Match]) -> Self {
        let (graph, root) = build::build(matches);
        Self { graph, root }
    }

    /// The position of the first match that accepts `key`, which is not empty and has every word that a match names.
    #[inline(always)]
    pub fn lookup(&self, key: &[u64]) -> Option<u32> {
        position(self.graph.walk(self.root, key, |_| true))
    }

    /// Shows the positions of the matches that accept `key` to `is_enough`, in no order. Once it has said yes to one,
    /// later matches may be left out.
    #[inline]
    pub fn visit(&self, key: &[u64], is_enough: impl FnMut(u32) -> bool) {
        self.graph.walk(self.root, key, is_enough);
    }

    /// Sets each of `found` to the [`lookup`](Self::lookup) of the key at the same position. This is the faster way
    /// for keys of many different flows in a large table.
    pub fn lookup_many(&self, keys: &[impl AsRef<[u64]>], found: &mut [Option<u32>]) {
        for (keys, found) in keys.chunks(LANES).zip(found.chunks_mut(LANES)) {
            if keys.len() < MIN_KEYS_TOGETHER || self.graph.checks.len() < MIN_CHECKS_TOGETHER {
                for (found, key) in found.iter_mut().zip(keys) {
                    *found = self.lookup(key.as_ref());
                }
            } else {
                let ranks = self.graph.walk_together(self.root, keys);
                for (found, &rank) in found.iter_mut().zip(&ranks[..keys.len()]) {
                    *found = position(rank);
                }
            }
        }
    }
}

fn position(rank: Rank) -> Option<u32> {
    (rank != NO_RULE).then_some(rank)
}
