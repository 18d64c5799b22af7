//! What is learned of connections and of the devices at their ends.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod facts;
pub mod fuzz;
mod settings;

pub use facts::{End, Facts, Name, Source};
pub use settings::{Depth, Records, Settings};
pub use weir_protocols::Direction;
pub use weir_protocols::apps::App;
