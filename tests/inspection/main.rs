//! What weir reads in packets, through the real binary: patterns, signatures, applications, identities and MPTCP.

#[path = "../support/desk.rs"]
mod desk;
mod dpi;
mod facts;
#[path = "../../crates/facts/tests/identities/frames.rs"]
#[expect(dead_code, reason = "the crate's tests use the rest")]
mod frames;
mod identities;
#[path = "../support/messages.rs"]
mod messages;
mod mptcp;
mod replay;
mod signatures;
#[path = "../support/switch.rs"]
mod switch;
