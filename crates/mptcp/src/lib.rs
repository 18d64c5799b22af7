//! Multipath TCP, versions 0 (RFC 6824) and 1 (RFC 8684): its options, and which subflows make a session.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

pub mod build;
pub mod fuzz;
mod grouping;
mod key;
mod options;

pub use grouping::{Basis, Grouper, Grouping, MAX_PAIRS, MAX_SUBFLOWS, Member, Session, Settings};
pub use key::{Key, Version};
pub use options::{Capable, Join, Mapping, Options, Sequence};
