//! What policies mean, against brute force.

mod analysis;
mod arbitrary;
mod tables;
mod scale;
