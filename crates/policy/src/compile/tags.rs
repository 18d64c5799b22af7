//! Gives large sets a tag, so that one flow can ask for any of their members.
//!
//! Sets that have no member in common share a *field* of the registers, in which each has a number. A value is in at
//! most one set of each field, so its flow can write all the tags that it has, and a thousand groups that do not overlap
//! take ten bits. The sets that save the most flows are served first. One that finds no room is written out instead.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;

use foldhash::HashMap;
use weir_engine::MAX_RULES;

use super::axes::{Block, Family, Piece, TAG_TABLES, TAG_WORDS, View};
use super::layout::{Bits, Sheet};
use super::terms::{SetId, Sets, Term};
use crate::{Axis, Ranges};

/// When sets get tags. The tables do the same either way, which tests check.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// A term of up to this many flows is not worth a lookup. With 0, even a single address gets a tag.
    pub few_flows: usize,
    /// Of the registers.
    pub bits: u32,
}

impl Default for Budget {
    fn default() -> Self {
        Self { few_flows: 8, bits: 64 * TAG_WORDS as u32 }
    }
}

type Words = [Bits; TAG_WORDS];

struct Field {
    axis: Axis,
    /// The last value of each range of its sets, by the first.
    taken: BTreeMap<u128, u128>,
    sets: Vec<SetId>,
}

#[derive(Default)]
pub struct Tags {
    fields: Vec<Field>,
    bits_left: u32,
    /// The flows that it takes to ask for each set.
    costs: Vec<usize>,
    /// The lists that have a tag as a whole.
    unions: HashMap<Vec<SetId>, SetId>,
    tags: HashMap<SetId, Words>,
}

impl Field {
    fn width(sets: usize) -> u32 {
        usize::BITS - sets.leading_zeros()
    }

    fn has_room_for(&self, values: &Ranges) -> bool {
        let last_before = |end: &u128| self.taken.range(..=end).next_back().map(|(_, last)| last);
        values.iter().all(|range| last_before(range.end()).is_none_or(|last| last < range.start()))
    }
}

impl Tags {
    pub fn assign<'t>(sets: &mut Sets, terms: impl Iterator<Item = &'t Term> + Clone, budget: Budget) -> Self {
        let cost = |(axis, values): &(Axis, Ranges)| {
            let views = View::all(*axis);
            // The rest of a term usually tells which one view it needs.
            let each = views.iter().map(|view| view.blocks(&view.split(values).0).count());
            if matches!(axis, Axis::Address(_)) { each.sum() } else { each.max().unwrap_or(0) }
        };
        let mut tags = Self { costs: sets.all.iter().map(cost).collect(), bits_left: budget.bits, ..Self::default() };

        let mut savings: HashMap<SetId, usize> = HashMap::default();
        for term in terms.clone().filter(|term| tags.flows(term) > budget.few_flows) {
            let members = term.choices.iter().flat_map(|(_, choice)| choice);
            let kept = budget.few_flows.min(1);
            members.for_each(|&id| *savings.entry(id).or_default() += tags.costs[id].saturating_sub(kept));
        }
        for id in by_saving(savings) {
            tags.place(sets, id);
        }

        let mut savings: HashMap<(Axis, &[SetId]), usize> = HashMap::default();
        for term in terms.filter(|term| tags.flows(term) > budget.few_flows) {
            for (axis, choice) in term.choices.iter().filter(|(_, choice)| choice.len() > 1) {
                *savings.entry((*axis, choice)).or_default() += tags.flows(term) - tags.flows(term) / choice.len();
            }
        }
        // A list overlaps its members and most other lists, so it tends to take a field of its own.
        for (axis, choice) in by_saving(savings).take(tags.bits_left as usize) {
            if sets.is_full() {
                break;
            }
            let id = sets.id(axis, sets.union(choice));
            tags.costs.resize(sets.all.len(), usize::MAX);
            if tags.costs[id] == 1 || tags.place(sets, id) {
                tags.unions.insert(choice.into(), id);
            }
        }
        tags.lay_out();
        tags
    }

    /// About how many flows a term takes.
    pub fn flows(&self, term: &Term) -> usize {
        let each = term.choices.iter().map(|(_, choice)| self.members(choice).iter().map(|&id| self.costs[id]).sum());
        each.fold(1, usize::saturating_mul)
    }

    fn members<'c>(&'c self, choice: &'c [SetId]) -> &'c [SetId] {
        self.unions.get(choice).map_or(choice, std::slice::from_ref)
    }

    fn place(&mut self, sets: &Sets, id: SetId) -> bool {
        let ((axis, values), left) = (&sets.all[id], self.bits_left);
        let growth = |field: &Field| Field::width(field.sets.len() + 1) - Field::width(field.sets.len());
        let fits = |field: &Field| field.axis == *axis && growth(field) <= left && field.has_room_for(values);
        let at = match self.fields.iter().position(fits) {
            Some(at) => at,
            None if left == 0 => return false,
            None => {
                self.fields.push(Field { axis: *axis, taken: BTreeMap::new(), sets: Vec::new() });
                self.fields.len() - 1
            }
        };
        let field = &mut self.fields[at];
        self.bits_left -= growth(field);
        field.taken.extend(values.iter().map(|range| range.into_inner()));
        field.sets.push(id);
        self.costs[id] = 1;
        true
    }

    fn lay_out(&mut self) {
        self.fields.sort_by_key(|field| field.axis);
        let mut offset = 0;
        for field in &self.fields {
            let width = Field::width(field.sets.len());
            for (&id, number) in field.sets.iter().zip(1u64..) {
                let mut words = Words::default();
                for bit in 0..width {
                    let (word, shift) = ((offset + bit) as usize / 64, (offset + bit) % 64);
                    words[word] = words[word].and(Bits { value: (number >> bit & 1) << shift, mask: 1 << shift });
                }
                self.tags.insert(id, words);
            }
            offset += width;
        }
    }

    /// The matches, any of which says that a value is in one of the sets.
    pub fn pieces(&self, sets: &Sets, choice: &[SetId]) -> Vec<Piece> {
        let mut pieces = Vec::new();
        for &id in self.members(choice) {
            let (axis, values) = &sets.all[id];
            if let Some(&tags) = self.tags.get(&id) {
                // That spares the rule a flow for the service in the other version.
                let is_ipv4 = || values.iter().take(1).chain(values.iter().next_back()).collect::<Ranges>();
                let is_ipv4 = matches!(axis, Axis::Address(_)) && is_ipv4().without(&Axis::ipv4()).is_empty();
                pieces.push(Piece { tags, family: is_ipv4.then_some(Family::V4), ..Piece::default() });
                continue;
            }
            for view in View::all(*axis) {
                pieces.extend(view.blocks(&view.split(values).0).map(|block| view.piece(block)));
            }
        }
        pieces
    }

    /// The table of each axis that has tags.
    pub fn write(&self, sets: &Sets, sheet: &mut Sheet) {
        for (axis, table) in TAG_TABLES {
            let tagged = self.fields.iter().filter(|field| field.axis == axis).flat_map(|field| &field.sets);
            let tagged: Vec<(&Ranges, &Words)> = tagged.map(|id| (&sets.all[*id].1, &self.tags[id])).collect();
            let masks = std::array::from_fn(|word| tagged.iter().fold(0, |all, (_, tag)| all | tag[word].mask));
            let next = sheet.goto_after(table);
            for view in View::all(axis).into_iter().filter(|_| !tagged.is_empty()) {
                for (block, values) in tag_blocks(view, &tagged) {
                    sheet.add(table, 128 - block.1, view.piece(block), writes(&values, &masks) + &next);
                }
            }
        }
    }
}

