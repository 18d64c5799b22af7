//! Decides when a connection has kept frames waiting for too long, by the control law of RFC 8289.

use crate::SECOND;

/// The wait that is put up with for ever.
pub const TARGET: u64 = SECOND / 200;
/// How long a longer one is put up with.
const INTERVAL: u64 = SECOND / 10;

#[derive(Default)]
pub struct Codel {
    /// Set while frames wait too long.
    next_drop: Option<u64>,
    is_dropping: bool,
    drops: u32,
    last_drop: u64,
}

impl Codel {
    /// Whether to drop the frame whose turn it is.
    pub fn drops(&mut self, is_late: bool, now: u64) -> bool {
        if !is_late {
            (self.next_drop, self.is_dropping) = (None, false);
            return false;
        }
        let due = *self.next_drop.get_or_insert(now + INTERVAL);
        if now < due {
            return false;
        }
        let since = if self.is_dropping { due } else { now };
        self.drops = match self.is_dropping {
            true => self.drops.saturating_add(1),
            // What was needed a moment ago is a better guess than starting afresh.
            false if now.saturating_sub(self.last_drop) < 16 * INTERVAL => (self.drops / 2).max(1),
            false => 1,
        };
        self.next_drop = Some(since + (INTERVAL as f64 / f64::from(self.drops).sqrt()) as u64);
        (self.is_dropping, self.last_drop) = (true, now);
        true
    }
}
