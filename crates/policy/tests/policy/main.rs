//! What policies mean, against brute force.

mod arbitrary;
mod tables;
