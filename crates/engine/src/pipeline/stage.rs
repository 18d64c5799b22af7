//! Plans the action cache: for each table, the bits of the key on which its stage depends.

use std::sync::Arc;

use weir_wire::numbers::ether;
use weir_wire::{Field, FlowKey, KEY_WORDS};

use super::TableSet;
use crate::{Action, Rule};

/// Up to this many rules, searching is faster than hashing.
const FEW_RULES: usize = 12;
const MAX_ANSWERS: usize = 16;

/// A table, and the tables that its rules lead to.
pub struct Stage {
    pub worth_caching: bool,
    /// IPv6 has its own, so that its long addresses do not widen the entries of other packets.
    pub shapes: [Shape; 2],
}

impl Stage {
    #[inline(always)]
    pub fn shape(&self, key: &FlowKey) -> &Shape {
        &self.shapes[usize::from(key.is_ipv6())]
    }
}

/// The layout of cache entries: the masked words of the key, then the answers.
#[derive(PartialEq, Eq)]
pub struct Shape {
    /// Which of the cache's stores holds them.
    pub store: usize,
    /// The tables that they answer for.
    pub tables: TableSet,
    masks: Box<[(usize, u64)]>,
    stride: usize,
}

impl Shape {
    #[inline(always)]
    pub fn masked(&self, key: &FlowKey) -> impl Iterator<Item = u64> {
        self.masks.iter().map(|&(word, mask)| key.words()[word] & mask)
    }

    #[inline(always)]
    pub fn key_words(&self) -> usize {
        self.masks.len()
    }

    /// The words of an entry.
    #[inline(always)]
    pub fn stride(&self) -> usize {
        self.stride
    }
}

/// What the stages need to know of one table.
pub struct Outline {
    /// Counted only until they are more than a few.
    rules: usize,
    masks: [[u64; KEY_WORDS]; 2],
    leads_to: TableSet,
}

impl Default for Outline {
    fn default() -> Self {
        Self { rules: 0, masks: [[0; KEY_WORDS]; 2], leads_to: TableSet::default() }
    }
}

impl Outline {
    /// True if that changes it.
    pub fn include(&mut self, rule: &Rule) -> bool {
        let mut has_grown = self.rules <= FEW_RULES;
        self.rules += usize::from(has_grown);
        let (kind, kind_mask) = rule.matches.get(Field::EthType);
        let only_ipv6 = (kind, kind_mask) == (ether::IPV6.into(), Field::EthType.ones());
        let maybe_ipv6 = u128::from(ether::IPV6) & kind_mask == kind;
        for (masks, applies) in self.masks.iter_mut().zip([!only_ipv6, maybe_ipv6]) {
            for term in rule.matches.terms().iter().filter(|_| applies) {
                has_grown |= term.mask & !masks[usize::from(term.word)] != 0;
                masks[usize::from(term.word)] |= term.mask;
            }
        }
        for action in rule.actions.iter().take_while(|action| !action.is_barrier()) {
            if let Action::Resubmit(next) = action {
                has_grown |= self.leads_to.insert(*next);
            }
        }
        has_grown
    }
}

/// `outlines` are by table.
pub fn plan(outlines: &[Outline]) -> Arc<[Stage]> {
    (0..=u8::MAX).take(outlines.len()).map(|table| stage(table, outlines)).collect()
}

fn stage(table: u8, outlines: &[Outline]) -> Stage {
    let outline = |table: u8| outlines.get(usize::from(table));
    let tables = TableSet::reached_from(table, |table| outline(table).map(|it| it.leads_to).unwrap_or_default());
    let reached = || tables.iter().filter_map(outline);
    let shape = |family: usize| {
        let mut masks = [0; KEY_WORDS];
        for outline in reached() {
            masks.iter_mut().zip(outline.masks[family]).for_each(|(all, mask)| *all |= mask);
        }
        // These decide whether an action that sets a field does anything.
        for (word, bits) in [Field::EthType, Field::IpProto].iter().flat_map(|field| field.spread(u128::MAX)) {
            masks[usize::from(word)] |= bits;
        }
        let masks: Box<[(usize, u64)]> = masks.into_iter().enumerate().filter(|&(_, mask)| mask != 0).collect();
        let words = masks.len() + tables.iter().count().min(MAX_ANSWERS).div_ceil(2);
        Shape {
            store: 2 * usize::from(table) + family,
            tables,
            masks,
            stride: words.next_multiple_of(if words > 2 { 4 } else { 2 }),
        }
    };
    let rules: usize = reached().map(|outline| outline.rules).sum();
    Stage { worth_caching: rules > FEW_RULES, shapes: [shape(0), shape(1)] }
}
