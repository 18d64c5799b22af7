//! One switch's place in the preorder towards one destination.
//!
//! Switches are ordered by their [`Position`], and a switch forwards only to neighbours that have told it of a position
//! before the *best* that it has ever had. That one only moves forward, so however old a message is, each hop leads to a
//! switch with an earlier best position. Hence there is no loop, at any moment, and no counting to infinity.
//!
//! A switch whose parents are all gone cannot simply turn to a sibling or a child, which may lead back to it. It
//! deactivates its links, and asks for a new *round*. The wish spreads to the destination, whose answer spreads back and
//! activates the links that are left, each in the direction that is now the shorter. Any position of a newer round is
//! before all of an older one. (Babel, RFC 8966, keeps its routes free of loops by a like condition.)
//!
//! Round 0 is the preorder that the controller has worked out for the whole network.

use std::collections::BTreeMap;

use weir_policy::MAX_SWITCHES;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub round: u64,
    /// The hops to the destination.
    pub rank: u16,
}

impl Position {
    fn is_before(self, other: Self) -> bool {
        self.round > other.round || self.round == other.round && self.rank < other.rank
    }
}

#[derive(Clone, Debug)]
pub struct Preorder {
    is_destination: bool,
    pub newest: u64,
    best: Position,
    /// The neighbours' positions, by the ports of the links that they have activated.
    offers: BTreeMap<u32, Position>,
    /// None while it has no way.
    pub position: Option<Position>,
    /// The ports that it may use, the shortest way first.
    pub ways: Vec<u32>,
}

impl Preorder {
    /// `ranks` are those of the neighbours in round 0, by their ports.
    pub fn new(is_destination: bool, ranks: impl Iterator<Item = (u32, u16)>) -> Self {
        let offers = ranks.map(|(port, rank)| (port, Position { round: 0, rank })).collect();
        let best = Position { round: 0, rank: u16::MAX };
        let mut preorder = Self { is_destination, newest: 0, best, offers, position: None, ways: Vec::new() };
        preorder.settle();
        preorder
    }

    /// Takes a neighbour's word. True if the neighbours are to hear of what has come of it.
    pub fn hear(&mut self, port: u32, newest: u64, position: Option<Position>) -> bool {
        let earlier = match position {
            Some(position) => self.offers.insert(port, position),
            None => self.offers.remove(&port),
        };
        if earlier == position && newest <= self.newest {
            return false;
        }
        let told = (self.newest, self.position);
        self.newest = self.newest.max(newest);
        self.settle();
        told != (self.newest, self.position)
    }

    fn settle(&mut self) {
        if self.is_destination {
            self.position = Some(Position { round: self.newest, rank: 0 });
            return;
        }
        let is_usable = |offer: &Position| offer.is_before(self.best) && usize::from(offer.rank) < MAX_SWITCHES;
        let mut usable = Vec::from_iter(self.offers.iter().filter(|(_, offer)| is_usable(offer)));
        usable.sort_by_key(|(_, offer)| offer.rank);
        self.position = usable.first().map(|&(_, &parent)| Position { rank: parent.rank + 1, ..parent });
        match self.position {
            Some(position) if position.is_before(self.best) => self.best = position,
            // If it has heard of a newer round than its own, that one is on its way.
            None if !self.offers.is_empty() && self.newest == self.best.round => {
                self.newest = self.newest.saturating_add(1);
            }
            _ => {}
        }
        self.ways = usable.iter().filter(|(_, offer)| offer.is_before(self.best)).map(|(port, _)| **port).collect();
    }
}
