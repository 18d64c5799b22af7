//! The one place where the events of a live switch fan out to all that want them.

use weir_engine::Event;

use super::Log;
use crate::retraining::Retrainer;

/// Each thread may have a clone.
#[derive(Clone)]
pub struct Hub {
    log: Option<Log>,
    retrainer: Option<Retrainer>,
}

impl Hub {
    pub fn new(log: Option<Log>, retrainer: Option<Retrainer>) -> Self {
        Self { log, retrainer }
    }

    /// Takes the events, and never waits: workers call it.
    pub fn offer(&self, events: &mut Vec<Event>) {
        for event in events.iter() {
            if let (Some(retrainer), Event::Flow(flow, _)) = (&self.retrainer, event) {
                retrainer.offer(flow);
            }
        }
        self.log.iter().for_each(|log| log.offer(events));
        events.clear();
    }

    /// Takes the last events of a switch that is ending, and waits for room.
    pub fn send(&self, events: &mut Vec<Event>) {
        self.log.iter().for_each(|log| log.send(events));
        events.clear();
    }

    /// How many events the file has lost.
    pub fn lost(&self) -> u64 {
        self.log.as_ref().map_or(0, Log::lost)
    }

    /// Why the file cannot be written just now.
    pub fn failure(&self) -> Option<String> {
        self.log.as_ref().and_then(Log::failure)
    }

    /// Writes what is left.
    pub fn close(&self) -> anyhow::Result<()> {
        self.log.as_ref().map_or(Ok(()), Log::close)
    }
}
