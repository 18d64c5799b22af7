//! Stock switches as the faster tier of an auxiliary engine, in place of the kernel.
//!
//! Each worker's [`Lender`] picks connections as it does for the kernel, and enters them in a [`Book`]. Whoever speaks to
//! the controller takes the books' [`Changes`], and enters what the switches have counted. No worker waits for that.

mod book;
mod instalments;
mod refusals;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};

use weir_engine::tier::{Envelope, Progress, Route, Tier};
use weir_engine::{MAX_WORKERS, Traffic, port};
use weir_offload::Config;
use weir_wire::Tuple;
use weir_wire::build::Mac;

pub(crate) use self::book::Book;
use crate::clock::Clock;
use crate::offload::Lender;
use crate::worker::Thread;
use crate::{Datapath, lock};

/// For each switch, whose flow-mods are dear.
const LOANS_PER_SECOND: f64 = 500.0;
const VLAN_ID: u32 = 0xfff;

/// Below 2^48, and unlike those of an earlier run.
pub type LoanId = u64;

/// One direction of a connection, as its switch sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Passage {
    /// The engine's own.
    pub port: u32,
    /// 0 is none.
    pub vlan: u16,
    /// The sender's, and the receiver's.
    pub macs: [Mac; 2],
    pub tuple: Tuple,
    pub queue: Option<u32>,
}

impl Passage {
    fn new(&Envelope { port, src, dst, tag, .. }: &Envelope, tuple: Tuple) -> Self {
        Self { port, vlan: (tag & VLAN_ID) as u16, macs: [src, dst], tuple, queue: None }
    }

    /// None unless the rules let it go on as it came.
    pub(crate) fn of(route: &Route) -> Option<Self> {
        let (arrives, leaves) = (Self::new(&route.arrives, route.tuple), Self::new(&route.leaves, route.new_tuple));
        let is_untouched =
            Self { port: arrives.port, ..leaves } == arrives && route.hops == 0 && route.written == Default::default();
        (is_untouched && [arrives.port, port::SINK].contains(&leaves.port))
            .then_some(Self { queue: route.queue, ..arrives })
    }

    fn reversed(&self) -> Self {
        Self { macs: [self.macs[1], self.macs[0]], tuple: self.tuple.reversed(), ..*self }
    }
}

/// What the controller is yet to be told. Each passage is the client's.
#[derive(Debug, Default, PartialEq)]
pub struct Changes {
    pub lent: Vec<(LoanId, Passage)>,
    pub recalled: Vec<LoanId>,
    /// The connections whose copies were refused.
    pub refused: Vec<Passage>,
}

/// The engine's view of a book.
pub(crate) struct StockTier {
    pub book: Arc<Mutex<Book>>,
    now: Box<dyn Fn() -> u64 + Send>,
}

impl Tier for StockTier {
    fn progress(&self, place: u32) -> Progress {
        lock(&self.book).progress(place, (self.now)())
    }

    fn share(&self, _place: u32, _progress: &Progress) {}

    fn recall(&self, place: u32) {
        lock(&self.book).recall(place, (self.now)());
    }

    fn is_blind(&self) -> bool {
        true
    }
}

/// The books of all workers.
pub struct Bypass {
    books: Vec<Arc<Mutex<Book>>>,
    config: Option<Config>,
    clock: Clock,
}

impl Datapath {
    /// Takes every connection back from the kernel, for good. Without a `config`, nothing is ever lent.
    /// `copy_priority` is the VLAN priority of frames that are only copies.
    pub fn start_bypass(&self, config: Option<Config>, copy_priority: u8) -> Bypass {
        let (clock, workers) = (self.crew.clock, self.crew.desks.len());
        let book = |worker| Arc::new(Mutex::new(Book::new(worker, copy_priority, clock.now())));
        let books: Vec<_> = (0..workers).map(book).collect();
        let mut tiers =
            books.iter().map(|book| StockTier { book: Arc::clone(book), now: Box::new(move || clock.now()) });
        self.crew.ask_each(|| {
            let tier = tiers.next();
            move |thread: &mut Thread| {
                thread.credit_kernel();
                thread.end_loans();
                let counters = thread.lender.take().map(|kernel| kernel.counters).unwrap_or_default();
                thread.lender = tier.map(|tier| Lender::for_stock(tier, &mut thread.engine));
                thread.lender.iter_mut().for_each(|lender| lender.counters = counters.clone());
            }
        });
        Bypass { books, config: config.map(|all| Config { rate: LOANS_PER_SECOND / workers as f64, ..all }), clock }
    }
}

impl Bypass {
    /// How many loans there may be at each port, up to the slots of the config.
    pub fn grant(&self, datapath: &Datapath, slots: &[(u32, u32)]) {
        let Some(config) = &self.config else { return };
        let (workers, clock, mut next) = (self.books.len(), self.clock, 0..);
        datapath.crew.ask_each(|| {
            let (worker, config) = (next.next().unwrap_or(0), config.clone());
            let share = |&(port, all): &(u32, u32)| (port, ((all as usize).min(config.slots) + worker) / workers);
            let shares: Vec<_> = slots.iter().map(share).collect();
            move |thread: &mut Thread| {
                thread.lender.iter_mut().for_each(|lender| lender.set_slots(&shares, &config, clock.now()))
            }
        });
    }

    pub fn take_changes(&self) -> Changes {
        let mut changes = Changes::default();
        self.books.iter().for_each(|book| lock(book).take_changes(&mut changes, self.clock.now()));
        changes
    }

    /// Those changes have reached no controller. Nothing more is lent until [`Bypass::meet_master`].
    pub fn lose(&self, changes: &Changes) {
        self.books.iter().for_each(|book| lock(book).set_open(false));
        changes.lent.iter().for_each(|&(id, _)| self.end(id, Default::default()));
    }

    /// Gives the loans that stand. The controller is to end all others.
    pub fn meet_master(&self) -> Vec<(LoanId, Passage)> {
        self.books.iter().flat_map(|book| lock(book).meet_master(self.clock.now())).collect()
    }

    /// All that the switches have carried, of the loans that have moved since the last poll.
    pub fn count(&self, totals: impl Iterator<Item = (LoanId, [Traffic; 2])>) {
        self.books.iter().for_each(|book| lock(book).hear_of_poll(self.clock.now()));
        totals.for_each(|(id, total)| self.with_book(id, |book, now| book.count(id, total, now)));
    }

    /// The switch has its flows no more.
    pub fn end(&self, id: LoanId, total: [Traffic; 2]) {
        self.with_book(id, |book, now| book.end(id, total, now));
    }

    fn with_book(&self, id: LoanId, act: impl FnOnce(&mut Book, u64)) {
        if let Some(book) = self.books.get((id % MAX_WORKERS as u64) as usize) {
            act(&mut lock(book), self.clock.now());
        }
    }
}
