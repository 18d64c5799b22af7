//! A policy file: reading it, what it means, the flow tables that enforce it, and what can be said about it. No I/O.
//!
//! [`Policy::decide`] is the plain reading of a [`Policy`]. [`compile`] makes flow tables, which a property test holds
//! equal to that reading. Checks and diffs reason about the same conditions, as sets.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod advice;
mod analysis;
mod compile;
mod expect;
pub mod fuzz;
pub mod learn;
mod management;
mod model;
mod parse;
mod reading;
mod site;

pub use advice::{Edit, EditKind, Obstacle, advise};
pub use analysis::*;
pub use compile::{Bits, Budget, Edge, Inspected, Slot, Station, Tables, compile, compile_within, screen};
pub use expect::{Failure, Outcome, Rehearsal};
pub use management::{Admission, MANAGEMENT};
pub use model::*;
pub use parse::{MAX_POLICY_BYTES, mac_name, parse, parse_with, schema, service, service_name};
pub use reading::{Calendar, Decision, Doubt, Ground, Party, Traffic};
pub use site::{Attachment, Role, Segment, Site};
pub use weir_wire::Ranges;
