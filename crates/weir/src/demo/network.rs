//! The hosts of the demo, and what they can do.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

/// Its number is its port on the switch, and the end of its address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Host(pub u8);

pub const LAPTOP: Host = Host(1);
pub const WEB: Host = Host(2);
pub const DB: Host = Host(3);
pub const INTRUDER: Host = Host(4);
pub const HOSTS: [Host; 4] = [LAPTOP, WEB, DB, INTRUDER];

/// A flood is this many bursts, a pause apart.
pub const BURSTS: usize = 200;
pub const BURST: usize = 100;
pub const BURST_PAUSE: Duration = Duration::from_millis(5);
pub const FLOOD_DATAGRAM: &[u8] = &[0; 64];

impl Host {
    pub fn address(self) -> Ipv4Addr {
        Ipv4Addr::new(198, 18, 0, self.0)
    }

    pub fn port(self, port: u16) -> SocketAddr {
        (self.address(), port).into()
    }
}

/// A TCP connection with one request and one answer.
pub struct Call<'a> {
    pub from: Host,
    pub to: Host,
    pub port: u16,
    /// Each piece travels in a segment of its own.
    pub request: &'a [&'a str],
    /// What the server says once it has the whole request.
    pub answer: &'a str,
}

/// What the two ends of a call saw.
#[derive(Default)]
pub struct Outcome {
    pub accepted: bool,
    /// The client's address, as a real server saw it.
    pub source: Option<IpAddr>,
    pub server_read: Vec<u8>,
    pub client_read: Vec<u8>,
}

/// How long to go on listening when nothing happens. It changes no outcome, unless the machine is very busy.
#[derive(Clone, Copy)]
pub enum Wait {
    /// Silence is what should come.
    Briefly,
    Patiently,
}

/// What weir says became of a call.
#[derive(Default)]
pub struct Why {
    /// With `verdict`, `rule` and `line`, or null.
    pub answer: Value,
    /// The command that was asked, and its words.
    pub listing: Option<(String, String)>,
}

pub trait Network {
    /// Puts the file of rules into force, after it has changed.
    fn reload(&mut self) -> Result<()>;

    /// The policy that `weir learn` prints.
    fn learn(&mut self) -> Result<String>;

    /// About the latest such call. It may take a moment until weir has noted the `expected` verdict.
    fn why(&mut self, call: &Call, expected: &str) -> Result<Why>;

    fn call(&mut self, call: &Call, wait: Wait) -> Result<Outcome>;

    /// Tries TCP ports in order, of which only `open` has a server. Returns those that answered, open or closed.
    fn scan(&mut self, from: Host, to: Host, ports: &[u16], open: u16) -> Result<Vec<u16>>;

    /// Floods a UDP port. Returns how many datagrams arrived.
    fn flood(&mut self, from: Host, to: Host, port: u16) -> Result<usize>;

    /// The first event that a security action of this name raised.
    fn alert(&mut self, detector: &str) -> Result<Option<Value>>;
}

/// The first that blocked, if any did: a flood in the kernel is noticed by packets that have passed.
pub fn first_alert(events: Vec<Value>, detector: &str) -> Option<Value> {
    let alerts = events.into_iter().filter(|event| event["weir"]["detector"] == detector);
    alerts.min_by_key(|event| event["alert"]["action"] != "blocked")
}
