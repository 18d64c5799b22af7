//! Sharing out processors and cache (Durner, *Fine-grained Isolation and Filtering*, chapter 5).
//!
//! [`assign`] puts workers and functions on the processors next to the NICs. A [`Scheduler`] then says how many ways of
//! a last-level cache each of them has to itself, and [`Ways`] turns those numbers into masks.

mod assignment;
mod ids;
#[cfg(test)]
mod model;
mod scheduler;
mod topology;
mod ways;

pub use assignment::{Demand, Grant, assign};
pub use ids::{Ids, IdsError};
pub use scheduler::{Reading, Scheduler};
pub use topology::{Cpu, Node, Topology};
pub use ways::{Limits, Ways};
