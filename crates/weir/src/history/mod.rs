//! What the switch has decided: who has talked to whom, who has tried to, and by which rule.
//!
//! Workers put [decisions](weir_engine::Decision) and ended connections into a bounded inbox, and never wait. One
//! thread folds them into the [`table`], and writes what has changed to the [`journal`]. Whoever reads the table empties
//! the inbox first, so an answer is up to date even while a disk stalls.

mod book;
mod ended;
mod entry;
pub mod fuzz;
mod journal;
mod recollection;
mod spelling;
mod table;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use weir_datapath::privileges;
use weir_engine::{Event, Flow, Scope, Switch};
use weir_wire::locks::lock;

pub use self::book::Book;
pub use self::ended::Ended;
pub use self::entry::{Covers, Entry, Peer};
use self::journal::{Journal, Line};
pub use self::recollection::{Census, Recollection};
pub use self::spelling::{Time, by_name};
use self::table::Table;
use crate::load::Loaded;
use crate::output::{counted, note};
use crate::state::set_aside;

const MAX_ENTRIES: usize = 65_536;
/// The directory of sockets is in memory, and small.
const MAX_ENTRIES_IN_RUN_DIR: usize = 16_384;
/// Connections have half of it, so that they leave room for drops.
const INBOX: usize = 65_536;
const TICK: Duration = Duration::from_millis(100);
/// The new and the changed entries that a tick writes. It bounds the wear on a disk.
const SAVED_PER_TICK: [usize; 2] = [100, 10];
const RETRY: Duration = Duration::from_secs(5);

/// Where a history is kept.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Keeping {
    StateDir,
    /// It survives a restart of weir, but not of the machine.
    RunDir,
    Memory,
}

pub struct History {
    pub keeping: Keeping,
    switch: Arc<Switch>,
    inbox: Mutex<Vec<Event>>,
    has_mail: Condvar,
    book: Mutex<Book>,
    /// None in memory, and once it is closed.
    journal: Mutex<Option<Journal>>,
    failure: Mutex<Option<(String, Instant)>>,
    lost: AtomicU64,
}

impl History {
    /// A file that cannot be used is set aside.
    pub fn start(switch: &Arc<Switch>, file: Option<(PathBuf, Keeping)>) -> Result<Arc<Self>> {
        let keeping = file.as_ref().map_or(Keeping::Memory, |(_, keeping)| *keeping);
        let mut book = Book::new(if keeping == Keeping::RunDir { MAX_ENTRIES_IN_RUN_DIR } else { MAX_ENTRIES }, now());
        if let Some((path, _)) = &file {
            match book.load(path) {
                Ok(None | Some(0)) => {}
                Ok(Some(lines)) => {
                    set_aside(path, &format!("it has {}, and the rest is taken over", counted(lines, "damaged line")))?
                }
                Err(fault) => set_aside(path, &fault)?,
            }
        }
        let (inbox, has_mail, failure, lost) = Default::default();
        let (switch, book, journal) =
            (switch.clone(), Mutex::new(book), Mutex::new(file.map(|(path, _)| Journal::new(path))));
        let history = Arc::new(Self { keeping, switch, inbox, has_mail, book, journal, failure, lost });
        let kept = history.clone();
        privileges::spawn("weir-history", privileges::FILES, move || kept.run()).context("cannot start a thread")?;
        Ok(history)
    }

    /// Says what the rules of an epoch are made from, before they judge any packet.
    pub fn announce(&self, epoch: u64, loaded: &Loaded) {
        self.book().begin_edition(epoch, loaded);
        self.has_mail.notify_one();
    }

