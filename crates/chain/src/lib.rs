//! Service chains around unmodified network functions. No I/O: frames and the time go in, and frames come out.
//!
//! A [`Catalog`] says what each function does to a packet. From that, [`plan`] makes a [`Graph`] in which independent
//! functions run side by side, and [`steer`] takes packets through it. [`place`] and [`cpu`] say where functions should run.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod catalog;

pub mod cpu;

mod field;
pub mod fuzz;
mod graph;

pub mod kinds;

pub mod packet;

pub mod place;

pub mod plan;

mod profile;

pub mod steer;

pub use catalog::{Body, Catalog, Chain, Failure, Function, Instance, MAX_CHAIN, MAX_SERVERS, Scaling, Server};
pub use field::{Field, Fields};
pub use graph::{Graph, Positions, members};
pub use profile::{Profile, Scope};
