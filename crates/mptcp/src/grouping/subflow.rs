//! What is known of one subflow.

use weir_wire::Tuple;

use super::lane::Lane;
use crate::Version;

/// Its ends are 0, the source of its tuple, and 1.
#[derive(Default)]
pub struct Subflow {
    pub tuple: Tuple,
    /// The end that opened it, if a handshake shows that.
    pub opener: Option<bool>,
    pub syn: Option<u32>,
    /// It has shown more than an offer, which the server may have ignored.
    pub is_multipath: bool,
    pub is_initial: bool,
    pub version: Option<Version>,
    pub tokens: [Option<u32>; 2],
    pub packets: u64,
    pub bytes: u64,
    /// For each end, the TCP sequence number after its data.
    pub reached: [Option<u32>; 2],
    pub lanes: [Lane; 2],
    /// It is among those of the window.
    pub is_active: bool,
}

/// Two subflows, by their positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Pair {
    pub first: u32,
    pub second: u32,
    /// End 0 of one is end 1 of the other.
    pub is_flipped: bool,
}
