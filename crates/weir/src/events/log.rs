//! The sinks that the command line has named, each behind a queue of its own, so that none holds up another.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use weir_datapath::privileges;
use weir_engine::Event;

use super::Mode;
use super::ipfix::Exporter;
use super::queue::Queue;
use super::writer::{Sink, Writer};
use crate::output::note;

pub const FILE: &str = "file";
pub const SYSLOG: &str = "syslog";
pub const IPFIX: &str = "ipfix";

type Choice = Arc<dyn Fn(&Event) -> bool + Send + Sync>;

/// A way into the sinks. Each thread may have a clone.
#[derive(Clone)]
pub struct Log {
    mode: Mode,
    outlets: Vec<Outlet>,
    pub exporter: Option<Exporter>,
}

#[derive(Clone)]
struct Outlet {
    name: &'static str,
    queue: Arc<Queue>,
    /// The events that it gets copies of. None takes them all, and must come last.
    choice: Option<Choice>,
}

impl Log {
    pub(super) fn new(mode: Mode) -> Self {
        Self { mode, outlets: Vec::new(), exporter: None }
    }

    /// Starts the thread of a sink.
    pub(super) fn add(
        &mut self,
        name: &'static str,
        choice: Option<Choice>,
        sink: impl FnOnce(Arc<Queue>) -> Box<dyn Sink>,
    ) -> Result<()> {
        let queue = Arc::new(Queue::new(self.mode));
        let writer = Writer { sink: sink(Arc::clone(&queue)), queue: Arc::clone(&queue), mode: self.mode };
        privileges::spawn(&format!("weir-{name}"), privileges::FILES, || writer.run())
            .context("cannot start a thread")?;
        self.outlets.push(Outlet { name, queue, choice });
        Ok(())
    }

    /// Whether any sink tells what is known of connections.
    pub fn has_facts(&self) -> bool {
        self.outlets.iter().any(|outlet| outlet.name != IPFIX)
    }

    /// Takes the events, and never waits. Those that find no room are counted as lost, alerts last.
    pub fn offer(&self, events: &mut Vec<Event>) {
        self.share(events, Queue::offer);
    }

    /// Takes the events, and waits for room as long as the sinks are working: for replay, and for a live worker's
    /// last events.
    pub fn send(&self, events: &mut Vec<Event>) {
        self.share(events, Queue::send);
    }

    /// How many events each sink has lost so far.
    pub fn losses(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.outlets.iter().map(|outlet| (outlet.name, outlet.queue.lost()))
    }

    pub fn lost(&self) -> u64 {
        self.losses().map(|(_, lost)| lost).sum()
    }

    /// Why events cannot be written just now.
    pub fn failure(&self) -> Option<String> {
        self.outlets.iter().filter_map(|outlet| outlet.queue.failure()).reduce(|all, next| format!("{all}; {next}"))
    }

    /// Writes what is left. Call it once no worker has more to send. A live switch does not fail for another host's
    /// sake.
    pub fn close(&self) -> Result<()> {
        self.outlets.iter().for_each(|outlet| outlet.queue.close());
        for Outlet { name, queue, .. } in &self.outlets {
            match queue.failure() {
                Some(failure) if *name == FILE || self.mode == Mode::Replay => bail!(failure),
                Some(failure) => note(failure),
                None if self.mode == Mode::Replay && queue.lost() > 0 => bail!("not all of --{name} has arrived"),
                None => {}
            }
        }
        Ok(())
    }

    fn share(&self, events: &mut Vec<Event>, put: fn(&Queue, &mut Vec<Event>)) {
        for Outlet { queue, choice, .. } in &self.outlets {
            let mut copies = choice.as_ref().map(|wants| events.iter().filter(|event| wants(event)).cloned().collect());
            let share: &mut Vec<_> = copies.as_mut().unwrap_or(events);
            if !share.is_empty() {
                put(queue, share);
            }
        }
        events.clear();
    }
}
