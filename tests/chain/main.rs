//! Service chains, through the binary.

mod cpus;
#[path = "../support/desk.rs"]
mod desk;
mod live;
mod placement;
mod plan;
mod policy;
mod profile;
mod servers;
