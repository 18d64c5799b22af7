//! What is known of the links and the proxy.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use weir_policy::LinkEnds;
use weir_wire::build::Mac;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    /// It has been neither heard nor missed yet.
    #[default]
    Starting,
    Up,
    /// It works again, and until it has kept that up it is used only as the last resort.
    Damped,
    Down(Failure),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// Its interface is missing, down or without a carrier, or cannot be [watched](crate::Notice::Unwatched).
    NoCarrier,
    /// DHCP has given it no address, or the tables do not have that yet.
    NoLease,
    /// ARP or neighbour discovery has had no answer.
    NoNextHop,
    /// BFD packets or the answers to probes have stopped.
    Silent,
    /// The BFD peer says that the session is down.
    PeerDown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BfdState {
    AdminDown,
    #[default]
    Down,
    Init,
    Up,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BfdReport {
    pub state: BfdState,
    /// As negotiated.
    pub interval: Duration,
    pub detection: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeaseReport {
    pub ends: LinkEnds,
    pub server: Ipv4Addr,
    /// None if it is for ever.
    pub left: Option<Duration>,
}

/// Over the last pings.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Quality {
    /// There and back. None if no ping was answered.
    pub delay: Option<Duration>,
    pub jitter: Option<Duration>,
    /// From 0 to 1. None if no ping is old enough to count.
    pub loss: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LinkReport {
    pub name: Arc<str>,
    pub port: u32,
    pub health: Health,
    /// How long it has been so.
    pub age: Duration,
    /// While it is damped, the time that is left.
    pub wait: Option<Duration>,
    /// How often it has gone down.
    pub failures: u64,
    /// For IPv4 and IPv6.
    pub next_hops: [Option<Mac>; 2],
    pub bfd: Option<BfdReport>,
    pub quality: Quality,
    /// BFD packets that were malformed, or not from the peer.
    pub refused: u64,
    pub lease: Option<LeaseReport>,
    /// Offers and leases that it cannot use.
    pub refused_leases: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProxyReport {
    pub open: u64,
    /// Connections from hosts, and from other gateways.
    pub called: u64,
    pub answered: u64,
    /// Those past a limit, with a bad request, or from a gateway that may not speak for their client.
    pub refused: u64,
    /// Those whose far end could not be reached.
    pub failed: u64,
    /// Those that fell back to plain TCP between the gateways.
    pub fallen_back: u64,
    /// To and from other gateways.
    pub bytes_sent: u64,
    pub bytes_received: u64,
}
