//! A link's next hop in one IP version: when to ask for it, and when to announce the link's own address.
//!
//! Its MAC address is kept through an outage, so that pings go on. Questions go on too, and often: the next hop has
//! forgotten weir's address by then, and learns it from the first that gets through.

use std::time::{Duration, Instant};

use weir_policy::LinkEnds;
use weir_wire::build::{BROADCAST, Mac};

/// Between questions, on a link that works, while nothing else shows that the next hop is there.
const REFRESH: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_secs(1);
/// After so many unanswered on a link that works, this IP version is not carried.
const MAX_MISSES: u8 = 3;
/// The least time between questions to everyone.
const BROADCAST_GAP: Duration = Duration::from_millis(250);
const ANNOUNCEMENTS: u8 = 3;

pub struct Neighbour {
    pub ends: LinkEnds,
    pub mac: Option<Mac>,
    /// When it was last heard or asked, and whether that was heard. None if a question is due at once.
    last: Option<(Instant, bool)>,
    last_broadcast: Option<Instant>,
    misses: u8,
    /// How many are left, and when the next is due.
    announcements: (u8, Instant),
}

impl Neighbour {
    pub fn new(ends: LinkEnds, mac: Option<Mac>, now: Instant) -> Self {
        Self { ends, mac, last: None, last_broadcast: None, misses: 0, announcements: (ANNOUNCEMENTS, now) }
    }

    /// For traffic.
    pub fn next_hop(&self) -> Option<Mac> {
        self.mac.filter(|_| self.misses < MAX_MISSES)
    }

    pub fn confirm(&mut self, now: Instant) {
        (self.last, self.misses) = (Some((now, true)), 0);
    }

    /// `haste` is the interval of the link's pings, if the link does not work.
    pub fn deadline(&self, haste: Option<Duration>) -> Option<Instant> {
        let (left, announcement) = self.announcements;
        self.next_question(haste).into_iter().chain((left > 0).then_some(announcement)).min()
    }

    /// Where a question is to go, if one is due.
    pub fn poll_question(&mut self, haste: Option<Duration>, now: Instant) -> Option<Mac> {
        if self.next_question(haste).is_some_and(|due| now < due) {
            return None;
        }
        let was_heard = self.last.is_some_and(|(_, was_heard)| was_heard);
        if haste.is_none() && self.last.is_some() && !was_heard {
            self.misses = self.misses.saturating_add(1);
        }
        self.last = Some((now, false));
        let may_broadcast = self.last_broadcast.is_none_or(|last| last + BROADCAST_GAP <= now);
        self.mac.filter(|_| was_heard || !may_broadcast).or_else(|| {
            self.last_broadcast = Some(now);
            Some(BROADCAST)
        })
    }

    pub fn poll_announcement(&mut self, now: Instant) -> bool {
        let (left, due) = self.announcements;
        let is_due = left > 0 && due <= now;
        if is_due {
            self.announcements = (left - 1, now + RETRY);
        }
        is_due
    }

    fn next_question(&self, haste: Option<Duration>) -> Option<Instant> {
        let (last, was_heard) = self.last?;
        let interval = match (haste, was_heard) {
            (None, true) => REFRESH,
            (None, false) => RETRY,
            (Some(_), _) if was_heard || self.mac.is_none() => BROADCAST_GAP,
            (Some(haste), _) => haste.min(RETRY),
        };
        Some(last + interval)
    }
}
