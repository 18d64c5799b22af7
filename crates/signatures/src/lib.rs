//! Suricata and Snort 2 rules: reading them, and matching them against connections.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
#![allow(unused_variables)]

pub mod fuzz;

use std::sync::Arc;

pub use weir_protocols::Direction;
use weir_wire::{Packet, Tuple};

/// A file, with the name that messages give it.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub name: &'a str,
    pub bytes: &'a [u8],
}

/// Keeps compiled prefilters. What it gives back may be stale or damaged.
pub trait Cache {
    /// A key is made of letters, digits and dashes.
    fn get(&mut self, key: &str) -> Option<Vec<u8>>;
    fn put(&mut self, key: &str, bytes: &[u8]);
}

/// A line that is not understood. It displays as `file:line: keyword: message`, safe for a terminal.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}:{line}: {keyword}: {message}")]
pub struct Refusal {
    pub file: Arc<str>,
    pub line: u32,
    pub sid: Option<u32>,
    pub keyword: String,
    pub message: String,
}

/// A site's changes to a rule set: variables, and what to disable, drop and suppress.
#[derive(Clone, Debug, Default)]
pub struct Tuning {}

impl Tuning {
    pub fn parse(source: Source) -> Result<Self, Refusal> {
        Ok(Self {})
    }

    /// How many of a set's enabled rules may be refused: `tolerate 55` or `tolerate 1%`. The default is 2 %.
    pub fn tolerated_refusals(&self, enabled: usize) -> usize {
        enabled / 50
    }

    /// The fewest rules that may replace a set of `before`: `shrink 20%`, which is the default.
    pub fn fewest_after(&self, before: usize) -> usize {
        before - before / 5
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Alert,
    Drop,
    /// Drop, and tell the sender.
    Reject,
    Pass,
}

#[derive(Clone, Debug)]
pub struct Description {
    pub file: Arc<str>,
    pub line: u32,
    pub gid: u32,
    pub sid: u32,
    pub revision: u32,
    pub message: String,
    /// The class's description, as in Suricata's alerts, or empty.
    pub category: String,
    pub severity: u8,
    /// Keys and values, in the rule's order.
    pub metadata: Vec<(String, String)>,
    pub references: Vec<String>,
    /// From the `target` keyword.
    pub target_is_source: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub loaded: usize,
    /// By the tuning. Lines that are commented out do not count.
    pub disabled: usize,
    /// The loaded rules that can drop or reject.
    pub blocking: usize,
}

/// Shared by all workers, with its thresholds.
pub struct RuleSet {}

impl RuleSet {
    /// Fails only if the whole cannot be compiled, or is past a limit.
    pub fn compile(sources: &[Source], tuning: &Tuning, cache: &mut dyn Cache) -> Result<Self, String> {
        Ok(Self {})
    }

    pub fn counts(&self) -> Counts {
        Counts::default()
    }

    pub fn refusals(&self) -> &[Refusal] {
        &[]
    }

    /// Rules are numbered from 0 to the count of the loaded ones.
    pub fn describe(&self, rule: u32) -> Option<Description> {
        None
    }
}

/// What is kept for one connection. It outlives reloads: a matcher of another set goes on with its parsers and, by name,
/// its flowbits.
pub struct Flow {}

impl Flow {
    pub fn new(to_server: Tuple) -> Self {
        Self {}
    }
}

/// A packet, and what the tracker knows of it.
pub struct Context<'a> {
    pub packet: Packet<'a>,
    /// The packet's own.
    pub tuple: Tuple,
    pub now: u64,
    pub direction: Direction,
    /// TCP has done its handshake or was picked up with permission, or anything else has had an answer.
    pub is_established: bool,
    /// Its TCP data has been shown to [`Matcher::stream`], or will be once a gap is filled, or is a plain repeat.
    pub is_in_stream: bool,
    /// It is the last of its direction: a FIN with nothing missing before it, or a valid reset.
    pub ends_stream: bool,
    /// Nothing that outlives the packet may change: this is a trace.
    pub is_rehearsal: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hit {
    pub rule: u32,
    /// Never `Pass`, which the matcher applies by itself.
    pub action: Action,
    /// False if it is only to drop, as under `noalert`, a threshold or a suppression.
    pub alerts: bool,
    /// It matched the stream, an application's data or the addresses alone, so a drop holds for the connection.
    pub is_lasting: bool,
}

/// A cap that kept some data from being inspected in full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// A stream's or a parser's buffer.
    Buffer,
    Decompression,
    /// The work of a regular expression, or of a rule's exact checks.
    Work,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub hits: Vec<Hit>,
    pub limits: Vec<Limit>,
}

/// A rule set on one worker.
pub struct Matcher {}

impl Matcher {
    pub fn new(rules: Arc<RuleSet>) -> Result<Self, String> {
        Ok(Self {})
    }

    /// The next bytes of a TCP stream, or of a Multipath session. What they match is reported with the flow's next
    /// packet, which is nearly always the one that brought them.
    pub fn stream(&mut self, flow: &mut Flow, direction: Direction, bytes: &[u8]) {}

    /// This many bytes of the stream went by unseen.
    pub fn gap(&mut self, flow: &mut Flow, direction: Direction, missing: u64) {}

    /// Called once for each IP packet, after its data has been shown. Adds to `outcome`.
    pub fn packet(&mut self, flow: Option<&mut Flow>, context: &Context, outcome: &mut Outcome) {}

    /// The bare prefilter, for benchmarks: searches bytes for every rule's fast pattern, and counts the finds.
    pub fn prefilter(&mut self, bytes: &[u8]) -> usize {
        0
    }
}
