//! Service chains, through the binary.

mod cpus;
mod live;
mod placement;
mod plan;
mod policy;
mod profile;
mod servers;
