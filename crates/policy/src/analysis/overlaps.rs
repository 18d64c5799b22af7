//! Finds those of many sets of numbers that meet another, without a look at each.
//!
//! The ranges of all sets lie in one array, by their first values. Its middle is the root of a tree, whose halves are
//! the branches. Each entry knows how far its branch reaches, so a search leaves out the branches that cannot meet.

use crate::Ranges;

/// A longer set costs less to ask directly.
const MAX_RANGES_OF_SET: usize = 256;
/// They take 64 bytes each.
const MAX_ENTRIES: usize = 1 << 19;

#[derive(Default)]
pub struct Overlaps {
    entries: Vec<Entry>,
    /// The positions of the sets that have no entries.
    others: Vec<usize>,
}

struct Entry {
    first: u128,
    last: u128,
    /// The highest `last` in its branch.
    reach: u128,
    set: usize,
}

impl Overlaps {
    pub fn new<'a>(sets: impl Iterator<Item = &'a Ranges>) -> Self {
        let (mut entries, mut others) = (Vec::new(), Vec::new());
        for (set, ranges) in sets.map(Ranges::list).enumerate() {
            if ranges.len() > MAX_RANGES_OF_SET || entries.len() > MAX_ENTRIES {
                others.push(set);
            } else {
                entries.extend(ranges.iter().map(|&(first, last)| Entry { first, last, reach: last, set }));
            }
        }
        entries.sort_unstable_by_key(|entry| entry.first);
        note_reach(&mut entries);
        Self { entries, others }
    }

    /// In order, the positions of all sets that meet `values`, and perhaps of some long ones that do not. None if the
    /// search needs more than the `visits` that are left, since it is then cheaper to ask each set.
    pub fn candidates(&self, values: &Ranges, visits: &mut usize) -> Option<Vec<usize>> {
        let mut found = self.others.clone();
        search(&self.entries, values.list(), visits, &mut found)?;
        found.sort_unstable();
        found.dedup();
        Some(found)
    }
}

fn note_reach(branch: &mut [Entry]) -> u128 {
    let (low, [middle, high @ ..]) = branch.split_at_mut(branch.len() / 2) else { return 0 };
    middle.reach = middle.last.max(note_reach(low)).max(note_reach(high));
    middle.reach
}

fn search(branch: &[Entry], wanted: &[(u128, u128)], visits: &mut usize, found: &mut Vec<usize>) -> Option<()> {
    let (low, [middle, high @ ..]) = branch.split_at(branch.len() / 2) else { return Some(()) };
    let wanted = between(wanted, branch[0].first, middle.reach);
    if wanted.is_empty() {
        return Some(());
    }
    *visits = visits.checked_sub(1)?;
    found.extend((!between(wanted, middle.first, middle.last).is_empty()).then_some(middle.set));
    search(low, wanted, visits, found)?;
    search(high, wanted, visits, found)
}

/// The ranges that have a value from `first` to `last`.
fn between(ranges: &[(u128, u128)], first: u128, last: u128) -> &[(u128, u128)] {
    let later = &ranges[ranges.partition_point(|range| range.1 < first)..];
    &later[..later.partition_point(|range| range.0 <= last)]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn set() -> impl Strategy<Value = Ranges> {
        let range = (0..200u128, prop_oneof![0..3u128, 0..100u128]).prop_map(|(first, more)| first..=first + more);
        prop::collection::vec(range, 0..4).prop_map(Ranges::from_iter)
    }

    proptest! {
        #[test]
        fn it_finds_what_a_look_at_each_finds(sets in prop::collection::vec(set(), 0..30), values in set()) {
            let meeting = Vec::from_iter((0..sets.len()).filter(|&at| sets[at].meets(&values)));
            prop_assert_eq!(Overlaps::new(sets.iter()).candidates(&values, &mut 1000), Some(meeting));
        }
    }

    #[test]
    fn a_search_among_ten_thousand_looks_at_few_and_leaves_long_sets_to_its_caller() {
        let long = (0..=MAX_RANGES_OF_SET as u128).map(|at| 2 * at..=2 * at).collect();
        let sets = Vec::from_iter((0..10_000).map(Ranges::one).chain([long]));
        let overlaps = Overlaps::new(sets.iter());
        assert_eq!(overlaps.candidates(&Ranges::one(7_000), &mut 14), Some(vec![7_000, 10_000]));
        assert_eq!(overlaps.candidates(&(0..=9_000).into(), &mut 1000), None);
    }
}
