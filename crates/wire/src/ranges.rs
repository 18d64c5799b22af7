//! A set of addresses, ports or other numbers, as ranges.

use std::ops::RangeInclusive;

/// The ranges are in order, and neither overlap nor touch, so equal sets compare equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Ranges(Vec<(u128, u128)>);

impl FromIterator<RangeInclusive<u128>> for Ranges {
    fn from_iter<I: IntoIterator<Item = RangeInclusive<u128>>>(ranges: I) -> Self {
        Self::new(ranges.into_iter().filter(|range| !range.is_empty()).map(RangeInclusive::into_inner).collect())
    }
}

impl From<RangeInclusive<u128>> for Ranges {
    fn from(range: RangeInclusive<u128>) -> Self {
        [range].into_iter().collect()
    }
}

impl Ranges {
    /// Each pair is the first and the last of a range.
    pub fn new(mut ranges: Vec<(u128, u128)>) -> Self {
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let joins = next.0 <= kept.1.saturating_add(1);
            if joins {
                kept.1 = kept.1.max(next.1);
            }
            joins
        });
        Self(ranges)
    }

    pub fn list(&self) -> &[(u128, u128)] {
        &self.0
    }

    pub fn size(&self) -> u128 {
        self.0.iter().fold(0u128, |size, (first, last)| size.saturating_add(last - first).saturating_add(1))
    }

    pub fn one(value: u128) -> Self {
        Self(vec![(value, value)])
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = RangeInclusive<u128>> + ExactSizeIterator + Clone {
        self.0.iter().map(|&(first, last)| first..=last)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn first(&self) -> Option<u128> {
        self.0.first().map(|range| range.0)
    }

    pub fn last(&self) -> Option<u128> {
        self.0.last().map(|range| range.1)
    }

    /// The first that is in both.
    pub fn first_in(&self, other: &Self) -> Option<u128> {
        self.overlaps(other).next().map(|range| range.0)
    }

    pub fn is_within(&self, other: &Self) -> bool {
        let around = |first| other.0.get(other.0.partition_point(|range| range.1 < first));
        self.0.iter().all(|&(first, last)| around(first).is_some_and(|range| range.0 <= first && last <= range.1))
    }

    #[inline]
    pub fn contains(&self, value: u128) -> bool {
        self.0.get(self.0.partition_point(|range| range.1 < value)).is_some_and(|range| range.0 <= value)
    }

    pub fn union(&self, other: &Self) -> Self {
        self.iter().chain(other.iter()).collect()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self(self.overlaps(other).collect())
    }

    pub fn meets(&self, other: &Self) -> bool {
        self.overlaps(other).next().is_some()
    }

    pub fn without(&self, other: &Self) -> Self {
        let starts = [Some(0)].into_iter().chain(other.0.iter().map(|range| range.1.checked_add(1)));
        let ends = other.0.iter().map(|range| range.0.checked_sub(1)).chain([Some(u128::MAX)]);
        self.intersection(&Self(starts.zip(ends).filter_map(|(start, end)| start.zip(end)).collect()))
    }

    /// The fewest aligned blocks that make up the set: each one's first number, and how many low bits it leaves open.
    pub fn blocks(&self) -> impl Iterator<Item = (u128, u32)> {
        self.0.iter().flat_map(|&(first, last)| {
            let mut next = Some(first);
            std::iter::from_fn(move || {
                let start = next.filter(|&start| start <= last)?;
                let fits = (last - start).checked_add(1).map_or(u128::BITS, u128::ilog2);
                let open = start.trailing_zeros().min(fits);
                next = 1u128.checked_shl(open).and_then(|size| start.checked_add(size));
                Some((start, open))
            })
        })
    }

    /// Costs little if either set is small.
    fn overlaps<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (u128, u128)> + 'a {
        let (few, many) = if self.0.len() <= other.0.len() { (&self.0, &other.0) } else { (&other.0, &self.0) };
        few.iter().flat_map(|&(first, last)| {
            let near = many.iter().skip(many.partition_point(|range| range.1 < first));
            near.take_while(move |range| range.0 <= last).map(move |range| (range.0.max(first), range.1.min(last)))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Near both ends of the numbers, where arithmetic overflows.
    fn spread(small: u8) -> u128 {
        if small < 16 { small.into() } else { u128::MAX - 31 + u128::from(small) }
    }

    fn sets() -> impl Strategy<Value = Vec<RangeInclusive<u128>>> {
        prop::collection::vec((0..32u8, 0..32u8).prop_map(|(first, last)| spread(first)..=spread(last)), 0..4)
    }

    proptest! {
        #[test]
        fn operations_agree_with_membership(one in sets(), other in sets()) {
            let (a, b): (Ranges, Ranges) = (one.iter().cloned().collect(), other.iter().cloned().collect());
            prop_assert_eq!(a.is_within(&b), a.without(&b).is_empty());
            for value in (0..32).map(spread) {
                let [in_a, in_b] = [&one, &other].map(|set| set.iter().any(|range| range.contains(&value)));
                prop_assert_eq!(a.union(&b).contains(value), in_a || in_b);
                prop_assert_eq!(a.intersection(&b).contains(value), in_a && in_b);
                prop_assert_eq!(a.without(&b).contains(value), in_a && !in_b);
                let blocks = a.blocks().filter(|&(start, open)| (start ^ value).checked_shr(open).unwrap_or(0) == 0);
                prop_assert_eq!(blocks.count(), usize::from(in_a));
            }
        }
    }
}
