//! Sets of addresses or of ports.

/// Inclusive ranges in order, none of which touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ranges(Vec<(u128, u128)>);

impl Ranges {
    pub fn new(mut ranges: Vec<(u128, u128)>) -> Self {
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        Self(ranges)
    }

    pub fn list(&self) -> &[(u128, u128)] {
        &self.0
    }

    #[inline]
    pub fn has(&self, value: u128) -> bool {
        self.0.get(self.0.partition_point(|range| range.1 < value)).is_some_and(|range| range.0 <= value)
    }

    pub fn size(&self) -> u128 {
        self.0.iter().fold(0u128, |size, (low, high)| size.saturating_add(high - low).saturating_add(1))
    }

    pub fn without(&self, other: &Self) -> Self {
        Self::new([self.complement().0, other.0.clone()].concat()).complement()
    }

    fn complement(&self) -> Self {
        let (mut gaps, mut next) = (Vec::new(), Some(0));
        for &(low, high) in &self.0 {
            gaps.extend(next.filter(|&next| next < low).map(|next| (next, low - 1)));
            next = high.checked_add(1);
        }
        gaps.extend(next.map(|next| (next, u128::MAX)));
        Self(gaps)
    }
}
