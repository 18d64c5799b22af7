//! What steering counts, and what it tells the user.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::instances::{Change, FunctionReport};
use crate::Fields;

/// Something that the user is to hear of.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    /// A function broke its profile. These chains, which were parallel, run in sequence until the next reload.
    Caught {
        function: Arc<str>,
        offence: Offence,
        chains: Vec<Arc<str>>,
    },
    /// Another server has a different idea of a chain. If only the graphs differ, the chain goes on in sequence.
    Disagreement {
        chain: Arc<str>,
        server: Arc<str>,
        is_only_graph: bool,
    },
    Instance(Change),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offence {
    /// The fields are named as in a client's packet.
    Writes(Fields),
    WritesOutsideScope(Fields),
    Drops,
    /// It sends packets on that it was not given.
    Adds,
    /// It sends a reset or an ICMP error for a packet that an earlier function beside it may drop.
    Rejects,
}

impl Offence {
    pub fn name(self) -> &'static str {
        match self {
            Self::Writes(_) => "writes",
            Self::WritesOutsideScope(_) => "writes_outside_match",
            Self::Drops => "drops",
            Self::Adds => "adds",
            Self::Rejects => "rejects",
        }
    }

    pub fn fields(self) -> Fields {
        match self {
            Self::Writes(fields) | Self::WritesOutsideScope(fields) => fields,
            Self::Drops | Self::Adds | Self::Rejects => Fields::NONE,
        }
    }
}

impl fmt::Display for Offence {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let fields = self.fields().names().join(", ");
        match self {
            Self::Writes(_) => write!(out, "writes {fields}, which its profile does not allow"),
            Self::WritesOutsideScope(_) => write!(out, "writes {fields} in packets that are outside its match"),
            Self::Drops => out.write_str("drops packets that its profile says it passes"),
            Self::Adds => out.write_str("sends packets that it was not given, and is not opaque"),
            Self::Rejects => out.write_str("rejects packets that an earlier function may drop, and is not stateful"),
        }
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Caught { function, offence, chains } => {
                write!(out, "function {function} {offence}; now in sequence: {}", chains.join(", "))
            }
            Self::Disagreement { chain, server, is_only_graph: true } => {
                write!(out, "server {server} has another plan for chain {chain}, which is now in sequence")
            }
            Self::Disagreement { chain, server, is_only_graph: false } => {
                write!(out, "server {server} defines chain {chain} differently, so packets between the two are dropped")
            }
            Self::Instance(change) => change.fmt(out),
        }
    }
}

/// Counters are those of this switch, and outlast reloads.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub chains: Vec<ChainReport>,
    pub functions: Vec<FunctionStatus>,
    /// Packets that are in a chain now.
    pub packets: usize,
    pub connections: usize,
    #[serde(flatten)]
    pub counters: Counters,
}

#[derive(Clone, Debug, Serialize)]
pub struct ChainReport {
    pub name: String,
    pub is_parallel: bool,
    /// Why it is in sequence although its plan is not.
    pub reason: Option<String>,
    #[serde(flatten)]
    pub counters: ChainCounters,
}

#[derive(Clone, Debug, Serialize)]
pub struct FunctionStatus {
    #[serde(flatten)]
    pub instances: FunctionReport,
    #[serde(flatten)]
    pub counters: FunctionCounters,
}

macro_rules! counters {
    ($($name:ident { $($(#[$doc:meta])* $counter:ident,)* })*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
        pub struct $name {
            $($(#[$doc])* pub $counter: u64,)*
        }

        impl $name {
            pub fn named(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$((stringify!($counter), self.$counter),)*].into_iter()
            }
        }
    )*};
}

counters! {
    Counters {
        /// Frames for a chain that is not configured.
        unknown_chain,
        /// Connections that were forgotten to make room.
        evicted,
        hops_sent,
        hops_received,
        /// Frames from another server that were malformed, did not fit this one's chains, or found no room.
        hops_refused,
    }
    ChainCounters {
        /// Packets that began the chain here, claimed ones too.
        entered,
        /// Replies that went through it before they were judged.
        claimed,
        /// Packets that ended it here.
        left,
        /// Of those that entered a parallel chain, the ones that took it in sequence.
        sequenced,
        merged,
        /// Lost in a function here, or at one that has failed closed.
        dropped,
        /// Refused at a limit on memory.
        overflowed,
        /// Results that could not be merged.
        spoiled,
        /// Given up while waiting for another server or for their turn.
        abandoned,
    }
    FunctionCounters {
        sent,
        returned,
        /// Silence until the timeout.
        timed_out,
        /// Came back after the timeout, and were dropped.
        late,
        /// Waited outside, because a packet that looks the same was inside.
        held,
        /// Packets of its own that were sent on.
        originated,
        /// Frames of its own that belong to no chain.
        strays,
        /// No instance was alive: it failed open, or closed.
        bypassed,
        blocked,
    }
}
