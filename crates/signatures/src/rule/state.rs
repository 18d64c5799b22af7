//! What rules remember between packets: bits, counters and thresholds.

use sha2::{Digest, Sha256};

use super::Interval;

/// The hash of a bit's or a counter's name, which means the same in the next rule set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Name(pub u64);

impl Name {
    pub fn new(kind: &str, name: &str) -> Self {
        let digest = Sha256::new().chain_update(kind).chain_update(":").chain_update(name).finalize();
        Self(digest.first_chunk().copied().map_or(0, u64::from_le_bytes))
    }
}

/// Whose bit it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Flow,
    Source,
    Destination,
    /// The two addresses, in either order.
    Pair,
}

#[derive(Debug)]
pub struct Condition {
    pub owner: Owner,
    /// It is enough that one of them is as wanted.
    pub names: Vec<Name>,
    /// None asks that it is not set.
    pub value: Option<Interval>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Set(u32),
    Unset,
    Toggle,
    Add(i64),
}

#[derive(Debug)]
pub struct Effect {
    pub owner: Owner,
    pub name: Name,
    pub change: Change,
    /// How long a host's bit lasts.
    pub seconds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Track {
    Source,
    Destination,
    Both,
    Rule,
    Flow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counting {
    /// The first `count` matches of a period alert.
    Limit,
    /// Each `count`th match does.
    Every,
    /// The `count`th alone does.
    Once,
    /// Those after the `count`th do.
    Beyond,
    /// As `Beyond`, but what counts is distinct source ports, or else destination ports.
    BeyondPorts { of_source: bool },
    /// The `count`th does, and then those whose number has grown by this factor.
    Backoff(u32),
}

#[derive(Clone, Copy, Debug)]
pub struct Threshold {
    pub counting: Counting,
    pub track: Track,
    pub count: u32,
    pub seconds: u32,
}
