//! What policies mean, against brute force.

mod analysis;
mod arbitrary;
mod scale;
mod tables;
