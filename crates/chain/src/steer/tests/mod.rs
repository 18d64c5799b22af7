//! Steering, with model functions on model servers.

mod connections;
mod equivalence;
mod format;
mod limits;
mod model;
mod offences;
mod pairing;
mod rig;
mod servers;
mod ways;
