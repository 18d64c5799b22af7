//! Ports and the worker threads that drive the engine.
//!
//! Each worker thread owns its queues, its share of the connections and its counters, and nothing else touches them.
//! [`Datapath`] is the control side: whatever it wants of a worker is a short job, which the worker does between two
//! bursts. What is slow, such as opening a socket or freeing old rules, happens on the thread that asked. One more
//! thread watches the links. All these threads last as long as the process.

mod amendments;
mod assist;
pub mod bypass;
pub mod bystander;
mod chains;
mod clock;
mod controllers;
pub mod cpu;
pub mod fuzz;
mod host;
mod huge_pages;
mod kernel;
mod leftovers;
mod link_watch;
mod offload;
mod port;
mod ports;
pub mod privileges;
mod report;
mod restart;
mod revocation;
mod tunnels;
mod uplinks;
mod vigil;
mod wire;
mod worker;

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};

use weir_engine::queues::Plan;
use weir_engine::security::{Meter, Reading};
use weir_engine::{Assumed, Event, Flow, Pipeline, Switch, Tap, Trace, Worker};
use weir_wire::locks::lock;
use weir_wire::{Frame, Meta};

pub use crate::assist::{AssistReport, NicAssist};
pub use crate::chains::{CHAIN_PORTS, NoticeSink, is_chain_port};
use crate::clock::Clock;
pub use crate::host::{Blocks, Door, HostInterface, HostPlan, host_port_name, is_relay, release_host};
pub use crate::huge_pages::HugePages;
pub use crate::kernel::address::{Address, addresses};
use crate::kernel::doorbell::Doorbell;
pub use crate::kernel::enclave::{Enclave, Veth};
pub use crate::kernel::fence::Fence;
use crate::kernel::link::LinkMonitor;
pub use crate::kernel::multipath;
pub use crate::kernel::survey::{BridgeVlans, Found, Lookout, survey};
pub use crate::kernel::vxlan::TunnelDevice;
pub use crate::leftovers::Leftover;
use crate::leftovers::name_hash;
use crate::offload::Lender;
pub use crate::offload::{MAX_SLOTS, Recalls};
pub use crate::port::PortPair;
pub use crate::port::{Interface, InterfaceError, LinkState, PortCounters, PortDrop, PortKind, PortQueues, Vxlan};
use crate::port::{Setting, Steering};
use crate::ports::PortTable;
pub use crate::ports::{PortError, PortLink};
use crate::report::Share;
pub use crate::report::{Report, WorkerReport};
use crate::restart::{Adopted, Inheritance};
pub use crate::tunnels::Tunnels;
pub use crate::vigil::Vigil;
use crate::worker::{Chains, Crew, Desk, Thread};
pub use crate::worker::{EventSink, UpcallSink};

/// The places in a connection table that one job looks at.
const PAGE: usize = 1024;

/// A place in the connection tables: a worker, and a slot of its table. The first is `(0, 0)`.
pub type Cursor = (usize, usize);

pub struct Options {
    /// The ports carry it, so that a later daemon of the same name adopts them.
    pub name: String,
    /// For all workers together. None sends every packet through the engine.
    pub offload: Option<weir_offload::Config>,
    /// The ports pass everything while no daemon runs.
    pub fails_open: bool,
}

pub struct Datapath {
    switch: Arc<Switch>,
    crew: Crew,
    ports: Arc<Mutex<PortTable>>,
    /// Locked while the workers may be running different ones.
    pipeline: Mutex<Arc<Pipeline>>,
    /// The pipelines that edits have replaced, which are kept so that no worker has to free them.
    replaced: Mutex<VecDeque<Arc<Pipeline>>>,
    fails_open: bool,
    /// Until the switch has started.
    adopted: Mutex<Adopted>,
    /// Why there is no kernel path, if one was asked for.
    pub offload_error: Option<String>,
    /// Why the kernel table of an earlier daemon could not be read.
    pub adoption_error: Option<String>,
    /// A later daemon with the same privileges could read this one's kernel table.
    pub is_adoptable: bool,
}