    /// Takes the decisions that no log wants, and copies what else it needs. It never waits: workers call it.
    pub fn offer(&self, events: &mut Vec<Event>) {
        let is_needed = |event: &&Event| match event {
            Event::Flow(flow, _) => flow.judgement.is_some(),
            Event::Decision(decision) => !decision.repeats_connections,
            _ => false,
        };
        let is_private = |event: &mut Event| !crate::events::is_logged(event);
        let private: Vec<_> = events.extract_if(.., is_private).collect();
        let mut mail = private
            .into_iter()
            .filter(|event| is_needed(&event))
            .chain(events.iter().filter(is_needed).cloned())
            .peekable();
        if mail.peek().is_none() {
            return;
        }
        let mut inbox = lock(&self.inbox);
        let was_empty = inbox.is_empty();
        for event in mail {
            let is_drop = matches!(&event, Event::Decision(it) if !matches!(it.scope, Scope::Connection { .. }));
            if inbox.len() < if is_drop { INBOX } else { INBOX / 2 } {
                inbox.push(event);
            } else {
                self.lost.fetch_add(1, Relaxed);
            }
        }
        if was_empty {
            self.has_mail.notify_one();
        }
    }

    /// With all that has been offered so far. Nothing is taken in while it is held.
    pub fn book(&self) -> MutexGuard<'_, Book> {
        let mut book = lock(&self.book);
        let mail = std::mem::take(&mut *lock(&self.inbox));
        mail.iter().for_each(|event| book.take(event, &self.switch));
        book
    }

    /// The decisions and ends of connections that came faster than they could be taken in.
    pub fn lost(&self) -> u64 {
        self.lost.load(Relaxed)
    }

    /// Why the file cannot be written just now.
    pub fn failure(&self) -> Option<String> {
        lock(&self.failure).as_ref().map(|(why, _)| why.clone())
    }

    /// Writes what is left, and no more after that.
    pub fn close(&self) {
        if let Some(mut journal) = lock(&self.journal).take() {
            self.save(&mut journal, [usize::MAX; 2]);
        }
    }

    /// For a switch that is not expected back. What is beside its socket goes with that.
    pub fn end(&self) {
        if let Some(journal) = lock(&self.journal).take_if(|_| self.keeping == Keeping::RunDir) {
            let _ = std::fs::remove_file(journal.path);
        }
        self.close();
    }

    fn run(&self) {
        loop {
            thread::sleep(TICK);
            let is_due = lock(&self.failure).as_ref().is_none_or(|(_, since)| since.elapsed() >= RETRY);
            let has_file = lock(&self.journal)
                .as_mut()
                .map(|journal| is_due.then(|| self.save(journal, SAVED_PER_TICK)))
                .is_some();
            let book = self.book();
            let is_done = !has_file || book.table.is_saved() && book.is_heading_saved && self.failure().is_none();
            let inbox = lock(&self.inbox);
            drop(book);
            if is_done && inbox.is_empty() {
                drop(self.has_mail.wait_timeout(inbox, RETRY).unwrap_or_else(PoisonError::into_inner));
            }
        }
    }

    fn save(&self, journal: &mut Journal, limits: [usize; 2]) {
        let (mut book, mut lines, appends) = (self.book(), Vec::new(), journal.takes_more());
        if !std::mem::replace(&mut book.is_heading_saved, true) || !appends {
            Line::Heading(Cow::Borrowed(&book.heading)).write(&mut lines);
        }
        let write = |entry: &Entry| Line::Entry(Box::new(Cow::Borrowed(entry))).write(&mut lines);
        if appends {
            book.table.save_some(limits, write)
        } else {
            book.table.save_all(write)
        }
        drop(book);
        let written = if appends { journal.append(&lines) } else { journal.rewrite(&lines) };
        let failure = written.err().map(|error| format!("cannot write {:?}: {error}", journal.path));
        if let (Some(why), None) = (&failure, self.failure()) {
            note(format_args!("{why}; the history is kept in memory meanwhile"));
        }
        *lock(&self.failure) = failure.map(|why| (why, Instant::now()));
    }
}

pub fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64)
}

/// Whether a tracked connection is known to have got through. A detector also tracks what a rule then drops.
pub fn has_passed(flow: &Flow) -> bool {
    flow.judgement.is_some() || flow.committed || flow.to_client.packets > 0
}
