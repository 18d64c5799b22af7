//! The steps of a trace.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Link, Passage};
use crate::known::Known;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum Step {
    /// No rule means a miss.
    Lookup {
        table: u8,
        rule: Option<Entry>,
    },
    /// Back at an earlier rule, for the rest of its actions.
    Resume {
        table: u8,
        rule: Entry,
    },
    /// The lookup before has satisfied this conjunction, with these rules.
    Conjunction {
        id: u32,
        clauses: Vec<Entry>,
    },
    Undecidable {
        table: u8,
    },
    Ct {
        zone: u16,
        state: String,
        committed: bool,
        invalid: Option<String>,
    },
    /// What `exec` leaves in the connection. The label is in hexadecimal.
    Exec {
        mark: u32,
        label: String,
    },
    /// What `move` or `pop` writes, in hexadecimal.
    Load {
        field: String,
        value: String,
    },
    Push {
        field: String,
        value: String,
    },
    /// What follows happens to a copy.
    Clone,
    Exit,
    /// The next lookup sees this port, or the tuple with which the connection began.
    Resubmit {
        in_port: Option<u32>,
        ct: bool,
    },
    /// The rule is in flow syntax.
    Learn {
        rule: String,
        known: bool,
    },
    FinTimeout {
        idle_timeout: u16,
        hard_timeout: u16,
    },
    Facts {
        app_proto: String,
        #[serde(flatten)]
        known: Box<Known>,
    },
    Balance {
        backend: String,
        available: usize,
        backends: usize,
    },
    Nat {
        tuple: String,
    },
    Inspect {
        action: String,
        policy: String,
        fired: bool,
        uninspected: Option<String>,
    },
    /// No MAC address means that the packet would wait for one.
    NextHop {
        address: String,
        mac: Option<String>,
    },
    /// What `choose_link()` made of the links that counted. None is chosen if none is usable.
    Link {
        chosen: Option<Link>,
        next_hop: Option<String>,
        /// By a hash of the connection, and not the first.
        hashed: bool,
        candidates: Vec<Link>,
    },
    CtEnd,
    Quarantined {
        address: String,
    },
    /// `normal(table)` goes on for this port.
    Normal {
        port: u32,
        flooded: bool,
    },
    /// Later outputs wait in this queue, if their port has it.
    Queue {
        queue: u32,
    },
    /// Later outputs go through a service chain first, whose functions a trace does not run. Only a policy has chains.
    Chain {
        id: u16,
        reverse: bool,
        chain: Option<Passage>,
    },
    Clock {
        minute_of_week: u16,
    },
    /// The TTL that is left, the MSS if it was lowered, and the MTU if the packet will leave in fragments.
    Route {
        ttl: u8,
        mss: Option<u16>,
        fragmented_to: Option<u16>,
    },
    /// The answer of `reject`, or the error of `route`.
    Reject {
        port: u32,
        packet: String,
        frame: String,
    },
    Output {
        port: u32,
        changes: Vec<Change>,
        frame: String,
    },
    /// No bucket means that none is live. They are counted from 0.
    Group {
        group: u32,
        kind: String,
        bucket: Option<u32>,
    },
    /// No rate means that the packet is within all bands. A band that does not remark drops.
    Meter {
        meter: u32,
        rate: Option<u32>,
        remark: Option<u8>,
    },
    /// The action set runs, in this order.
    ActionSet {
        actions: Vec<String>,
    },
    NoOutput {
        reason: String,
    },
    Verdict {
        verdict: String,
        rule: Option<String>,
        reason: Option<String>,
    },
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Entry {
    pub file: String,
    pub line: u32,
    pub priority: u16,
    pub cookie: u64,
    pub text: String,
}

/// A field that differs from the frame as it came in. None stands for a header that is not there.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Change {
    pub field: String,
    pub from: Option<String>,
    pub to: Option<String>,
}
