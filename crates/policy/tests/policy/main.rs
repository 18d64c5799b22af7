//! What policies mean, against brute force.

mod advice;
mod analysis;
mod arbitrary;
mod bench;
mod enforcement;
mod learn;
mod scale;
mod tables;
