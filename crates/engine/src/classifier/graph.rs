//! The compiled form of a table, and the two ways to walk it.

use std::hint::{black_box, cold_path, select_unpredictable};

use super::window::Window;

/// A rule's position in the table: the lower, the stronger.
pub type Rank = u32;

/// Weaker than every rule.
pub const NO_RULE: Rank = Rank::MAX;

/// As many as fill a cache line.
pub const TERMS_PER_CHECK: usize = 3;

/// How many keys walk the graph side by side.
pub const LANES: usize = u64::BITS as usize;

/// Where a walk goes next: to a cut, to a check or to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link(u32);

impl Link {
    pub const END: Self = Self(u32::MAX);
    const FIRST_CHECK: u32 = 1 << 31;

    pub fn is_cut(self) -> bool {
        self.0 < Self::FIRST_CHECK
    }

    pub fn is_check(self) -> bool {
        (Self::FIRST_CHECK..Self::END.0).contains(&self.0)
    }

    pub fn index(self) -> usize {
        (self.0 & !Self::FIRST_CHECK) as usize
    }
}

/// Branches on a few bits of the key.
pub struct Cut {
    pub window: Window,
    pub first_slot: u32,
    /// The strongest rule below this cut.
    pub strongest: Rank,
    /// Where the walk resumes after the rules below this cut.
    pub after: Link,
}

/// Compares the key with one rule, or with a part of a long one. Unused terms have an empty mask.
#[repr(align(64))]
pub struct Check {
    pub words: [u8; TERMS_PER_CHECK],
    pub masks: [u64; TERMS_PER_CHECK],
    pub values: [u64; TERMS_PER_CHECK],
    pub rank: Rank,
    /// False if `on_hit` leads to more terms of the same rule.
    pub completes_rule: bool,
    /// May skip what cannot beat this rule, and what no key that it accepts can match.
    pub on_hit: Link,
    pub on_miss: Link,
}

impl Check {
    #[inline(always)]
    pub fn accepts(&self, key: &[u64]) -> bool {
        let difference = (0..TERMS_PER_CHECK)
            .fold(0, |sum, at| sum | (key[usize::from(self.words[at])] & self.masks[at]) ^ self.values[at]);
        difference == 0
    }

    /// Takes one step without a branch.
    #[inline(always)]
    fn follow(&self, key: &[u64], best: &mut Rank) -> Link {
        let hit = self.accepts(key);
        *best = select_unpredictable(hit & self.completes_rule, self.rank.min(*best), *best);
        select_unpredictable(hit, self.on_hit, self.on_miss)
    }
}

/// Nodes only link to nodes that were added before them, so every walk ends.
#[derive(Default)]
pub struct Graph {
    pub cuts: Vec<Cut>,
    pub slots: Vec<Link>,
    pub checks: Vec<Check>,
}

impl Graph {
    pub fn add_cut(&mut self, window: Window, slots: impl Iterator<Item = Link>, strongest: Rank, after: Link) -> Link {
        self.cuts.push(Cut { window, first_slot: self.slots.len() as u32, strongest, after });
        self.slots.extend(slots);
        Link(self.cuts.len() as u32 - 1)
    }

    pub fn add_check(&mut self, check: Check) -> Link {
        self.checks.push(check);
        Link(Link::FIRST_CHECK + self.checks.len() as u32 - 1)
    }

    /// Where `cut` sends a key that holds `word` in the cut's word.
    #[inline(always)]
    pub fn branch(&self, cut: &Cut, word: u64) -> Link {
        self.slots[cut.first_slot as usize + cut.window.slot(word)]
    }

    #[inline(always)]
    fn follow_cut(&self, link: Link, key: &[u64], best: Rank) -> Link {
        let cut = &self.cuts[link.index()];
        select_unpredictable(best < cut.strongest, cut.after, self.branch(cut, key[usize::from(cut.window.word)]))
    }

    /// The strongest rule that accepts `key`, among those that count.
    #[inline(always)]
    pub fn walk(&self, mut link: Link, key: &[u64], mut counts: impl FnMut(Rank) -> bool) -> Rank {
        let mut best = NO_RULE;
        loop {
            while link.is_cut() {
                let cut = &self.cuts[link.index()];
                link =
                    if best < cut.strongest { cut.after } else { self.branch(cut, key[usize::from(cut.window.word)]) };
            }
            if link == Link::END {
                return best;
            }
            let check = &self.checks[link.index()];
            if check.accepts(key) && (!check.completes_rule || counts(check.rank)) {
                if check.completes_rule {
                    best = best.min(check.rank);
                }
                link = check.on_hit;
            } else {
                // Keeps this a branch, so that the processor runs ahead down a list.
                cold_path();
                link = check.on_miss;
            }
        }
    }

    /// Walks up to [`LANES`] keys in rounds of one step each. No branch depends on a key and no step waits for the one
    /// before it, so the processor overlaps the cache misses of a round.
    pub fn walk_together(&self, root: Link, keys: &[impl AsRef<[u64]>]) -> [Rank; LANES] {
        let mut best = [NO_RULE; LANES];
        let mut links = [root; LANES];
        // Sets of lanes are bits in a register: lists in memory made each step wait for the last one's store.
        let all = !u64::MAX.unbounded_shl(keys.len() as u32);
        let mut walking = if root == Link::END { 0 } else { all };
        let mut at_cut = if root.is_cut() { all } else { 0 };
        while walking != 0 {
            while at_cut != 0 {
                for lane in lanes(std::mem::take(&mut at_cut)) {
                    let link = self.follow_cut(links[lane], keys[lane].as_ref(), best[lane]);
                    links[lane] = link;
                    at_cut |= u64::from(link.is_cut()) << lane;
                    walking ^= u64::from(link == Link::END) << lane;
                }
            }
            // A prefetch: this loop is so short that the loads of all lanes are under way at once.
            black_box(lanes(walking).fold(0, |sum, lane| sum ^ self.checks[links[lane].index()].rank));
            for lane in lanes(walking) {
                let link = self.checks[links[lane].index()].follow(keys[lane].as_ref(), &mut best[lane]);
                links[lane] = link;
                at_cut |= u64::from(link.is_cut()) << lane;
                walking ^= u64::from(link == Link::END) << lane;
            }
        }
        best
    }
}

/// The positions of the bits of `set`.
fn lanes(mut set: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = std::num::NonZero::new(set)?.trailing_zeros();
        set &= set - 1;
        Some(lane as usize)
    })
}
