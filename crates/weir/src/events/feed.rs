//! Events for readers that come and go, and the last alerts for those that were not there.
//!
//! Workers copy only the types that someone reads, and alerts, into a [`Queue`]. The feed's thread formats each event
//! once, and appends it to the backlog of every reader that wants it. A full backlog loses events, and says so where
//! they are missing, so a slow reader holds up nobody.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use anyhow::{Context, Result};
use tokio::sync::Notify;
use weir_datapath::privileges;
use weir_engine::{Alert, Event, Switch};
use weir_wire::locks::lock;

use super::queue::{Loss, Queue};
use super::{Mode, eve};

pub const RECENT_ALERTS: usize = 1000;
const BACKLOG_BYTES: usize = 4 << 20;
/// The rest of a backlog is kept for alerts.
const ROOM_FOR_OTHERS: usize = BACKLOG_BYTES / 4 * 3;

/// A set of [`eve::TYPES`].
#[derive(Clone, Copy)]
pub struct Types(u32);

pub struct Feed {
    queue: Queue,
    /// None on a controller.
    switch: Option<Arc<Switch>>,
    readers: Mutex<Vec<Arc<Reader>>>,
    /// The [`Types`] of all readers together.
    wanted: AtomicU32,
    alerts: Mutex<VecDeque<Alert>>,
    /// By the backlogs of all readers so far.
    lost: AtomicU64,
}

struct Reader {
    types: Types,
    backlog: Mutex<Backlog>,
    news: Notify,
}

#[derive(Default)]
struct Backlog {
    lines: Vec<u8>,
    unreported: Loss,
    has_ended: bool,
}

/// Dropping it ends the reading.
pub struct Subscription {
    feed: Arc<Feed>,
    reader: Arc<Reader>,
}

impl Types {
    pub const ALL: Self = Self(u32::MAX);

    /// Names, between commas.
    pub fn parse(list: &str) -> Result<Self, String> {
        let unknown = |name| format!("{name:?} is not one of the types {}", eve::TYPES.join(", "));
        list.split(',').try_fold(0, |all, name| Ok(all | Self::bit(name).ok_or_else(|| unknown(name))?)).map(Self)
    }

    fn bit(name: &str) -> Option<u32> {
        eve::TYPES.iter().position(|&known| known == name).map(|at| 1 << at)
    }

    pub(super) fn has(self, name: &str) -> bool {
        self.0 != 0 && Self::bit(name).is_some_and(|bit| self.0 & bit != 0)
    }
}

impl Feed {
    pub fn start(switch: Option<Arc<Switch>>) -> Result<Arc<Self>> {
        let (readers, wanted, alerts, lost) = Default::default();
        let feed = Arc::new(Self { queue: Queue::new(Mode::Live), switch, readers, wanted, alerts, lost });
        let fed = Arc::clone(&feed);
        privileges::spawn("weir-feed", privileges::NOTHING, move || fed.run()).context("cannot start a thread")?;
        Ok(feed)
    }

    /// Never waits.
    pub fn offer(&self, events: &[Event]) {
        self.copies(events).iter_mut().for_each(|copies| self.queue.offer(copies));
    }

    pub(super) fn send(&self, events: &[Event]) {
        self.copies(events).iter_mut().for_each(|copies| self.queue.send(copies));
    }

    /// Readers get what is left, and then the end.
    pub fn close(&self) {
        self.queue.close();
    }

    pub fn subscribe(self: &Arc<Self>, types: Types) -> Subscription {
        let reader = Arc::new(Reader { types, backlog: Mutex::default(), news: Notify::new() });
        self.change_readers(|readers| readers.push(Arc::clone(&reader)));
        Subscription { feed: Arc::clone(self), reader }
    }

    /// The last `limit` as JSON Lines, oldest first.
    pub fn recent_alerts(&self, limit: usize) -> Vec<u8> {
        let mut lines = Vec::new();
        let last: Vec<_> = lock(&self.alerts).iter().rev().take(limit).cloned().collect();
        last.into_iter().rev().for_each(|alert| eve::write_event(&Event::Alert(alert), &mut lines));
        lines
    }

