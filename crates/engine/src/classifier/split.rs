//! Deals rules out to the slots of a cut.

use std::ops::Range;

use foldhash::{HashMap, HashMapExt};

use super::graph::Rank;
use super::rules::{Bits, Rules};
use super::window::{Choice, Window};

/// Bounds the work of dealing: a rule lands in twice the slots for each bit of the window that it leaves open.
const MAX_SLOTS_PER_RULE: usize = 16;

/// Rules dealt out by a window. Slots that hold the same rules share one child.
pub struct Split {
    pub window: Window,
    /// For each slot, its child's position among [`Self::children`].
    pub slots: Vec<Option<u32>>,
    /// The rules in all children for each rule dealt out.
    pub growth: f32,
    children: Vec<Range<usize>>,
    ranks: Vec<Rank>,
}

impl Split {
    /// Uses as much of the chosen window as `max_growth` allows. Every rule fixes the core, which therefore fits.
    pub fn new(rules: &Rules, ranks: &[Rank], choice: &Choice, max_growth: f32) -> Self {
        let mut window = choice.window;
        let bits: Vec<Bits> = ranks.iter().map(|&rank| rules.bits(rank, window.word)).collect();
        loop {
            let entries: usize = bits.iter().map(|bits| 1 << window.slot(!bits.mask).count_ones()).sum();
            if entries <= ranks.len() * MAX_SLOTS_PER_RULE {
                let split = Self::deal(ranks, &bits, window);
                if split.growth <= max_growth || window.bits() == choice.core {
                    return split;
                }
            }
            window = window.narrowed();
        }
    }

    fn deal(ranks: &[Rank], bits: &[Bits], window: Window) -> Self {
        // A counting sort, which keeps the rules of each slot in order.
        let mut starts = vec![0; window.slots() + 1];
        for slot in bits.iter().flat_map(|&bits| slots_of(bits, window)) {
            starts[slot] += 1;
        }
        let mut total = 0;
        for start in &mut starts {
            total += *start;
            *start = total;
        }
        let mut dealt = vec![0; total];
        for (&rank, &bits) in ranks.iter().zip(bits).rev() {
            for slot in slots_of(bits, window) {
                starts[slot] -= 1;
                dealt[starts[slot]] = rank;
            }
        }

        let mut children = Vec::new();
        let mut known = HashMap::with_capacity(ranks.len());
        let mut child_of = |range: Range<usize>| {
            *known.entry(&dealt[range.clone()]).or_insert_with(|| {
                children.push(range);
                children.len() as u32 - 1
            })
        };
        let slots = starts.windows(2).map(|ends| (ends[0] < ends[1]).then(|| child_of(ends[0]..ends[1]))).collect();
        let growth = children.iter().map(|child| child.len()).sum::<usize>() as f32 / ranks.len() as f32;
        Self { window, slots, growth, children, ranks: dealt }
    }

    pub fn children(&self) -> impl Iterator<Item = &[Rank]> {
        self.children.iter().map(|range| &self.ranks[range.clone()])
    }
}

/// Every slot in which a key that satisfies `bits` can land.
fn slots_of(bits: Bits, window: Window) -> impl Iterator<Item = usize> {
    let (fixed, open) = (window.slot(bits.value), window.slot(!bits.mask));
    std::iter::successors(Some(open), move |&subset| Some(subset.checked_sub(1)? & open))
        .map(move |subset| fixed | subset)
}
