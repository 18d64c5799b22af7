//! What policies mean, against brute force.

mod advice;
mod analysis;
mod arbitrary;
mod bench;
mod chains;
mod enforcement;
mod fabric;
mod learn;
mod offers;
mod scale;
#[path = "../../../../examples/sweep.rs"]
mod sweep;
mod tables;
mod tutorial;
mod wan;

// The tutorial's file is written for the crate that has this module.
use weir_inspect::monitor;
