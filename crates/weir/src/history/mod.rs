//! What the switch has decided: who has talked to whom, who has tried to, and by which rule.
//!
//! Workers put [decisions](weir_engine::Decision) and ended connections into a bounded inbox, and never wait. One
//! thread folds them into the [`table`], and writes what has changed to the [`journal`]. Whoever reads the table empties
//! the inbox first, so an answer is up to date even while a disk stalls.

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
use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use weir_datapath::privileges;
use weir_engine::{Event, Flow, Scope, Switch};
use weir_facts::Facts;
use weir_policy::{Attachment, Site};
use weir_wire::locks::lock;

pub use self::ended::Ended;
pub use self::entry::{Covers, Entry, Peer};
use self::journal::{Journal, Line};
pub use self::recollection::{Census, Recollection};
pub use self::spelling::{Time, by_name};
use self::table::Table;
use crate::known::Known;
use crate::load::Loaded;
use crate::output::{counted, note};
use crate::state::set_aside;

const MAX_ENTRIES: usize = 65_536;
/// The directory of sockets is in memory, and small.
const MAX_ENTRIES_IN_RUN_DIR: usize = 16_384;
/// Connections have half of it, so that they leave room for drops.
const INBOX: usize = 65_536;
const MAX_TEXT: usize = 500;
const EDITIONS: usize = 32;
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

#[derive(Clone, Serialize, Deserialize)]
pub struct Heading {
    pub since: Time,
    /// The file that the rules were last loaded from, and whether that is a policy.
    pub source: Option<(PathBuf, bool)>,
}

/// What entries take from the rules of one epoch.
struct Edition {
    checksum: Option<u32>,
    /// The text of each rule, by its name.
    policy: Option<Arc<HashMap<Arc<str>, String>>>,
    /// With the names of their entries.
    ports: HashMap<u32, (Attachment, Arc<str>)>,
    /// The names of a gateway's links, by their ports.
    links: HashMap<u32, String>,
}

/// A history, for as long as it is locked or has been read from a file.
pub struct Book {
    pub heading: Heading,
    table: Table,
    editions: BTreeMap<u64, Edition>,
    is_heading_saved: bool,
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

impl Edition {
    fn port_name(&self, port: u32, address: IpAddr) -> Option<String> {
        let (attachment, name) = self.ports.get(&port)?;
        (attachment.entry_of(address) == attachment.port).then(|| name.to_string())
    }
}

impl Book {
    fn new(capacity: usize, since: u64) -> Self {
        let heading = Heading { since: Time(since), source: None };
        Self { heading, table: Table::new(capacity), editions: BTreeMap::new(), is_heading_saved: false }
    }

    /// None if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let mut book = Self::new(MAX_ENTRIES, 0);
        let damaged = book.load(path).map_err(|fault| anyhow!("cannot use {path:?}: {fault}"))?;
        if let Some(lines @ 1..) = damaged {
            note(format_args!("warning: {path:?} has {}", counted(lines, "damaged line")));
        }
        Ok(damaged.map(|_| book))
    }

    /// In no order.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.table.entries()
    }

    /// Whether entries of this client may have been pushed out.
    pub fn is_crowded(&self, client: IpAddr) -> bool {
        self.table.is_crowded(client)
    }

    /// The name of the gateway's link that a connection took when it was last judged.
    pub fn link_of(&self, flow: &Flow) -> Option<String> {
        let judgement = flow.judgement.as_ref()?;
        let links = &self.editions.get(&judgement.epoch)?.links;
        [judgement.server, judgement.client].iter().find_map(|end| links.get(&end.port?)).cloned()
    }

    /// The entry that a connection belongs to, without any count.
    pub fn entry_for(&self, flow: &Flow) -> Entry {
        Entry::of_flow(flow, flow.judgement.as_ref().and_then(|judgement| self.editions.get(&judgement.epoch)))
    }

    fn load(&mut self, path: &Path) -> Result<Option<usize>, String> {
        journal::read(path, |line| match line {
            Line::Heading(heading) => self.heading = heading.into_owned(),
            Line::Entry(entry) => self.table.restore(entry.into_owned()),
        })
    }

    fn take(&mut self, event: &Event, switch: &Switch) {
        match event {
            Event::Flow(flow, _) => self.table.add(Entry { ended: Some(Ended::of(flow)), ..self.entry_for(flow) }),
            Event::Decision(decision) => {
                let mut entry = Entry::of_decision(decision, self.editions.get(&decision.judgement.epoch));
                // Rules that ask for no facts leave the connection without them.
                if let (None, Some(tuple)) = (&decision.facts, decision.tuple) {
                    let names =
                        switch.identities().names(tuple.src, decision.judgement.client.port, tuple.dst, decision.time);
                    entry.known = Known::of(Some(&Facts { names, ..Facts::default() }));
                }
                self.table.add(entry);
            }
            _ => {}
        }
    }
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
        let (checksum, policy) =
            (loaded.revision.as_ref().map(|it| it.checksum), loaded.policy.as_ref().map(|it| &it.policy));
        let mut book = self.book();
        let latest = book.editions.values().next_back().filter(|latest| latest.checksum == checksum);
        let text = |policy: &weir_policy::Policy, rule| policy.written(rule).chars().take(MAX_TEXT).collect();
        let texts = latest.and_then(|latest| latest.policy.clone()).or_else(|| {
            policy.map(|policy| {
                Arc::new(policy.rules.iter().map(|rule| (rule.name.clone(), text(policy, rule))).collect())
            })
        });
        let attachments = if let Some(Site::Switch(attachments)) = &loaded.site { &attachments[..] } else { &[] };
        // What is refused on its way out has got no further than this.
        let router =
            policy.and_then(|policy| Some(Attachment::new(weir_engine::port::ROUTER, policy.wan.as_ref()?.port)));
        let links = attachments.iter().filter_map(|one| Some((one.number, one.link_name(policy?)?))).collect();
        let ports = attachments
            .iter()
            .chain(&router)
            .filter_map(|one| Some((one.number, (one.clone(), policy?.port(one.port)?.name.clone()))))
            .collect();
        book.editions.insert(epoch, Edition { checksum, policy: texts, ports, links });
        if book.editions.len() > EDITIONS {
            book.editions.pop_first();
        }
        book.heading.source = loaded.revision.as_ref().map(|revision| (revision.path.clone(), policy.is_some()));
        book.is_heading_saved = false;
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
