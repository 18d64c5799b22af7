//! Ports and the worker threads that drive the engine.
//!
//! Each worker thread owns its queues, its share of the connections and its counters, and nothing else touches them.
//! [`Datapath`] is the control side: whatever it wants of a worker is a short job, which the worker does between two
//! bursts. What is slow, such as opening a socket or freeing old rules, happens on the thread that asked. One more
//! thread watches the links. All these threads last as long as the process.

mod assist;
mod clock;
mod huge_pages;
mod kernel;
mod port;
mod ports;
mod report;
mod worker;

use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use weir_engine::{Event, Flow, Pipeline, Switch, Trace, Worker};
use weir_wire::{Frame, Meta};

pub use crate::assist::{AssistReport, NicAssist};
use crate::clock::Clock;
pub use crate::huge_pages::HugePages;
use crate::kernel::doorbell::Doorbell;
use crate::kernel::link::LinkMonitor;
use crate::kernel::poll::Poller;
pub use crate::port::{Interface, InterfaceError, LinkState, PortCounters, PortDrop, PortKind};
use crate::ports::PortTable;
pub use crate::ports::{PortError, PortLink};
use crate::report::Share;
pub use crate::report::{Report, WorkerReport};
pub use crate::worker::EventSink;
use crate::worker::{Crew, Desk, Thread};

/// The places in a connection table that one job looks at.
const PAGE: usize = 1024;
/// How often a port that failed to open is tried again.
const RETRY: Duration = Duration::from_secs(1);

/// A place in the connection tables: a worker, and a slot of its table. The first is `(0, 0)`.
pub type Cursor = (usize, usize);

pub struct Datapath {
    switch: Arc<Switch>,
    crew: Crew,
    ports: Arc<Mutex<PortTable>>,
    /// Locked while the workers may be running different ones.
    pipeline: Mutex<Arc<Pipeline>>,
}

impl Datapath {
    /// Starts the workers, with no ports. `events` makes each one's sink, and `on_link` hears of each change of state.
    pub fn start(
        switch: Arc<Switch>,
        pipeline: Arc<Pipeline>,
        events: impl Fn() -> EventSink,
        on_link: impl Fn(&PortLink) + Send + 'static,
    ) -> io::Result<Self> {
        let desks = (0..switch.settings().workers).map(|_| Desk::new()).collect::<io::Result<_>>()?;
        let crew = Crew { desks, clock: Clock::new(), alarm: Arc::new(Doorbell::new()?) };
        for index in 0..crew.desks.len() {
            let thread = Thread::new(index, Worker::new(&switch, index, Arc::clone(&pipeline)), crew.clone(), events());
            spawn(format!("weir-worker-{index}"), move || thread.run())?;
        }
        let ports = Arc::new(Mutex::new(PortTable::new(crew.clone(), Arc::clone(&switch))));
        let (monitor, alarm, watched) = (LinkMonitor::new()?, Arc::clone(&crew.alarm), Arc::clone(&ports));
        spawn("weir-links".into(), move || watch_links(&monitor, &alarm, &watched, on_link))?;
        Ok(Self { switch, crew, ports, pipeline: Mutex::new(pipeline) })
    }

    /// When this returns, the port forwards.
    pub fn add_port(&self, number: u32, interface: Interface) -> Result<PortLink, PortError> {
        lock(&self.ports).add(number, interface)
    }

    pub fn remove_port(&self, number: u32) -> Result<PortLink, PortError> {
        lock(&self.ports).remove(number)
    }

    pub fn pipeline(&self) -> Arc<Pipeline> {
        Arc::clone(&lock(&self.pipeline))
    }

    /// Each packet meets either the old rules or the new. When this returns, all that met the old have been sent.
    pub fn install(&self, pipeline: &Arc<Pipeline>) {
        let mut current = lock(&self.pipeline);
        self.crew.ask_each(|| {
            let pipeline = Arc::clone(pipeline);
            move |thread| thread.engine.install(pipeline)
        });
        *current = Arc::clone(pipeline);
    }

    pub fn report(&self, with_rules: bool) -> Report {
        let links = lock(&self.ports).links().collect();
        let pipeline = lock(&self.pipeline);
        let shares = self.crew.ask_each(|| move |thread| Share::of(thread, with_rules));
        Report::merge(links, Arc::clone(&pipeline), shares)
    }

    /// One page of connections, which may be empty, and where the next begins if there is one.
    pub fn connections(&self, (worker, slot): Cursor) -> (Vec<Flow>, Option<Cursor>) {
        let Some(desk) = self.crew.desks.get(worker) else { return (Vec::new(), None) };
        let (flows, next) = desk.ask(move |thread| thread.engine_now().connections(slot, PAGE)).wait();
        let next_worker = (worker + 1 < self.crew.desks.len()).then_some((worker + 1, 0));
        (flows, next.map(|slot| (worker, slot)).or(next_worker))
    }

    /// What would happen to a frame now, by the live connections of the worker that would get it.
    pub fn trace(&self, mut frame: Vec<u8>, in_port: u32, assumed_state: Option<u8>) -> Trace {
        let owner = self.switch.owner_of(&Frame::new(&mut frame, 0, Meta::default())).unwrap_or(0);
        self.crew.desks[owner]
            .ask(move |thread| {
                let engine = thread.engine_now();
                engine.fit_sequence(&mut frame);
                engine.trace(&frame, in_port, assumed_state)
            })
            .wait()
    }

    /// The time on the clock of flows and events.
    pub fn now(&self) -> u64 {
        self.crew.clock.now()
    }

    /// Gives every interface back and ends every connection. The last events go to `write`, which may take its time.
    pub fn stop(&self, mut write: impl FnMut(Vec<Event>)) {
        lock(&self.ports).close();
        for desk in &*self.crew.desks {
            let mut is_finished = false;
            while !is_finished {
                let events;
                (is_finished, events) = desk.ask(Thread::finish).wait();
                write(events);
            }
        }
    }
}

fn watch_links(monitor: &LinkMonitor, alarm: &Doorbell, ports: &Mutex<PortTable>, on_link: impl Fn(&PortLink)) {
    let (mut poller, mut retry) = (Poller::default(), None);
    loop {
        poller.wait([monitor.as_fd(), alarm.as_fd()], retry);
        monitor.drain();
        alarm.silence();
        let mut table = lock(ports);
        let changed = table.refresh_all();
        retry = table.links().any(|link| matches!(link.state, LinkState::Failed(_))).then_some(RETRY);
        drop(table);
        changed.iter().for_each(&on_link);
    }
}

/// A switch that lacks one of its threads must not look alive, so a panic ends the process. Its ports stay closed.
fn spawn(name: String, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let guarded = move || {
        if std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).is_err() {
            std::process::abort();
        }
    };
    std::thread::Builder::new().name(name).spawn(guarded).map(drop)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
