//! Parsers for application protocols, and their recognition by content.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

pub mod apps;
pub mod dhcp;
pub mod dns;
mod footprint;
pub mod fuzz;
pub mod hex;
pub mod http;
pub mod lldp;
pub mod quic;
mod reader;
pub mod tls;

pub use footprint::Footprint;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    ToServer,
    ToClient,
}

impl Direction {
    pub const BOTH: [Self; 2] = [Self::ToServer, Self::ToClient];

    pub fn other(self) -> Self {
        if self == Self::ToServer { Self::ToClient } else { Self::ToServer }
    }
}
