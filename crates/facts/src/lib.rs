//! What is learned of connections and of the devices at their ends.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod classes;
mod facts;
pub mod fuzz;
mod identities;
mod labels;
mod settings;
mod stored;
mod study;

pub use classes::{ClassError, Classes, Shape};
pub use facts::{End, Facts, Name, Source};
pub use identities::{Claim, Identities, Identity, Notice, Party, Sender, Weight};
pub use labels::{BadCondition, Condition, Label, LabelIndex, Membership, Pattern, Set, Subject};
pub use settings::{DNS_GRACE, Depth, Records, Resolver, Settings};
pub use study::{Conflict, DnsAnswer, DnsRecord, HttpRecord, Ja3, Sight, Study, TlsRecord, Transaction};
pub use weir_protocols::Direction;
pub use weir_protocols::apps::App;
