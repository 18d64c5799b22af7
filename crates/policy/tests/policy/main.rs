//! What policies mean, against brute force.

mod advice;
mod analysis;
mod arbitrary;
mod scale;
mod tables;
