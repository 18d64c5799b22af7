//! From numbers of cache ways to masks that the hardware takes.
//!
//! Most processors take only one run of bits. So those who have ways of their own get them side by side at one end of
//! what the machine's other tasks may use, and those tasks keep the other end.

/// What the paper leaves for everyone without ways of their own.
const LEAST_SHARED: u32 = 2;

/// The ways of one cache.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ways {
    all: u64,
    from_top: bool,
    pub limits: Limits,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub ways: u32,
    /// The most that can be given away, all together.
    pub spare: u32,
    /// The fewest in a mask.
    pub least: u32,
}

impl Ways {
    /// `all` is the default group's mask. Devices or other groups also fill `contested`, so nobody can have those alone.
    /// None if nothing can be given away.
    pub fn new(all: u64, contested: u64, least: u32) -> Option<Self> {
        let (ways, least, free) = (all.count_ones(), least.max(1), all & !contested);
        if all == 0 || (all >> all.trailing_zeros()).trailing_ones() != ways {
            return None;
        }
        let (low, high) =
            ((free >> all.trailing_zeros()).trailing_ones(), (free << all.leading_zeros()).leading_ones());
        let spare = low.max(high).min(ways.saturating_sub(least.max(LEAST_SHARED)));
        (spare >= least).then_some(Self { all, from_top: high > low, limits: Limits { ways, spare, least } })
    }

    /// The mask of all that have no ways of their own, and that of each of `own`, which is within the limits.
    pub fn masks(&self, own: &[u32]) -> (u64, Vec<u64>) {
        let mut shared = self.all;
        let mut carve = |count: u32| {
            let before = shared;
            shared &= if self.from_top { shared >> count } else { shared << count };
            before ^ shared
        };
        let carved: Vec<_> = own.iter().map(|&count| carve(count)).collect();
        (shared, carved.into_iter().map(|mask| if mask == 0 { shared } else { mask }).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ways_are_carved_from_the_end_that_nobody_else_fills() {
        let masks = |all, contested| Ways::new(all, contested, 1).map(|ways| ways.masks(&[3, 0, 2]));
        assert_eq!(masks(0xfffff, 0xc0000), Some((0xfffe0, vec![0x7, 0xfffe0, 0x18])));
        assert_eq!(masks(0x7ff0, 0x003f), Some((0x03f0, vec![0x7000, 0x03f0, 0x0c00])));
    }

    #[test]
    fn what_is_spare_leaves_a_valid_mask_for_the_rest() {
        for (all, contested, least, spare) in [
            (0xfffff, 0, 0, Some(18)),
            (0xfffff, 0, 3, Some(17)),
            (0x7ff, 0x610, 1, Some(4)),
            (0x7ff, 0x402, 2, None),
            (0x7ff, 0x401, 1, None),
            (0x3, 0, 1, None),
            (0xf0f, 0, 1, None),
            (0, 0, 1, None),
        ] {
            assert_eq!(Ways::new(all, contested, least).map(|ways| ways.limits.spare), spare, "{all:x} {contested:x}");
        }
    }
}
