//! What is learned of connections and of the devices at their ends.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod facts;
pub mod fuzz;
mod settings;
mod study;

pub use facts::{End, Facts, Name, Source};
pub use settings::{Depth, Records, Settings};
pub use study::{Conflict, DnsAnswer, DnsRecord, HttpRecord, Ja3, Sight, Study, TlsRecord, Transaction};
pub use weir_protocols::Direction;
pub use weir_protocols::apps::App;
