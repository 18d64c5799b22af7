//! Multipath TCP, versions 0 (RFC 6824) and 1 (RFC 8684).

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

pub mod fuzz;
mod key;
mod options;

pub use key::{Key, Version};
pub use options::{Capable, Join, Mapping, Options, Sequence};
