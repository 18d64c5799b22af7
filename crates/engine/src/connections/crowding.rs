//! Keeps the last places of a table for those who have not filled it.
//!
//! A quota stops one address, but a host can fill the table from many, with connections that were answered and so never
//! give way. So the last 64th of it is closed to a port that has most of its connections, the last two to such a network,
//! and the last three to such an address. There a *hog* gets a place only from a connection of its own, so it cannot push
//! out the handshakes of others either.
//!
//! Hogs are found by a sample, once the table is nearly full. Until then this costs one comparison.

use super::{Connection, Connections};
use crate::SECOND;
use crate::hash::Keys;
use crate::holder::{Holder, Level};

const PARTS: usize = 64;
const SAMPLE: u64 = 256;
/// A sample holds for this long, or for this many new connections.
const LIFETIME: u64 = SECOND / 10;
const USES: u32 = 1024;

#[derive(Default)]
pub struct Census {
    /// By [`Level`].
    hogs: [Option<Holder>; 3],
    uses_left: u32,
    until: u64,
    taken: u64,
}

impl Connections {
    #[inline(always)]
    pub(super) fn is_crowded(&self) -> bool {
        self.len() >= self.closed_from(Level::Address)
    }

    /// The level at which a newcomer is a hog that has had all that it may.
    pub(super) fn confinement(&mut self, newcomer: Holder, now: u64) -> Option<Level> {
        if self.capacity < PARTS {
            return None;
        }
        if self.census.uses_left == 0 || now >= self.census.until {
            self.take_census(now);
        }
        self.census.uses_left -= 1;
        let is_hog = |level| self.census.hogs[level as usize] == Some(newcomer.at(level));
        Level::ALL.into_iter().find(|&level| is_hog(level) && self.len() >= self.closed_from(level))
    }

    #[inline(always)]
    fn closed_from(&self, level: Level) -> usize {
        self.capacity - self.capacity / PARTS * (Level::ALL.len() - level as usize)
    }

    #[cold]
    fn take_census(&mut self, now: u64) {
        let (keys, taken) = (Keys::from_seed(self.switch.settings.seed), self.census.taken + 1);
        let pick = |number| &self.slots[(keys.word(keys.word(0, number), taken) >> 32) as usize % self.slots.len()];
        let describe = |connection: &Connection| (connection.holder(), connection.can_give_way(now));
        let sample: Vec<_> = (0..SAMPLE).map(pick).filter(|connection| connection.is_live()).map(describe).collect();
        let hogs = Level::ALL.map(|level| hog_in(&sample, level));
        self.census = Census { hogs, uses_left: USES, until: now + LIFETIME, taken };
    }
}

/// Whoever has more than half, unless the others have plenty that can give way: then it is they who flood.
fn hog_in(sample: &[(Holder, bool)], level: Level) -> Option<Holder> {
    // Boyer and Moore's vote, which only a majority is sure to win.
    let vote = |(leader, lead): (Holder, usize), &(holder, _): &(Holder, bool)| match holder.at(level) {
        holder if lead == 0 || holder == leader => (holder, lead + 1),
        _ => (leader, lead - 1),
    };
    let (leader, _) = sample.iter().fold((Holder::default(), 0), vote);
    let others = || sample.iter().filter(|(holder, _)| holder.at(level) != leader);
    let idle = others().filter(|&&(_, can_give_way)| can_give_way).count();
    (others().count() * 2 < sample.len() && idle * 8 < sample.len()).then_some(leader)
}
