//! The tables of a fabric's switches, and who has which priorities in the first.

use crate::Kind;

/// Sorts frames by the port that they come from.
pub const ENTRY: u8 = 0;
/// From a port with hosts: whether the sender is known to be there.
pub const SOURCES: u8 = 1;
/// From another switch: whether it is for a host here.
pub const ARRIVALS: u8 = 2;
/// The first that enforce the policy. They get what this switch's hosts send and what is for them, and deliver the latter.
pub const JUDGE: u8 = 3;

/// On a stock switch: whether the sender may have its IP address.
pub const CLAIMS: u8 = 4;
/// On a stock switch: what passes without a rule.
pub const KINDS: u8 = 5;
/// On a stock switch: the connections that have been allowed. From priority 100 it is the engines'.
pub const CONNECTIONS: u8 = 6;
/// On a stock switch with engines, the first of ten that lead to them.
pub const ENGINES: u8 = 14;
/// On a stock switch, for what has been judged, with its VLAN's tag on.
pub const DELIVER: u8 = 24;

/// For what has been judged, and leaves for other switches with its VLAN's tag on: the switch that its receiver is at, or
/// for a multicast the tree. The next table has the way there.
pub const fn onward(kind: Kind) -> u8 {
    match kind {
        Kind::Stock => 32,
        Kind::Weir | Kind::Engine(_) => 100,
    }
}

/// The lowest of each band of 10,000 priorities in [`ENTRY`]. Below them are the ports' own flows.
pub mod band {
    pub const DISCOVERY: u16 = 50_000;
    pub const CONTROL: u16 = 40_000;
    pub const GUARD: u16 = 30_000;
    pub const ENGINES: u16 = 20_000;
    pub const LEADER: u16 = 10_000;
}
