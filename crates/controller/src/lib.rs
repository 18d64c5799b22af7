//! One policy over many switches. No I/O and no clock: bytes and the time go in, and bytes come out.
//!
//! The [`Fabric`] is what is known of the network. Each [`Part`] does one job on it: it hears of [`Event`]s, and writes
//! its [`Page`]s of each switch's [`Program`]. What a switch has is then brought to its program by difference, so there
//! is no code for any particular change, and a new master does the same as the old one.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod complaints;
pub mod control;
mod controller;
pub mod discovery;
pub mod engines;
pub mod events;
mod fabric;
pub mod forwarding;
pub mod fuzz;
pub mod guard;
pub mod hosts;
pub mod inquiry;
pub mod judge;
mod kept;
pub mod note;
mod part;
mod parts;
mod plain;
pub mod portal;
mod program;
mod reconcile;
mod records;
mod session;
pub mod shared;
#[cfg(test)]
mod sim;
pub mod stock;
pub mod tables;

pub use controller::*;
pub use fabric::*;
pub use part::*;
pub use program::*;
pub use records::*;