impl Datapath {
    /// Starts the workers, with no ports. `events` makes each one's sink, and `on_link` hears of each change of state.
    /// What an earlier daemon has left in the kernel goes on as it was until [`Datapath::finish_start`].
    pub fn start(
        switch: Arc<Switch>,
        pipeline: Arc<Pipeline>,
        options: Options,
        events: impl Fn() -> EventSink,
        on_link: impl Fn(&PortLink) + Send + 'static,
    ) -> io::Result<Self> {
        libbpf_rs::set_print(None);
        switch.set_audience(Default::default());
        let (workers, clock) = (switch.settings().workers, Clock::new());
        let Inheritance { leftovers, kernel, connections, offload_error, adoption_error } =
            Inheritance::take(&options, clock)?;
        let desks = (0..workers).map(|_| Desk::new()).collect::<io::Result<_>>()?;
        let chains = Arc::new(Mutex::new(Chains::new(switch.settings().seed)));
        let crew = Crew { desks, clock, alarm: Arc::new(Doorbell::new()?), chains };
        for index in 0..workers {
            let mut engine = Worker::new(&switch, index, Arc::clone(&pipeline));
            let lender = kernel.as_ref().zip(options.offload.clone()).map(|(kernel, all)| {
                let (slots, rate) = ((all.slots + index) / workers, all.rate / workers as f64);
                Lender::new(&kernel.table, weir_offload::Config { slots, rate, ..all }, &mut engine)
            });
            let thread = Thread::new(index, &switch, engine, lender, crew.clone(), events());
            privileges::spawn(&format!("weir-worker-{index}"), privileges::NOTHING, move || thread.run())?;
        }
        let adopted = Mutex::new(restart::restore(&crew, &switch, connections, kernel.as_deref()));
        let is_adoptable = kernel.as_ref().is_some_and(|kernel| kernel.table.maps.can_be_found());
        let steering = Steering { workers, key: switch.owner_key() };
        let setting = Setting { steering, switch: name_hash(&options.name), kernel, endpoints: Default::default() };
        let ports = Arc::new(Mutex::new(PortTable::new(crew.clone(), Arc::clone(&switch), setting, leftovers)?));
        let (monitor, alarm, watched) = (LinkMonitor::new()?, Arc::clone(&crew.alarm), Arc::clone(&ports));
        privileges::spawn("weir-links", privileges::PORTS, move || {
            link_watch::run(&monitor, &alarm, &watched, on_link)
        })?;
        let (pipeline, replaced, fails_open) = (Mutex::new(pipeline), Mutex::default(), options.fails_open);
        Ok(Self {
            switch,
            crew,
            ports,
            pipeline,
            replaced,
            fails_open,
            adopted,
            offload_error,
            adoption_error,
            is_adoptable,
        })
    }

    /// When this returns, the port forwards. `is_late` has a later daemon add it again without being told.
    pub fn add_port(&self, number: u32, interface: Interface, is_late: bool) -> Result<PortLink, PortError> {
        lock(&self.ports).add(number, interface, is_late)
    }

    /// Adds a port, or changes its kind. If it is missing or cannot be opened, it stays in that state until it can.
    /// With `only`, it takes no interface of that name but the one with this index.
    pub fn put_port(&self, number: u32, interface: Interface, only: Option<u32>) -> Result<PortLink, PortError> {
        lock(&self.ports).put(number, interface, only)
    }

    /// Joins the machine to the switch. To be called before the ports that the plan names are added.
    pub fn set_host(&self, plan: &HostPlan) -> Result<(), PortError> {
        lock(&self.ports).set_host(plan)
    }

    /// Undoes what only earlier plans needed. To be called once their ports are removed.
    pub fn settle_host(&self) -> io::Result<()> {
        lock(&self.ports).settle_host()
    }

    /// The pairs of ports that mirror each other's link state.
    pub fn set_wires(&self, wires: &[[u32; 2]]) {
        lock(&self.ports).set_wires(wires);
    }

    /// Gives a port queues, changes them or takes them away. No frame is lost by that, and none overtakes another.
    pub fn set_queues(&self, number: u32, plan: Option<Plan>) -> Result<(), PortError> {
        lock(&self.ports).set_queues(number, plan)
    }

    /// Of the ports that have any.
    pub fn queues(&self) -> Vec<PortQueues> {
        lock(&self.ports).queues()
    }

    pub fn remove_port(&self, number: u32) -> Result<PortLink, PortError> {
        lock(&self.ports).remove(number)
    }

    /// Of the ports that the engine has.
    pub fn links(&self) -> Vec<PortLink> {
        lock(&self.ports).links().filter(|link| !is_chain_port(link.number)).collect()
    }

    pub fn pipeline(&self) -> Arc<Pipeline> {
        Arc::clone(&lock(&self.pipeline))
    }

    /// Each packet meets either the old rules or the new. When this returns, all that met the old have been sent,
    /// and the kernel forwards nothing that the new would not.
    pub fn install(&self, pipeline: &Arc<Pipeline>) -> Recalls {
        self.install_by(pipeline, || |_: &mut Thread| ())
    }

