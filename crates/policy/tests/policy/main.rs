//! What policies mean, against brute force.

mod advice;
mod analysis;
mod arbitrary;
mod learn;
mod scale;
mod tables;
