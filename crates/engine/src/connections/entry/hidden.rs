//! A connection whose packets have gone by unseen, through a [blind tier](crate::tier::Tier::is_blind).
//!
//! Its windows are stale, and it may have ended. Nothing here is asked of a segment that fits them.

use weir_wire::Segment;

use super::Connection;
use crate::Side;

/// How many of a side's packets may set its window anew, once the connection is back. The first may be an old one.
const PACKETS_ADRIFT: u64 = 4;
const NOT_BACK: u64 = u64::MAX;

impl Connection {
    pub(in crate::connections) fn lose_sight(&mut self) {
        self.extras.get_or_insert_default().back_at = Some(Box::new([NOT_BACK; 2]));
    }

    pub(in crate::connections) fn regain_sight(&mut self) {
        if let Some(back_at) = self.extras.as_mut().and_then(|extras| extras.back_at.as_mut()) {
            **back_at = self.traffic.map(|traffic| traffic.packets);
        }
    }

    pub(super) fn was_hidden(&self) -> bool {
        self.back_at().is_some()
    }

    /// It has been silent since it came back, so most likely it has ended unseen.
    pub(in crate::connections) fn seems_over(&self) -> bool {
        self.back_at() == Some(self.traffic.map(|traffic| traffic.packets))
    }

    pub(super) fn is_adrift(&self, side: Side) -> bool {
        let packets = self.traffic(side).packets;
        self.back_at().is_some_and(|back_at| packets.saturating_sub(back_at[side as usize]) < PACKETS_ADRIFT)
    }

    /// For a segment that is outside the windows. True if they have been moved, so that it is worth another try.
    #[cold]
    pub(in crate::connections) fn relearn(&mut self, side: Side, segment: &Segment) -> bool {
        let is_adrift = self.is_adrift(side);
        self.was_hidden() && self.tcp.relearn(side, segment, is_adrift)
    }

    fn back_at(&self) -> Option<[u64; 2]> {
        self.extras.as_ref()?.back_at.as_deref().copied()
    }
}
