//! Flow tables, connections and actions.

pub mod classifier;
mod matching;

pub use matching::{Match, Term};
