//! Plans the action cache: for each table, the bits of the key on which its stage depends.

use std::collections::BTreeSet;

use weir_wire::numbers::ether;
use weir_wire::{Field, FlowKey, KEY_WORDS};

use crate::{Action, Rule};

/// Up to this many rules, searching is faster than hashing.
const FEW_RULES: usize = 12;
const MAX_ANSWERS: usize = 16;

/// A table, and the tables that its rules lead to.
pub struct Stage {
    pub worth_caching: bool,
    /// IPv6 has its own, so that its long addresses do not widen the entries of other packets.
    shapes: [Shape; 2],
}

impl Stage {
    #[inline(always)]
    pub fn shape(&self, key: &FlowKey) -> &Shape {
        &self.shapes[usize::from(key.is_ipv6())]
    }
}

/// The layout of cache entries: the masked words of the key, then the answers.
pub struct Shape {
    /// Which of the cache's stores holds them.
    pub store: usize,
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

#[derive(Clone)]
struct Survey {
    rules: usize,
    masks: [[u64; KEY_WORDS]; 2],
    leads_to: BTreeSet<usize>,
}

pub fn plan(rules: &[Rule], tables: usize) -> Vec<Stage> {
    let mut surveys = vec![Survey { rules: 0, masks: [[0; KEY_WORDS]; 2], leads_to: BTreeSet::new() }; tables];
    for rule in rules {
        let survey = &mut surveys[usize::from(rule.table)];
        survey.rules += 1;
        let (kind, kind_mask) = rule.matches.get(Field::EthType);
        let only_ipv6 = (kind, kind_mask) == (ether::IPV6.into(), Field::EthType.ones());
        let maybe_ipv6 = u128::from(ether::IPV6) & kind_mask == kind;
        for (masks, applies) in survey.masks.iter_mut().zip([!only_ipv6, maybe_ipv6]) {
            rule.matches.terms().iter().filter(|_| applies).for_each(|term| masks[usize::from(term.word)] |= term.mask);
        }
        for action in rule.actions.iter().take_while(|action| !action.is_barrier()) {
            if let Action::Resubmit(next) = action {
                survey.leads_to.insert((*next).into());
            }
        }
    }
    (0..tables).map(|table| stage(table, &surveys)).collect()
}

fn stage(table: usize, surveys: &[Survey]) -> Stage {
    let mut reached = vec![table];
    let mut visited = 0;
    while let Some(&from) = reached.get(visited) {
        let new: Vec<usize> = surveys[from].leads_to.iter().copied().filter(|to| !reached.contains(to)).collect();
        reached.extend(new);
        visited += 1;
    }
    let shape = |family: usize| {
        let mut masks = [0; KEY_WORDS];
        for &table in &reached {
            masks.iter_mut().zip(surveys[table].masks[family]).for_each(|(all, mask)| *all |= mask);
        }
        // These decide whether an action that sets a field does anything.
        for (word, bits) in [Field::EthType, Field::IpProto].iter().flat_map(|field| field.spread(u128::MAX)) {
            masks[usize::from(word)] |= bits;
        }
        let masks: Box<[(usize, u64)]> = masks.into_iter().enumerate().filter(|&(_, mask)| mask != 0).collect();
        let words = masks.len() + reached.len().min(MAX_ANSWERS).div_ceil(2);
        Shape { store: 2 * table + family, masks, stride: words.next_multiple_of(if words > 2 { 4 } else { 2 }) }
    };
    let rules: usize = reached.iter().map(|&table| surveys[table].rules).sum();
    Stage { worth_caching: rules > FEW_RULES, shapes: [shape(0), shape(1)] }
}
