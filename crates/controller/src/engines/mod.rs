//! weir as the auxiliary engine of stock switches.

mod notes;

pub use notes::*;