    /// Each worker does the job that `prelude` makes for it just before it changes over.
    fn install_by<Job>(&self, pipeline: &Arc<Pipeline>, prelude: impl Fn() -> Job) -> Recalls
    where
        Job: FnOnce(&mut Thread) + Send + 'static,
    {
        let mut current = lock(&self.pipeline);
        let take_recalls = || self.crew.ask_each(|| Thread::take_recalls);
        // These were for changes to ports.
        take_recalls();
        self.crew.revise(|| {
            let (prelude, pipeline) = (prelude(), Arc::clone(pipeline));
            move |thread| {
                prelude(thread);
                thread.engine.install(pipeline)
            }
        });
        *current = Arc::clone(pipeline);
        let shares = take_recalls();
        Recalls { all: shares.iter().map(|share| share.all).sum(), cut: shares.iter().map(|share| share.cut).sum() }
    }

    /// When this returns, the kernel forwards nothing that the tap may want.
    pub fn add_tap(&self, tap: &Arc<dyn Tap>) {
        // A reload would take these recalls for its own.
        let _rules = lock(&self.pipeline);
        self.crew.revise(|| {
            let tap = Arc::clone(tap);
            move |thread| thread.engine.add_tap(tap)
        });
    }

    /// Connections go back to the kernel as their packets earn it.
    pub fn remove_tap(&self, tap: &Arc<dyn Tap>) {
        self.crew.ask_each(|| {
            let tap = Arc::clone(tap);
            move |thread| thread.engine.remove_tap(&tap)
        });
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
        let read = move |thread: &mut Thread| {
            if slot == 0 {
                thread.credit_kernel();
            }
            thread.engine_now().connections(slot, PAGE)
        };
        let (flows, next) = desk.ask(read).wait();
        let next_worker = (worker + 1 < self.crew.desks.len()).then_some((worker + 1, 0));
        (flows, next.map(|slot| (worker, slot)).or(next_worker))
    }

    /// All pages of [`Self::connections`]. Each is read when it is asked for.
    pub fn connection_pages(&self) -> impl Iterator<Item = Vec<Flow>> {
        let mut next = Some((0, 0));
        std::iter::from_fn(move || {
            let flows;
            (flows, next) = self.connections(next?);
            Some(flows)
        })
    }

    /// The pipeline in force, and its first `limit` meters. They are read one by one, so that packets pass in between.
    pub fn readings(&self, limit: usize) -> (Arc<Pipeline>, Vec<(Meter, Reading)>) {
        let pipeline = lock(&self.pipeline);
        let read = |&meter: &Meter| {
            Some((meter, self.crew.desks.first()?.ask(move |thread| thread.engine_now().read(&meter)).wait()?))
        };
        (Arc::clone(&pipeline), pipeline.meters().take(limit).filter_map(read).collect())
    }

    /// Sends an envoy round the detectors' [clusters](Worker::confer), once `prepare` has told it the time.
    pub fn confer<E: Send + 'static>(&self, mut envoy: E, prepare: fn(&mut E, u64)) -> E {
        let clock = self.crew.clock;
        let round = move |thread: &mut Thread| {
            prepare(&mut envoy, clock.now());
            thread.engine_now().confer(&mut envoy);
            envoy
        };
        self.crew.desks[0].ask(round).wait()
    }

    /// Has the workers report the drops that they have only counted so far.
    pub fn summarise_drops(&self) {
        self.crew.ask_each(|| Thread::summarise_drops);
    }

    /// What would happen to a frame now, by the live connections of the worker that would get it.
    pub fn trace(&self, mut frame: Vec<u8>, in_port: u32, assumed: Assumed) -> Trace {
        let owner = self.switch.owner_of(&Frame::new(&mut frame, 0, Meta::default())).unwrap_or(0);
        self.crew.desks[owner]
            .ask(move |thread| {
                let engine = thread.engine_now();
                engine.fit_sequence(&mut frame);
                engine.trace(&frame, in_port, Some(assumed))
            })
            .wait()
    }

    pub fn switch(&self) -> &Switch {
        &self.switch
    }

    /// The time on the clock of flows and events.
    pub fn now(&self) -> u64 {
        self.crew.clock.now()
    }

    /// Gives every interface back and ends every connection. The last events go to `write`, which may take its time.
    pub fn stop(&self, write: impl FnMut(Vec<Event>)) {
        lock(&self.ports).close();
        self.crew.ask_each(|| Thread::end_loans);
        self.finish(write);
    }

    /// Ends the connections that the kernel does not hold. The ports must be closed or [left](Datapath::leave).
    pub fn finish(&self, mut write: impl FnMut(Vec<Event>)) {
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

/// A switch that lacks one of its threads must not look alive, so a panic ends the process. Its ports stay closed.
pub fn spawn(name: String, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let guarded = move || {
        if std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).is_err() {
            std::process::abort();
        }
    };
    std::thread::Builder::new().name(name).spawn(guarded).map(drop)
}
