//! The event log: JSON Lines in the shape of Suricata's EVE.
//!
//! Workers put events into a bounded [`queue`]. One thread takes them out, formats them ([`eve`]) and appends them to
//! the [`file`]. It sleeps while there are none. Replay and the live switch differ only in what gives way when the
//! file cannot keep up: see [`Mode`]. A live switch also has a [`feed`] for the API, and its [`hub`] hands each event
//! to both.

mod community_id;
mod eve;
mod feed;
mod file;
mod hub;
mod queue;
#[cfg(test)]
mod tests;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use anyhow::Context;
use weir_engine::Event;
use weir_facts::Records;

pub use eve::{TYPES, protocol_name};
pub use feed::{RECENT_ALERTS, Types};
use file::LogFile;
pub use hub::Hub;
use queue::Queue;
use writer::Writer;

const LIVE_MAX_SIZE: u64 = 100 << 20;
const LEAST_MAX_SIZE: u64 = 4 << 10;

#[derive(clap::Args, Clone, Debug)]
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

    /// Opens the file and starts its thread, if `--events` was given.
    pub fn open(&self, mode: Mode) -> anyhow::Result<Option<Log>> {
        anyhow::ensure!(
            mode == Mode::Live || self.events.is_some() || self.records.is_empty(),
            "--records needs --events"
        );
        let Some(path) = self.path() else { return Ok(None) };
        anyhow::ensure!(path != "-", "--events needs a file: for standard output, name /dev/stdout");
        let max_size = self.events_max_size.or((mode == Mode::Live).then_some(LIVE_MAX_SIZE)).filter(|&size| size > 0);
        let file = LogFile::open(path, max_size, mode == Mode::Replay)
            .with_context(|| format!("cannot open {path:?} for events"))?;
        let queue = Arc::new(Queue::new(mode));
        let writer = Writer::new(file, queue.clone(), mode);
        thread::Builder::new().name("weir-events".into()).spawn(|| writer.run()).context("cannot start a thread")?;
        Ok(Some(Log { queue }))
    }
}

/// A way into the log. Each thread may have a clone.
#[derive(Clone)]
pub struct Log {
    queue: Arc<Queue>,
}

impl Log {
    /// Takes the events, and never waits. Those that find no room are counted as lost, alerts last.
    #[inline]
    pub fn offer(&self, events: &mut Vec<Event>) {
        if !events.is_empty() {
            self.queue.offer(events);
        }
    }

    /// Takes the events, and waits for room as long as the file is being written: for replay, and for a live worker's
    /// last events.
    #[inline]
    pub fn send(&self, events: &mut Vec<Event>) {
        if !events.is_empty() {
            self.queue.send(events);
        }
    }

    /// How many events have been lost so far.
    pub fn lost(&self) -> u64 {
        self.queue.lost()
    }

    /// Why the file cannot be written just now.
    pub fn failure(&self) -> Option<String> {
        self.queue.failure()
    }

    /// Writes what is left. Call it once no worker has more to send.
    pub fn close(&self) -> anyhow::Result<()> {
        self.queue.close();
        self.failure().map_or(Ok(()), |failure| Err(anyhow::Error::msg(failure)))
    }
}

fn parse_size(text: &str) -> Result<u64, String> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.to_ascii_uppercase().as_str() {
        "" | "B" => Some(0),
        "K" | "KB" | "KIB" => Some(10),
        "M" | "MB" | "MIB" => Some(20),
        "G" | "GB" | "GIB" => Some(30),
        _ => None,
    };
    match digits.parse::<u64>().ok().zip(shift).and_then(|(number, shift)| number.checked_mul(1 << shift)) {
        None => Err("expected a size such as 500K, 20M or 1G".into()),
        Some(1..LEAST_MAX_SIZE) => Err("the least is 4K, or 0 for no limit".into()),
        Some(size) => Ok(size),
    }
}