    pub fn readers(&self) -> usize {
        lock(&self.readers).len()
    }

    pub fn lost(&self) -> u64 {
        self.queue.lost() + self.lost.load(Ordering::Relaxed)
    }

    fn copies(&self, events: &[Event]) -> Option<Vec<Event>> {
        let wanted = Types(self.wanted.load(Ordering::Relaxed));
        let is_wanted = |event: &&Event| matches!(event, Event::Alert(_)) || wanted.has(eve::event_type(event));
        Some(events.iter().filter(is_wanted).cloned().collect::<Vec<_>>()).filter(|copies| !copies.is_empty())
    }

    fn change_readers(&self, change: impl FnOnce(&mut Vec<Arc<Reader>>)) {
        let mut readers = lock(&self.readers);
        change(&mut readers);
        let wanted = Types(readers.iter().fold(0, |all, reader| all | reader.types.0));
        self.wanted.store(wanted.0, Ordering::Relaxed);
        self.switch.iter().for_each(|switch| switch.want_flow_events(wanted.has("flow")));
    }

    fn run(&self) {
        let (mut batch, mut line) = (Vec::new(), Vec::new());
        while let Some(loss) = self.queue.take(&mut batch) {
            let readers = lock(&self.readers).clone();
            for event in batch.drain(..) {
                line.clear();
                for reader in readers.iter().filter(|reader| reader.types.has(eve::event_type(&event))) {
                    if line.is_empty() {
                        eve::write_event(&event, &mut line);
                    }
                    if !reader.tell(|backlog| backlog.append(&event, &line)) {
                        self.lost.fetch_add(1, Ordering::Relaxed);
                    }
                }
                if let Event::Alert(alert) = event {
                    let mut alerts = lock(&self.alerts);
                    if alerts.len() == RECENT_ALERTS {
                        alerts.pop_front();
                    }
                    alerts.push_back(Alert { packet: None, ..alert });
                }
            }
            if loss.events > 0 {
                readers.iter().for_each(|reader| reader.tell(|backlog| backlog.lose(loss)));
            }
        }
        lock(&self.readers).iter().for_each(|reader| reader.tell(|backlog| backlog.has_ended = true));
        self.queue.end();
    }
}

impl Reader {
    fn tell<T>(&self, change: impl FnOnce(&mut Backlog) -> T) -> T {
        let outcome = change(&mut lock(&self.backlog));
        self.news.notify_one();
        outcome
    }
}

impl Backlog {
    /// False if it is lost.
    fn append(&mut self, event: &Event, line: &[u8]) -> bool {
        let (room, alerts) =
            if let Event::Alert(alert) = event { (BACKLOG_BYTES, alert.count) } else { (ROOM_FOR_OTHERS, 0) };
        let fits = self.lines.len() + line.len() <= room;
        if fits {
            self.lines.extend(line);
        } else {
            self.lose(Loss { events: 1, alerts });
        }
        fits
    }

    fn lose(&mut self, loss: Loss) {
        self.unreported.events += loss.events;
        self.unreported.alerts += loss.alerts;
    }
}

impl Subscription {
    /// Whole lines, or None once the switch has ended.
    pub async fn next(&self) -> Option<Vec<u8>> {
        loop {
            let Backlog { mut lines, unreported, has_ended } = {
                let mut backlog = lock(&self.reader.backlog);
                let empty = Backlog { has_ended: backlog.has_ended, ..Backlog::default() };
                std::mem::replace(&mut *backlog, empty)
            };
            if unreported.events > 0 {
                eve::write_loss(unreported, SystemTime::now(), &mut lines);
            }
            if has_ended || !lines.is_empty() {
                return Some(lines).filter(|lines| !lines.is_empty());
            }
            self.reader.news.notified().await;
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.feed.change_readers(|readers| readers.retain(|reader| !Arc::ptr_eq(reader, &self.reader)));
    }
}
