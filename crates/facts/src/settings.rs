//! Whom to believe, and how far to look.

use std::net::IpAddr;
use std::str::FromStr;

use crate::Classes;

/// The seconds by which an answer outlasts its TTL, since programs keep answers for a while whatever the TTL says.
pub const DNS_GRACE: u32 = 60;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub depth: Depth,
    pub records: Records,
    /// The only servers whose DNS answers count.
    pub resolvers: Vec<Resolver>,
    /// In place of [`DNS_GRACE`].
    pub dns_grace: Option<u32>,
    /// The only ports from which DHCP offers and acknowledgements count.
    pub dhcp_ports: Vec<u32>,
    pub classes: Classes,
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

/// A DNS server, written `ADDRESS` or `ADDRESS@PORT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resolver {
    pub address: IpAddr,
    /// The port of the switch at which its answers must come in.
    pub port: Option<u32>,
}

impl From<IpAddr> for Resolver {
    fn from(address: IpAddr) -> Self {
        Self { address, port: None }
    }
}

impl FromStr for Resolver {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (address, port) = text.split_once('@').map_or((text, None), |(address, port)| (address, Some(port)));
        Ok(Self {
            address: address.parse().map_err(|_| "not an IP address")?,
            port: port.map(str::parse).transpose().map_err(|_| "not a port number after the @")?,
        })
    }
}
