//! IPFIX export: a record for each direction of each connection, and for packets that were denied.
//!
//! Connections only ever count upwards, in both tiers. The exporter remembers how much of each it has reported, and
//! sends the difference: when the connection ends, and before that whenever a *sweep* of the tables finds traffic that
//! has waited for the active timeout. So the records add up to the connection's own counts, and packets pay nothing.
//!
//! A sweep holds the exporter's lock from reading a page until it has reported it. The event that ends a connection in
//! that page is therefore always handled afterwards.

mod message;
pub(super) mod records;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use foldhash::HashMap;
use weir_datapath::Datapath;
use weir_engine::{Ending, Event, Flow, SECOND, Traffic};
use weir_wire::Address;
use weir_wire::locks::lock;

use self::message::{Packer, Record};
use self::records::EndReason;
use super::Mode;
use super::link::{Link, Peer};
use super::queue::Queue;
use super::writer::{Sink, try_flush};

pub const PORT: u16 = 4739;
const SWEEPS_PER_TIMEOUT: u32 = 4;
/// A connection that has been silent for this long counts as idle.
const IDLE: u64 = 15 * SECOND;
/// How long the event of a connection that has left the tables may take.
const GRACE: u64 = 60 * SECOND;
/// The next daemon is waiting.
const LAST_SWEEP: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Exporter {
    books: Arc<Mutex<Books>>,
    queue: Arc<Queue>,
    timeout: Duration,
}

struct Books {
    link: Link,
    packer: Packer,
    /// By flow id. Connections that are younger than the timeout are not here.
    accounts: HashMap<u64, Account>,
}

#[derive(Clone, Copy)]
struct Account {
    reported: [Traffic; 2],
    /// Who came first in that. The ends change roles if the server of an observed connection commits it.
    client: (Address, u16),
    /// The rest came after this time.
    since: u64,
    /// When a sweep last found the connection.
    seen: u64,
}

impl Exporter {
    pub(super) fn new(collector: Peer, queue: Arc<Queue>, timeout: Duration) -> Self {
        let link = Link::new(collector, Arc::clone(&queue));
        let books = Books { link, packer: Packer::default(), accounts: HashMap::default() };
        Self { books: Arc::new(Mutex::new(books)), queue, timeout }
    }

    pub(super) fn wants(event: &Event) -> bool {
        matches!(event, Event::Flow(..)) || matches!(event, Event::Decision(decision) if records::is_denial(decision))
    }

    /// To be called before any port is open. What inherited connections have carried was the last daemon's to report.
    pub fn inherit(&self, datapath: &Datapath) {
        self.sweep(datapath, None, Books::settle);
    }

    /// Reports the connections that last.
    pub fn keep_sweeping(&self, datapath: &Datapath) -> ! {
        let pause = self.timeout / SWEEPS_PER_TIMEOUT;
        let patience = (self.timeout - pause).as_nanos() as u64;
        loop {
            std::thread::sleep(pause);
            let began = datapath.now();
            if self.sweep(datapath, None, |books, flow, now| books.review(flow, now, patience)) {
                // Their events were lost.
                let horizon = began.saturating_sub(GRACE + 2 * patience);
                lock(&self.books).accounts.retain(|_, account| account.seen >= horizon);
            }
        }
    }

    /// Reports the connections that go on without this daemon.
    pub fn hand_on(&self, datapath: &Datapath) {
        let deadline = Instant::now() + LAST_SWEEP;
        self.sweep(datapath, Some(deadline), |books, flow, now| {
            books.report(flow, EndReason::Forced);
            books.settle(flow, now);
        });
    }

    /// False if it had to stop early. What was not reported then waits in the connections' counts.
    fn sweep(&self, datapath: &Datapath, deadline: Option<Instant>, visit: impl Fn(&mut Books, &Flow, u64)) -> bool {
        let mut pages = datapath.connection_pages();
        loop {
            let mut books = lock(&self.books);
            if !try_flush(&mut *books, &self.queue, Mode::Live) || deadline.is_some_and(|end| Instant::now() > end) {
                return false;
            }
            let (now, Some(flows)) = (datapath.now(), pages.next()) else { return true };
            flows.iter().for_each(|flow| visit(&mut books, flow, now));
        }
    }
}

impl Books {
    fn review(&mut self, flow: &Flow, now: u64, patience: u64) {
        let account = self.accounts.get_mut(&flow.id).map(|account| {
            account.seen = now;
            *account
        });
        let has_news = account.is_none_or(|account| account.reported != totals(flow));
        if has_news && now < account.map_or(flow.start, |account| account.since) + patience {
            return;
        }
        let lasting = if flow.end + IDLE < now { EndReason::Idle } else { EndReason::Active };
        self.report(flow, if flow.phase.is_over() { EndReason::EndOfFlow } else { lasting });
        self.settle(flow, now);
    }

    fn report(&mut self, flow: &Flow, reason: EndReason) {
        let account = self.accounts.get(&flow.id);
        let (reported, since) = account.map_or((Default::default(), flow.start), |it| (it.reported, it.since));
        let swap = usize::from(account.is_some_and(|account| account.client != client(flow)));
        let news = [0, 1].map(|side| totals(flow)[side] - reported[side ^ swap]);
        records::of_flow(flow, since, news, reason).for_each(|record| self.pack(&record));
    }

    fn settle(&mut self, flow: &Flow, now: u64) {
        self.accounts.insert(flow.id, Account { reported: totals(flow), client: client(flow), since: now, seen: now });
    }

    fn pack(&mut self, record: &Record) {
        self.packer.add(record, export_time());
    }
}

impl Sink for Books {
    fn add(&mut self, event: &Event) {
        match event {
            Event::Flow(flow, ending) => {
                let reason = match ending {
                    _ if flow.phase.is_over() => EndReason::EndOfFlow,
                    Ending::Timeout => EndReason::Idle,
                    Ending::Replaced => EndReason::EndOfFlow,
                    Ending::Evicted => EndReason::LackOfResources,
                    Ending::Forced | Ending::Shutdown => EndReason::Forced,
                };
                self.report(flow, reason);
                self.accounts.remove(&flow.id);
            }
            Event::Decision(decision) => records::of_denial(decision).iter().for_each(|record| self.pack(record)),
            _ => {}
        }
    }

    fn flush(&mut self) -> Result<(), String> {
        self.packer.seal(export_time());
        self.packer.full.drain(..).for_each(|(message, records)| self.link.push(message, records));
        let outcome = self.link.flush();
        if self.link.take_interruption() {
            self.packer.forget_templates();
        }
        outcome.map_err(|error| format!("cannot send IPFIX records to {}: {error}", self.link.peer()))
    }
}

impl Sink for Exporter {
    fn add(&mut self, event: &Event) {
        lock(&self.books).add(event);
    }

    fn flush(&mut self) -> Result<(), String> {
        lock(&self.books).flush()
    }
}

fn totals(flow: &Flow) -> [Traffic; 2] {
    [flow.to_server, flow.to_client]
}

fn client(flow: &Flow) -> (Address, u16) {
    (flow.tuple.src, flow.tuple.src_port)
}

fn export_time() -> u32 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as u32
}
