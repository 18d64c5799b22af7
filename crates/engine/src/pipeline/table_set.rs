//! A set of table numbers.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TableSet([u64; 4]);

impl TableSet {
    /// True if it was not there.
    pub fn insert(&mut self, table: u8) -> bool {
        let is_new = !self.contains(table);
        self.0[usize::from(table / 64)] |= 1 << (table % 64);
        is_new
    }

    #[inline]
    pub fn contains(&self, table: u8) -> bool {
        self.0[usize::from(table / 64)] >> (table % 64) & 1 != 0
    }

    pub fn iter(self) -> impl Iterator<Item = u8> {
        let mut left = self.0;
        std::iter::from_fn(move || {
            let at = left.iter().position(|&word| word != 0)?;
            let bit = left[at].trailing_zeros();
            left[at] &= left[at] - 1;
            Some(at as u8 * 64 + bit as u8)
        })
    }

    /// A table and all that it leads to, in any number of steps.
    pub fn reached_from(start: u8, leads_to: impl Fn(u8) -> Self) -> Self {
        let (mut reached, mut open) = (Self::default(), vec![start]);
        reached.insert(start);
        while let Some(table) = open.pop() {
            open.extend(leads_to(table).iter().filter(|&next| reached.insert(next)));
        }
        reached
    }
}
