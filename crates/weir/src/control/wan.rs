//! What `weir wan status --json` prints. All times are in seconds.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_datapath::{PortCounters, PortLink};
use weir_policy::{Carrier, LinkEnds, Method, Uplink};
use weir_wan::{BfdReport, BfdState, Failure, Health, LeaseReport, LinkReport, ProxyReport};
use weir_wire::build::Mac;

/// What the daemon knows of its gateway.
pub struct WanReport {
    pub links: Vec<WanLink>,
    pub proxy: Option<ProxyReport>,
}

pub struct WanLink {
    pub link: Uplink,
    pub interface: String,
    pub mtu: u16,
    /// The packets with its tunnel's key that were not from the other end.
    pub forged: u64,
    pub report: LinkReport,
}

/// A gateway's links and its proxy. All times are in seconds.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct WanStatus {
    /// In the order of their priority.
    pub links: Vec<UplinkStatus>,
    pub proxy: Option<ProxyStatus>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct UplinkStatus {
    pub name: String,
    pub port: u32,
    pub interface: String,
    /// `direct`, `nat` or `tunnel`.
    pub kind: String,
    pub state: UplinkState,
    /// Why it is down: `no_carrier`, `no_lease`, `no_next_hop`, `silent` or `peer_down`.
    pub cause: Option<String>,
    /// How long it has been in this state.
    pub age: f64,
    /// While it is damped, the time until it is up.
    pub wait: Option<f64>,
    /// How often it has gone down.
    pub failures: u64,
    /// `bfd` or `probe`.
    pub check: String,
    pub bfd: Option<BfdStatus>,
    /// There and back, over the last pings.
    pub delay: Option<f64>,
    pub jitter: Option<f64>,
    /// The share of the last pings that had no answer, from 0 to 1.
    pub loss: Option<f64>,
    pub weight: u16,
    pub mtu: u16,
    pub next_hops: Vec<NextHop>,
    /// While DHCP has given it an address.
    pub lease: Option<LeaseStatus>,
    pub rx_packets: u64,
    pub rx_bytes: u64,
    pub tx_packets: u64,
    pub tx_bytes: u64,
    /// BFD packets that were malformed, or not from the peer.
    pub refused_bfd: u64,
    /// DHCP offers and leases that it cannot use.
    pub refused_dhcp: u64,
    /// Packets with the tunnel's key that were not from its other end.
    pub forged: u64,
}

