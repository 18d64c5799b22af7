//! What a gateway does besides forwarding: it watches its links, and proxies plain TCP as Multipath TCP.
//!
//! The flow tables choose each packet's link, among those that this crate finds usable.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod advertiser;
mod bfd;
mod chance;
mod dhcp;
pub mod fuzz;
mod monitor;
mod patience;
pub mod proxy;
mod ration;
mod report;
mod watch;

pub use advertiser::Advertiser;
pub use monitor::{Farewell, Monitor};
pub use report::*;
pub use watch::{Notice, Usable, Watch};
