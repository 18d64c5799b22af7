//! Events, and where they go: a file or [`syslog`] as JSON in the shape of Suricata's EVE, and a collector as [`ipfix`].
//!
//! Workers put events into a bounded [`queue`] for each sink of the [`log`]. A [`writer`] takes them out, formats them
//! ([`eve`]) and passes them to the [`file`] or a [`link`]. It sleeps while there are none. Replay and the live switch
//! differ only in what gives way when a sink cannot keep up: see [`Mode`]. A live switch also has a [`feed`] for the
//! API, and its [`hub`] hands each event to both.

mod eve;
mod feed;
mod file;
pub mod fuzz;
mod hub;
mod ipfix;
mod link;
mod log;
mod queue;
#[cfg(test)]
mod surface;
mod syslog;
#[cfg(test)]
mod tests;
mod wan;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use weir_engine::Event;
use weir_facts::Records;

pub use eve::{TYPES, is_logged, protocol_name};
pub use feed::{Feed, RECENT_ALERTS, Types};
use file::LogFile;
pub use hub::Hub;
pub use ipfix::Exporter;
pub use link::{HostPort, connect};
use link::{Link, Peer};
pub use log::Log;
use log::{FILE, IPFIX, SYSLOG};
use syslog::{Syslog, Target};
use writer::Lines;

use crate::control::Window;

const ACTIVE_TIMEOUT: Duration = Duration::from_secs(60);
const LIVE_MAX_SIZE: u64 = 100 << 20;
const LEAST_MAX_SIZE: u64 = 4 << 10;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Events")]
pub struct EventArgs {
    /// Write alerts and ended connections to this file, as JSON Lines
    #[arg(long, value_name = "FILE")]
    events: Option<PathBuf>,
    /// Rotate the file at this size, such as 500K, 20M or 1G, and keep 3 old ones; 0 never does [default: 100M live, 0
    /// in replay]
    #[arg(long, value_name = "SIZE", requires = "events", value_parser = parse_size)]
    events_max_size: Option<u64>,
    /// Also write each DNS message, HTTP request or TLS handshake
    #[arg(long, value_name = "KINDS", value_delimiter = ',', value_parser = ["dns", "http", "tls"])]
    records: Vec<String>,
    /// Send events to syslog: local (the default), unix:PATH, udp:HOST:PORT or tcp:HOST:PORT
    #[arg(long, value_name = "TARGET", num_args = 0..=1, default_missing_value = "local")]
    syslog: Option<Target>,
    /// Send only events of these types to syslog, such as alert,health
    #[arg(long, value_name = "TYPES", requires = "syslog", value_parser = Types::parse)]
    syslog_types: Option<Types>,
    /// Export connections and denied packets to this IPFIX collector, over UDP
    #[arg(long, value_name = "HOST:PORT", value_parser = |text: &str| HostPort::parse(text, ipfix::PORT))]
    ipfix: Option<HostPort>,
    /// Report connections that last this often [default: 60s]
    #[arg(long, value_name = "TIME", requires = "ipfix")]
    ipfix_timeout: Option<Window>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The file starts empty and gets every event. The first failure is final.
    Replay,
    /// The file is appended to. A failed write is tried again, and what the queue cannot hold meanwhile is counted.
    Live,
}

impl EventArgs {
    pub fn path(&self) -> Option<&Path> {
        self.events.as_deref()
    }

    pub fn records(&self) -> Records {
        let [dns, http, tls] = ["dns", "http", "tls"].map(|kind| self.records.iter().any(|wanted| wanted == kind));
        Records { dns, http, tls }
    }

    /// Whether events are written as JSON anywhere.
    pub fn has_lines(&self) -> bool {
        self.events.is_some() || self.syslog.is_some()
    }

    pub fn has_ipfix(&self) -> bool {
        self.ipfix.is_some()
    }

    /// Opens the sinks and starts their threads, if there are any.
    pub fn open(&self, mode: Mode) -> anyhow::Result<Option<Log>> {
        ensure!(
            mode == Mode::Live || self.has_lines() || self.records.is_empty(),
            "--records needs --events or --syslog"
        );
        ensure!(mode == Mode::Live || self.ipfix_timeout.is_none(), "--ipfix-timeout is only for a live switch");
        let mut log = Log::new(mode);
        if let Some(Target(peer)) = self.syslog.clone() {
            let types = self.syslog_types.unwrap_or(Types::ALL);
            let choice = Arc::new(move |event: &Event| types.has(eve::event_type(event)));
            log.add(SYSLOG, Some(choice), |queue| Box::new(Syslog::new(Link::new(peer, queue))))?;
        }
        if let Some(collector) = self.ipfix.clone() {
            let (timeout, mut exporter) = (self.ipfix_timeout.map_or(ACTIVE_TIMEOUT, Window::duration), None);
            log.add(IPFIX, Some(Arc::new(Exporter::wants)), |queue| {
                Box::new(exporter.insert(Exporter::new(Peer::Udp(collector), queue, timeout)).clone())
            })?;
            log.exporter = exporter;
        }
        if let Some(path) = self.path() {
            ensure!(path != "-", "--events needs a file: for standard output, name /dev/stdout");
            let max_size = self.events_max_size.or((mode == Mode::Live).then_some(LIVE_MAX_SIZE));
            let file = LogFile::open(path, max_size.filter(|&size| size > 0), mode == Mode::Replay)
                .with_context(|| format!("cannot open {path:?} for events"))?;
            log.add(FILE, None, |_| Box::new(Lines(file, Vec::new())))?;
        }
        Ok((self.has_lines() || self.has_ipfix()).then_some(log))
    }
}

fn parse_size(text: &str) -> Result<u64, String> {
    match crate::size::parse(text)? {
        1..LEAST_MAX_SIZE => Err("the least is 4K, or 0 for no limit".into()),
        size => Ok(size),
    }
}
