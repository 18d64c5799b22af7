//! One memory budget for the tables of all detectors. Each has a limit of its own too, but there may be very many.

use std::sync::atomic::{AtomicUsize, Ordering};

/// What a table may hold without asking, so that none is ever starved.
const FREE_BYTES: usize = 4 << 10;

static UNLEASED_BYTES: AtomicUsize = AtomicUsize::new(1 << 30);

/// A table's share of the budget. It goes back when this is dropped.
#[derive(Default)]
pub struct Lease(usize);

impl Lease {
    /// Whether the table may hold so much. The lease grows in steps, so the shared counter is seldom touched.
    #[inline]
    pub fn covers(&mut self, bytes: usize) -> bool {
        bytes <= FREE_BYTES + self.0 || self.grow(bytes + bytes / 4 - self.0)
    }

    /// Gives back what a table that now holds so much does not need.
    pub fn shrink_to(&mut self, bytes: usize) {
        let spare = self.0.saturating_sub(bytes);
        if spare > 0 {
            self.0 -= spare;
            UNLEASED_BYTES.fetch_add(spare, Ordering::Relaxed);
        }
    }

    #[cold]
    fn grow(&mut self, bytes: usize) -> bool {
        let taken = UNLEASED_BYTES.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(bytes));
        taken.inspect(|_| self.0 += bytes).is_ok()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
