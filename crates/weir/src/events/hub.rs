//! The one place where the events of a live switch fan out to all that want them.

use std::collections::BTreeMap;
use std::sync::Arc;

use weir_engine::{Event, Switch};

use super::feed::Feed;
use super::{Exporter, FILE, Log};
use crate::history::History;
use crate::retraining::Retrainer;

/// Each thread may have a clone.
#[derive(Clone)]
pub struct Hub {
    pub feed: Arc<Feed>,
    pub history: Arc<History>,
    log: Option<Log>,
    retrainer: Option<Retrainer>,
}

impl Hub {
    pub fn start(
        switch: &Arc<Switch>,
        log: Option<Log>,
        retrainer: Option<Retrainer>,
        history: Arc<History>,
    ) -> anyhow::Result<Self> {
        Ok(Self { feed: Feed::start(Some(Arc::clone(switch)))?, history, log, retrainer })
    }

    /// Takes the events, and never waits: workers call it.
    pub fn offer(&self, events: &mut Vec<Event>) {
        for event in events.iter() {
            if let (Some(retrainer), Event::Flow(flow, _)) = (&self.retrainer, event) {
                retrainer.offer(flow);
            }
        }
        self.history.offer(events);
        self.feed.offer(events);
        self.log.iter().for_each(|log| log.offer(events));
        events.clear();
    }

    /// Takes the last events of a switch that is ending, and waits for room.
    pub fn send(&self, events: &mut Vec<Event>) {
        self.history.offer(events);
        drop(self.history.book());
        self.feed.send(events);
        self.log.iter().for_each(|log| log.send(events));
        events.clear();
    }

    /// How many events the sinks have lost.
    pub fn lost(&self) -> u64 {
        self.log.as_ref().map_or(0, Log::lost)
    }

    /// The same for each sink, and always for the file.
    pub fn losses(&self) -> BTreeMap<&'static str, u64> {
        [(FILE, 0)].into_iter().chain(self.log.iter().flat_map(Log::losses)).collect()
    }

    pub fn exporter(&self) -> Option<&Exporter> {
        self.log.as_ref()?.exporter.as_ref()
    }

    /// Why events cannot be written just now.
    pub fn failure(&self) -> Option<String> {
        self.log.as_ref().and_then(Log::failure)
    }

    /// Writes what is left.
    pub fn close(&self) -> anyhow::Result<()> {
        self.history.close();
        self.feed.close();
        self.log.as_ref().map_or(Ok(()), Log::close)
    }
}
