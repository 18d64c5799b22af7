//! The threads and sockets that drive the [watcher](crate::watch).
//!
//! One thread has real-time priority, and does only what never waits. Looking up an interface or closing a socket can
//! take tens of milliseconds in the kernel, so that is left to the [`Keeper`], on an ordinary thread or the caller's.

mod keeper;
mod sentry;

use std::io;
use std::os::fd::AsFd;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use weir_datapath::bystander::{Doorbell, LinkMonitor, Poller, Readiness};
use weir_datapath::privileges::{self, Capabilities};
use weir_wire::locks::lock;

use self::keeper::{Keeper, Post};
use self::sentry::Sentry;
use crate::chance::secret;
use crate::{LinkReport, Notice, Watch};

/// How often a socket that would not open is tried again.
const RETRY: Duration = Duration::from_secs(1);

enum Order {
    /// Answered once it has taken effect.
    Configure(Vec<Post>, SyncSender<()>),
    Report(SyncSender<Vec<LinkReport>>),
    Mark(u64, Vec<u32>),
    Tell(Notice),
    Close(Farewell),
}

/// The real-time thread's orders. Not a channel: that spins for a sender, whom this thread may have preempted.
struct Inbox {
    /// None once it is closed.
    orders: Mutex<Option<Vec<Order>>>,
    bell: Doorbell,
}

impl Inbox {
    fn post(&self, order: Order) {
        if let Some(orders) = &mut *lock(&self.orders) {
            orders.push(order);
        }
        self.bell.ring();
    }

    fn ask<T>(&self, order: impl FnOnce(SyncSender<T>) -> Order) -> Option<T> {
        let (sender, answer) = sync_channel(1);
        self.post(order(sender));
        answer.recv().ok()
    }
}

struct Shared {
    inbox: Inbox,
    keeper: Mutex<Keeper>,
    closing: Doorbell,
}

/// What becomes of the links when the monitor ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Farewell {
    /// They go on forwarding, so BFD peers are told that the silence to come is no failure.
    ForNow,
    ForGood,
}

/// Finds out which of a gateway's links are usable.
pub struct Monitor {
    shared: Arc<Shared>,
    /// Nothing is sent on these. Each closes when its thread has ended.
    threads: Mutex<Vec<Receiver<()>>>,
}

impl Monitor {
    /// It has no links yet. `tell` runs on the thread that times BFD, so it must not wait.
    pub fn start(tell: impl FnMut(Notice) + Send + 'static) -> io::Result<Self> {
        let (ping_id, changes) = (secret() as u16, LinkMonitor::new()?);
        let inbox = Inbox { orders: Mutex::new(Some(Vec::new())), bell: Doorbell::new()? };
        let shared = Arc::new(Shared { inbox, keeper: Mutex::new(Keeper::new(ping_id)), closing: Doorbell::new()? });
        let monitor = Self { shared, threads: Mutex::default() };
        monitor
            .spawn("weir-wan", Capabilities::SYS_NICE, move |shared| Sentry::new(ping_id).run(&shared.inbox, tell))?;
        monitor.spawn("weir-wan-links", privileges::NETWORK, move |shared| follow_interfaces(shared, &changes))?;
        Ok(monitor)
    }

    /// All the links, in their order. When this returns, what it changes at once has been told.
    pub fn configure(&self, watches: Vec<Watch>) {
        lock(&self.shared.keeper).configure(watches, &self.shared.inbox);
    }

    /// Empty once it is closed.
    pub fn report(&self) -> Vec<LinkReport> {
        self.shared.inbox.ask(Order::Report).unwrap_or_default()
    }

    /// Sends a ping behind the traffic of each of these ports that is usable. [`Notice::Marked`] follows when each has
    /// answered or is no longer usable, which may be never.
    pub fn mark(&self, token: u64, ports: &[u32]) {
        self.shared.inbox.post(Order::Mark(token, ports.into()));
    }

    /// Ends the threads.
    pub fn close(&self, farewell: Farewell) {
        self.shared.inbox.post(Order::Close(farewell));
        self.shared.closing.ring();
        for thread in lock(&self.threads).drain(..) {
            let _ = thread.recv();
        }
    }

    fn spawn(&self, name: &str, wanted: Capabilities, work: impl FnOnce(&Shared) + Send + 'static) -> io::Result<()> {
        let (shared, (running, ended)) = (Arc::clone(&self.shared), sync_channel(0));
        lock(&self.threads).push(ended);
        privileges::spawn(name, wanted, move || {
            work(&shared);
            drop(running);
        })
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.close(Farewell::ForGood);
    }
}

fn follow_interfaces(shared: &Shared, changes: &LinkMonitor) {
    let mut poller = Poller::default();
    while poller.wait([shared.closing.as_fd(), changes.as_fd()], Some(RETRY)).first() == Some(&Readiness::Quiet) {
        changes.drain();
        lock(&shared.keeper).refresh(&shared.inbox);
    }
}
