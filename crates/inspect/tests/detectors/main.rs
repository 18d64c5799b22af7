//! The detectors that count, in the engine and on its clock.

mod clusters;
mod connections;
mod models;
mod parameters;
mod rig;
