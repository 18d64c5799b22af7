//! OpenFlow as people write it: the flow syntax of `ovs-ofctl`. No I/O.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod text;

pub use text::{Error, Errors, parse_flows, printable};