fn by_saving<K: Ord>(savings: HashMap<K, usize>) -> impl Iterator<Item = K> {
    let mut savings: Vec<_> = savings.into_iter().map(|(key, saving)| (Reverse(saving), key)).collect();
    savings.sort_unstable();
    savings.into_iter().filter(|(saving, _)| saving.0 > 0).map(|(_, key)| key)
}

/// The tags of each block, for a table in which the smallest block wins. Aligned blocks nest or are apart, so each
/// has what the block around it has, changed by its own sets. A set of nearly everything is given by its holes.
fn tag_blocks(view: View, tagged: &[(&Ranges, &Words)]) -> Vec<(Block, [u64; TAG_WORDS])> {
    // Within a block, holes come before members, which may be in the same field.
    let mut changes = Vec::new();
    for &(values, tag) in tagged {
        let (inside, outside) = view.split(values);
        // Each block is a flow, so a policy with more is refused whatever they are.
        let members: Vec<Block> = view.blocks(&inside).take(MAX_RULES + 1).collect();
        if view.blocks(&outside).take(members.len()).count() < members.len() {
            changes.push((view.root(), true, tag));
            changes.extend(view.blocks(&outside).map(|block| (block, false, tag)));
        } else {
            changes.extend(members.into_iter().map(|block| (block, true, tag)));
        }
    }
    changes.sort_unstable_by_key(|&((start, open), is_member, _)| (start, Reverse(open), is_member));
    let (mut blocks, mut around) = (vec![(view.root(), [0; TAG_WORDS])], vec![0]);
    for (block, is_member, tag) in changes {
        let holds = |(start, open): Block| (start ^ block.0).checked_shr(open).unwrap_or(0) == 0;
        while around.pop_if(|at| !holds(blocks[*at].0)).is_some() {}
        let mut at = around.last().copied().unwrap_or(0);
        if blocks[at].0 != block {
            blocks.push((block, blocks[at].1));
            at = blocks.len() - 1;
            around.push(at);
        }
        for (word, bits) in blocks[at].1.iter_mut().zip(tag) {
            *word = *word & !bits.mask | if is_member { bits.value } else { 0 };
        }
    }
    blocks
}

/// Zeros are written too, since a segment that is tried as a reply comes through a second time.
fn writes(values: &[u64; TAG_WORDS], masks: &[u64; TAG_WORDS]) -> String {
    let used = values.iter().zip(masks).enumerate().filter(|(_, (_, mask))| **mask != 0);
    used.fold(String::new(), |mut actions, (word, (&value, &mask))| {
        let _ = write!(actions, "set_field:{}->xreg{word},", Bits { value, mask });
        actions
    })
}
