//! Flow tables, connections and actions. No I/O: frames and the time go in, and outputs and events come out.
//!
//! [`Rule`]s compile into an immutable [`Pipeline`]. A [`Switch`] holds what threads share, and each thread drives one
//! [`Worker`], which runs batches of frames through the pipeline and fills an [`Outbox`]. A reload builds a new
//! pipeline and [installs](Worker::install) it, and [`Tables`] derives one from the last by single edits. The
//! [`security`] module is where detectors plug in.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod action;
mod action_set;
pub mod balance;
pub mod budget;
mod by_id;
mod cache;
pub mod classifier;
mod clock;
mod connections;
mod docket;
mod drops;
mod event;
mod folding;
mod fragments;
pub mod groups;
mod hash;
mod holder;
mod install;
mod journal;
mod judgement;
pub mod learn;
mod learning;
mod lending;
mod lessons;
mod matching;
pub mod meters;
mod neighbours;
mod note;
mod outbox;
mod owner;
mod petitions;
mod pipeline;
mod quarantine;
pub mod queues;
mod reason;
mod revocation;
mod route;
mod rule;
mod run;
pub mod security;
mod shared;
mod shortcuts;
mod slices;
mod stats;
mod switch;
mod tables;
mod tap;
pub mod tier;
mod tokens;
mod trace;
mod upcall;
mod uplinks;
mod worker;

pub use action::{Action, Ct, Discovery, Nat, NatRange, Normal, Routing, ct_state, port};
pub use clock::{MINUTES_IN_WEEK, Zone, minute_of_week};
pub use connections::{BUILT_IN_MARK, Connection, Entrance, Handle, Phase, Record, Side, Terms, Window};
pub use event::{Alert, Bulletin, Ending, Event, Exchange, Flow, Handshake, Health, Limit, Signature};
pub use holder::Holder;
pub use judgement::{Decision, Judgement, Outcome, Ruling, Scope, Whereabouts};
pub use matching::{Match, Term};
pub use neighbours::{MAX_NEIGHBOURS, Neighbour, Neighbours};
pub use note::Note;
pub use outbox::{Destination, Outbox, Parcel};
pub use pipeline::{BuildError, MAX_RULES, Pipeline, Rules};
pub use quarantine::{MAX_QUARANTINED, Quarantine, Sentence};
pub use reason::{Reason, Tally};
pub use rule::{Entries, Life, Origin, Rule};
pub use run::reject::refusal;
pub use stats::{Stats, Traffic};
pub use switch::{Caching, MAX_CONNECTIONS, MAX_WORKERS, Ports, Settings, Switch};
pub use tables::{Removal, Removed, Tables};
pub use tap::{Seen, Tap};
pub use tokens::{Rate, Tokens};
pub use trace::{Assumed, Trace, Verdict};
pub use upcall::{Audience, Cause, Controller, PacketIn, PacketOut, PortConfig, TableCounters, Upcall};
pub use uplinks::{Candidate, LinkChoice, MAX_CANDIDATES, Uplink};
pub use worker::{BATCH, Worker};

/// All times and durations are in nanoseconds.
pub const SECOND: u64 = 1_000_000_000;

/// The deadline of something that is not waiting for anything.
pub const NEVER: u64 = u64::MAX;
