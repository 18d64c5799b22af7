//! Suricata and Snort 2 rules: reading them, and matching them against connections.
//!
//! `language` turns lines into the rules of `rule`. `set` tunes them and builds the prefilter and the index, which all
//! workers share. `matcher` is what runs for each packet.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

pub mod fuzz;
pub mod hyperscan;
mod language;
mod matcher;
mod pcre;
mod rig;
mod rule;
mod set;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use weir_protocols::Direction;
use weir_wire::{Packet, Tuple};

pub use language::Tuning;
pub use matcher::{Flow, Matcher};
pub use set::RuleSet;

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
#[error("{}:{line}: {keyword}: {message}", language::safe(file))]
pub struct Refusal {
    pub file: Arc<str>,
    pub line: u32,
    pub sid: Option<u32>,
    pub keyword: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Alert,
    Drop,
    /// Drop, and tell the sender.
    Reject,
    Pass,
}

#[derive(Clone, Debug, Default)]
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
