//! The steps of a [trace](crate::Trace).

use std::net::{IpAddr, SocketAddr};

use weir_facts::Facts;
use weir_wire::build::Mac;
use weir_wire::{Detour, Slice, Tuple};

use crate::learn::Proposal;
use crate::security::Policy;
use crate::{Action, Reason, Ruling, groups, meters};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Note {
    /// `rule` is a number in [`Pipeline::rules`], or None for a miss.
    Lookup {
        table: u8,
        rule: Option<u32>,
    },
    /// The lookup before has satisfied this conjunction, with these rules.
    Conjunction {
        id: u32,
        clauses: Vec<u32>,
    },
    /// This rule goes on with its actions, after one of them has run another table.
    Resumed {
        rule: u32,
    },
    /// A rule in this table needs a header that the packet lacks, or facts that do not hold for it.
    Undecidable {
        table: u8,
    },
    Tracked {
        zone: u16,
        state: u8,
        invalid: Option<Reason>,
        committed: bool,
    },
    /// What `exec` has left in the connection. It comes before the note of its `ct()`.
    Marked {
        mark: u32,
        label: u128,
    },
    /// By `move` or `pop`.
    Loaded {
        to: Slice,
        value: u128,
    },
    Pushed {
        from: Slice,
        value: u128,
    },
    /// What follows happens to a copy.
    Cloned,
    Exited,
    /// The next lookup sees this port, or the tuple with which the connection began.
    Disguised {
        in_port: Option<u32>,
        original: bool,
    },
    Learns {
        proposal: Proposal,
        is_known: bool,
    },
    /// The timeouts that `fin_timeout` gives its rule.
    Shortened {
        idle: u16,
        hard: u16,
    },
    /// What is known of the packet's connection, with what the packet has taught.
    Known(Facts),
    /// `balance()` chose this backend, when `available` of the pool's `backends` took new connections.
    Balanced {
        backend: SocketAddr,
        available: usize,
        backends: usize,
    },
    /// NAT gave the packet this tuple. It comes before the note of its `ct()`.
    Translated(Tuple),
    Inspected {
        action: &'static str,
        policy: Policy,
        quarantines: bool,
        fired: bool,
        blind: Option<Reason>,
    },
    /// `next_hop()` wanted the MAC address for this one. If it is not known, a real packet would wait for it.
    NextHop {
        address: IpAddr,
        mac: Option<Mac>,
    },
    /// What `choose_link()` made of the ports that counted, each of which comes with whether it is usable.
    Link {
        port: Option<u32>,
        next_hop: Option<Mac>,
        is_hashed: bool,
        candidates: Vec<(u32, bool)>,
    },
    /// `ct_end` found a connection to end.
    Ended,
    /// `sec_quarantine()` stopped it because of this host.
    Quarantined(IpAddr),
    /// `normal(table)` goes on for this port.
    Switched {
        port: u32,
        is_flooded: bool,
    },
    Clock {
        minute: u16,
    },
    /// What `route()` has left of the TTL, the MSS if it has lowered that, and the MTU if it will leave in fragments.
    Routed {
        ttl: u8,
        mss: Option<u16>,
        fragmented_to: Option<u16>,
    },
    /// The frame with which `reject` or `route()` tells the sender of a drop.
    Answered {
        port: u32,
        frame: Vec<u8>,
    },
    /// Later outputs wait in this queue.
    Queue(u32),
    /// What is sent from now on goes through a service chain first.
    Chain(Detour),
    /// The frame as it left.
    Sent {
        port: u32,
        frame: Vec<u8>,
    },
    /// A group runs this bucket, or has none to run.
    Bucket {
        group: u32,
        kind: groups::Kind,
        bucket: Option<u32>,
    },
    /// No band means that the packet is within the meter's rates.
    Metered {
        meter: u32,
        band: Option<meters::Band>,
    },
    /// The action set runs, in this order.
    ActionSet(Vec<Action>),
    NotSent(Reason),
    /// A `verdict()`, with the reason that it has by default.
    Judged(Ruling),
}
