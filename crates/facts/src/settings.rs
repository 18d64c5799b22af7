//! Whom to believe, and how far to look.

use std::net::IpAddr;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub depth: Depth,
    pub records: Records,
    /// The only servers whose DNS answers count.
    pub resolvers: Vec<IpAddr>,
    /// The only ports from which DHCP offers and acknowledgements count.
    pub dhcp_ports: Vec<u32>,
}

/// How much data a connection may carry before its application is given up as unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Depth {
    pub packets: u32,
    pub bytes: u32,
}

impl Default for Depth {
    fn default() -> Self {
        Self { packets: 8, bytes: 8 << 10 }
    }
}

/// The transactions that are reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Records {
    pub dns: bool,
    pub http: bool,
    pub tls: bool,
}