/// A link that is `damped` works again, and has yet to keep that up. Until then it is used only as the last resort.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum UplinkState {
    Starting,
    Up,
    Damped,
    Down,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct BfdStatus {
    /// `admin_down`, `down`, `init` or `up`.
    pub state: String,
    /// As negotiated with the peer.
    pub interval: f64,
    /// The silence after which the session is down.
    pub detection: f64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct NextHop {
    #[schema(value_type = String)]
    pub address: IpAddr,
    /// Once it has answered.
    pub mac: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct LeaseStatus {
    #[schema(value_type = String)]
    pub address: IpAddr,
    #[schema(value_type = String)]
    pub gateway: IpAddr,
    #[schema(value_type = String)]
    pub server: IpAddr,
    /// The time until it expires, unless it is for ever.
    pub left: Option<f64>,
}

/// Counts of connections, and of their bytes.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
pub struct ProxyStatus {
    pub open: u64,
    /// Those from this gateway's hosts.
    pub called: u64,
    /// Those from other gateways.
    pub answered: u64,
    /// Those past a limit, with a bad request, or from a gateway that may not speak for their client.
    pub refused: u64,
    /// Those whose far end could not be reached.
    pub failed: u64,
    /// Those that fell back to plain TCP between the gateways.
    pub fallen_back: u64,
    /// From other gateways.
    pub rx_bytes: u64,
    pub tx_bytes: u64,
}

impl WanStatus {
    pub fn new(WanReport { links, proxy }: WanReport, ports: &[(PortLink, PortCounters)]) -> Self {
        let links = links.into_iter().map(|link| UplinkStatus::new(link, ports)).collect();
        Self { links, proxy: proxy.map(ProxyStatus::from) }
    }
}

impl UplinkStatus {
    fn new(WanLink { link, interface, mtu, forged, report }: WanLink, ports: &[(PortLink, PortCounters)]) -> Self {
        let counters = ports.iter().find(|(port, _)| port.number == report.port);
        let (received, sent) = counters.map(|(_, counters)| (counters.received, counters.sent)).unwrap_or_default();
        let kind = match link.carrier {
            Carrier::Tunnel(_) => "tunnel",
            Carrier::Interface(_) if link.nat.contains(&true) => "nat",
            Carrier::Interface(_) => "direct",
        };
        let next_hops = link.ends.into_iter().zip(report.next_hops);
        Self {
            name: link.name.to_string(),
            port: report.port,
            interface,
            kind: kind.into(),
            state: report.health.into(),
            cause: cause_of(report.health).map(Into::into),
            age: seconds(report.age),
            wait: report.wait.map(seconds),
            failures: report.failures,
            check: if link.check.method == Method::Bfd { "bfd" } else { "probe" }.into(),
            bfd: report.bfd.map(BfdStatus::from),
            delay: report.quality.delay.map(seconds),
            jitter: report.quality.jitter.map(seconds),
            loss: report.quality.loss.map(|share| (share * 1e4).round() / 1e4),
            weight: link.weight,
            mtu,
            next_hops: next_hops.filter_map(|(ends, mac)| Some(NextHop::new(ends?, mac))).collect(),
            lease: report.lease.map(LeaseStatus::from),
            rx_packets: received.packets,
            rx_bytes: received.bytes,
            tx_packets: sent.packets,
            tx_bytes: sent.bytes,
            refused_bfd: report.refused,
            refused_dhcp: report.refused_leases,
            forged,
        }
    }
}

impl UplinkState {
    pub const ALL: [Self; 4] = [Self::Starting, Self::Up, Self::Damped, Self::Down];

    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Up => "up",
            Self::Damped => "damped",
            Self::Down => "down",
        }
    }
}

impl From<Health> for UplinkState {
    fn from(health: Health) -> Self {
        match health {
            Health::Starting => Self::Starting,
            Health::Up => Self::Up,
            Health::Damped => Self::Damped,
            Health::Down(_) => Self::Down,
        }
    }
}

/// Why a link is down.
pub fn cause_of(health: Health) -> Option<&'static str> {
    match health {
        Health::Down(Failure::NoCarrier) => Some("no_carrier"),
        Health::Down(Failure::NoLease) => Some("no_lease"),
        Health::Down(Failure::NoNextHop) => Some("no_next_hop"),
        Health::Down(Failure::Silent) => Some("silent"),
        Health::Down(Failure::PeerDown) => Some("peer_down"),
        Health::Starting | Health::Up | Health::Damped => None,
    }
}

impl From<BfdReport> for BfdStatus {
    fn from(BfdReport { state, interval, detection }: BfdReport) -> Self {
        let state = match state {
            BfdState::AdminDown => "admin_down",
            BfdState::Down => "down",
            BfdState::Init => "init",
            BfdState::Up => "up",
        };
        Self { state: state.into(), interval: seconds(interval), detection: seconds(detection) }
    }
}

impl From<LeaseReport> for LeaseStatus {
    fn from(LeaseReport { ends: LinkEnds { address, gateway }, server, left }: LeaseReport) -> Self {
        Self { address, gateway, server: server.into(), left: left.map(seconds) }
    }
}

impl NextHop {
    fn new(ends: LinkEnds, mac: Option<Mac>) -> Self {
        Self { address: ends.gateway, mac: mac.map(weir_wire::mac::text) }
    }
}

impl From<ProxyReport> for ProxyStatus {
    fn from(report: ProxyReport) -> Self {
        let ProxyReport { open, called, answered, refused, failed, fallen_back, .. } = report;
        let (rx_bytes, tx_bytes) = (report.bytes_received, report.bytes_sent);
        Self { open, called, answered, refused, failed, fallen_back, rx_bytes, tx_bytes }
    }
}

/// To the microsecond.
fn seconds(length: Duration) -> f64 {
    length.as_micros() as f64 / 1e6
}
