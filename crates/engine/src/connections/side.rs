//! The ends of a connection, and how far it has come.

use weir_facts::Direction;

/// An end of a connection. The first is the one that started it, as far as could be told when it was first seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Side {
    #[default]
    First,
    Second,
}

impl Side {
    pub const BOTH: [Side; 2] = [Side::First, Side::Second];

    #[inline(always)]
    pub fn other(self) -> Self {
        if self == Side::First { Side::Second } else { Side::First }
    }

    /// The way that its packets go, if the first side is the client.
    #[inline]
    pub fn direction(self) -> Direction {
        if self == Side::First { Direction::ToServer } else { Direction::ToClient }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Only TCP packets that cannot start a connection have been seen.
    Stray,
    /// There has been no answer, or the TCP handshake is not complete.
    Opening,
    Established,
    /// There has been a FIN, and not yet an acknowledged one from both ends.
    Closing,
    Closed,
    Reset,
}

impl Phase {
    pub fn is_over(self) -> bool {
        matches!(self, Phase::Closed | Phase::Reset)
    }

    pub fn name(self) -> &'static str {
        match self {
            Phase::Stray => "stray",
            Phase::Opening => "opening",
            Phase::Established => "established",
            Phase::Closing => "closing",
            Phase::Closed => "closed",
            Phase::Reset => "reset",
        }
    }
}
