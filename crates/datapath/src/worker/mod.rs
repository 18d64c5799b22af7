//! A worker thread: takes bursts from its queues, runs each through the engine, and sends the results.
//!
//! A worker with nothing to do sleeps until a frame, a job or one of the engine's deadlines comes, so an idle switch
//! uses no CPU. Its [`Vigil`] says when it polls instead.

mod chains;
mod desk;
mod hand_over;
mod holding;
mod load;
mod outputs;
mod parcels;
mod shaping;
mod upcalls;

use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{iter, mem};

use weir_engine::{Event, NEVER, Outbox, PacketOut, PortConfig, Ports, Switch, Worker};
use weir_wire::Meta;

pub use self::chains::Chains;
use self::chains::Detours;
pub use self::desk::Desk;
use self::desk::Pending;
use self::load::LoadMeter;
pub use self::outputs::EventSink;
use self::outputs::{Outlet, Outputs};
use self::parcels::Parcels;
pub use self::upcalls::UpcallSink;
use crate::chains::is_chain_port;
use crate::clock::Clock;
use crate::kernel::doorbell::Doorbell;
use crate::kernel::outwait_programs;
use crate::kernel::poll::{Poller, Readiness};
use crate::offload::{Exit, Lender};
use crate::port::{BURST, Burst, Intake, PortDrop, Queue, Receiver, Shaper, admit};
use crate::{Vigil, lock};

/// In nanoseconds, the longest pause that is worth polling through.
const SHORT_PAUSE: u64 = 50_000;
/// Room for the long frames of one burst. Small enough that they are still in the cache when they are sent.
const SPILL: usize = 320 << 10;

struct Input {
    port: u32,
    receiver: Box<dyn Receiver>,
    queue: Option<u32>,
    is_broken: bool,
}

/// What all the workers have in common.
#[derive(Clone)]
pub struct Crew {
    pub desks: Arc<[Desk]>,
    pub clock: Clock,
    /// Rung when a queue has to be opened again.
    pub alarm: Arc<Doorbell>,
    pub chains: Arc<Mutex<Chains>>,
}

pub struct Thread {
    pub engine: Worker,
    pub outputs: Outputs,
    /// None without a kernel path.
    pub lender: Option<Lender>,
    index: usize,
    crew: Crew,
    inputs: Vec<Input>,
    /// The ports from whose queues this worker sends.
    kept: Vec<(u32, Arc<Shaper>)>,
    spill: Box<[u8]>,
    parcels: Parcels,
    load: LoadMeter,
    poller: Poller,
    vigil: Vigil,
}

impl Thread {
    pub fn new(
        index: usize,
        switch: &Arc<Switch>,
        engine: Worker,
        lender: Option<Lender>,
        crew: Crew,
        events: EventSink,
    ) -> Self {
        let (inputs, kept, parcels, load, poller) = Default::default();
        let detours = Detours::new(Arc::clone(&crew.chains), Arc::clone(switch));
        let (outputs, spill) =
            (Outputs::new(Arc::clone(&crew.desks), crew.clock, detours, events), vec![0; SPILL].into());
        let vigil = Vigil::new(SHORT_PAUSE);
        let mut thread =
            Self { engine, outputs, lender, index, crew, inputs, kept, spill, parcels, load, poller, vigil };
        thread.announce_ports();
        thread
    }

    pub fn run(mut self) -> ! {
        loop {
            let now = self.crew.clock.now();
            if now >= self.engine.next_deadline() {
                self.engine_now();
            }
            let has_worked = self.read_mail() | (self.read_ports(None) > 0);
            if self.outputs.detours.is_behind {
                self.catch_up_with_functions();
            }
            // After the ports, where the answer that it waits for may have lain.
            if now >= self.outputs.detours.deadline {
                self.outputs.advance_chains();
            }
            self.release_queues();
            self.lend(now);
            if has_worked {
                self.vigil.worked(now, mem::take(&mut self.outputs.has_asked));
            } else if !self.vigil.polls(now, || self.crew.clock.now()) {
                self.sleep(now);
            }
        }
    }

    /// The engine, with its clock moved on and what was due done.
    pub fn engine_now(&mut self) -> &mut Worker {
        self.engine.set_clock_lead(self.crew.clock.lead());
        self.engine.advance(self.crew.clock.now(), &mut self.outputs.outbox);
        self.outputs.report_events();
        &mut self.engine
    }

    pub fn summarise_drops(&mut self) {
        self.engine.summarise_drops(&mut self.outputs.outbox);
        self.outputs.report_events();
    }

    /// Ends some of the connections. Returns whether they were the last, and their events.
    pub fn finish(&mut self) -> (bool, Vec<Event>) {
        let mut outbox = Outbox::default();
        self.engine.advance(self.crew.clock.now(), &mut outbox);
        (self.engine.finish(&mut outbox), outbox.events)
    }

    /// Takes one burst from each queue, of all ports or of some, so that none can starve another. Returns how many frames.
    fn read_ports(&mut self, only: Option<Range<u32>>) -> usize {
        let (mut start, mut frames) = (self.crew.clock.now(), 0);
        let inputs = self.inputs.iter_mut().filter(|input| only.as_ref().is_none_or(|only| only.contains(&input.port)));
        for Input { port, receiver, queue, .. } in inputs {
            let mut intake = Intake::new(&mut self.spill, Meta { time: start, in_port: *port, ..Meta::default() });
            receiver.receive(&mut intake);
            if intake.burst.is_empty() && intake.counters.drops().next().is_none() {
                continue;
            }
            let (fullness, mut counters, burst) = (intake.fullness(), intake.counters, &mut intake.burst);
            frames += burst.len().max(1);
            let is_deaf = self.outputs.ports.get(port).is_some_and(|outlet| outlet.config.receives_nothing);
            let mut is_for_chains = is_chain_port(*port) || self.outputs.detours.may_claim();
            burst.retain(|frame| {
                let (counters, is_deaf) = match frame.meta.in_port {
                    own if own == *port => (&mut counters, is_deaf),
                    other => match self.outputs.ports.get_mut(&other) {
                        Some(outlet) => {
                            is_for_chains |= is_chain_port(other);
                            (&mut outlet.counters, outlet.config.receives_nothing)
                        }
                        None => return false,
                    },
                };
                let admitted = admit(frame);
                match admitted {
                    Ok(traffic) if is_deaf => counters.lose(PortDrop::RxBlocked, traffic.packets),
                    Ok(traffic) => counters.received += traffic,
                    Err(reason) => counters.lose(reason, 1),
                }
                admitted.is_ok() && !is_deaf
            });
            if is_for_chains {
                self.outputs.detours.is_behind |= is_chain_port(*port) && burst.len() == BURST;
                self.outputs.intercept(burst);
            }
            if !burst.is_empty() {
                if let Some(queue) = *queue {
                    self.engine.expect_from(*port, queue);
                }
                self.outputs.forward(&mut self.engine, burst);
            }
            drop(intake);
            receiver.release();
            if let Some(outlet) = self.outputs.ports.get_mut(port) {
                outlet.counters += counters;
            }
            let end = self.crew.clock.now();
            self.load.record(start, end, fullness);
            start = end;
        }
        frames
    }

    /// True if other workers had left frames.
    fn read_mail(&mut self) -> bool {
        let desk = &self.crew.desks[self.index];
        if !desk.take_mail() {
            return false;
        }
        let jobs = mem::take(&mut *lock(&desk.jobs));
        let bursts = self.read_parcels();
        jobs.into_iter().for_each(|job| job(self));
        // A flood that is handed over must not get more turns than ports that are busy too.
        for _ in 1..bursts {
            if self.read_ports(None) < BURST {
                break;
            }
        }
        bursts > 0
    }

    /// Returns how many bursts.
    fn read_parcels(&mut self) -> usize {
        mem::swap(&mut self.parcels, &mut lock(&self.crew.desks[self.index].parcels));
        let mut bursts = 0;
        {
            let mut frames = self.parcels.frames().peekable();
            while frames.peek().is_some() {
                let (start, mut burst) = (self.crew.clock.now(), Burst::from_iter(frames.by_ref().take(BURST)));
                self.outputs.forward(&mut self.engine, &mut burst);
                self.load.record(start, self.crew.clock.now(), burst.len() as f64 / BURST as f64);
                bursts += 1;
            }
        }
        self.parcels.clear();
        bursts
    }

    fn sleep(&mut self, now: u64) {
        let deadline = self.engine.next_deadline().min(self.lender.as_ref().map_or(NEVER, Lender::deadline));
        let deadline = deadline.min(self.queues_deadline()).min(self.outputs.detours.deadline);
        let deadline = Some(deadline).filter(|&deadline| deadline != NEVER);
        let timeout = deadline.map(|deadline| Duration::from_nanos(deadline.saturating_sub(now)));
        let desk = &self.crew.desks[self.index];
        // The kernel goes on forwarding what it has been lent.
        if self.lender.as_ref().is_none_or(Lender::has_no_loans) {
            desk.open_backlog();
        }
        desk.doze(|| {
            let working = self.inputs.iter().filter(|input| !input.is_broken).map(|input| input.receiver.as_fd());
            let mut news = self.poller.wait(iter::once(desk.doorbell.as_fd()).chain(working), timeout).iter();
            if news.next() == Some(&Readiness::Readable) {
                desk.doorbell.silence();
            }
            for (input, news) in self.inputs.iter_mut().filter(|input| !input.is_broken).zip(news) {
                if *news == Readiness::Failed {
                    input.is_broken = true;
                    self.crew.alarm.ring();
                }
            }
        });
        desk.close_backlog().into_iter().for_each(|job| job(self));
    }

    pub fn send(&mut self, packet: &PacketOut) {
        self.vigil.worked(self.crew.clock.now(), false);
        self.engine_now();
        self.engine.send(packet, &mut self.outputs.outbox);
        self.outputs.deliver(&[]);
    }

    pub fn add_port(&mut self, port: u32) {
        self.engine.set_link(port, false);
        self.outputs.ports.insert(port, Outlet::default());
        self.announce_ports();
    }

    /// The port's queue must have been taken first.
    pub fn remove_port(&mut self, port: u32) {
        self.release(port);
        self.set_shaper(port, None);
        self.outputs.ports.remove(&port);
        self.engine.set_link(port, true);
        self.engine.allow_packet_ins(port, true);
        self.lender.iter_mut().for_each(|lender| _ = lender.counters.remove(&port));
        self.announce_ports();
    }

    fn announce_ports(&mut self) {
        let switched = self.outputs.ports.keys().filter(|&&port| !is_chain_port(port));
        self.engine.set_ports(Ports::Only(switched.chain(&self.outputs.detours.built_in).copied().collect()));
    }

    /// Returns the old queue. Closing one takes the kernel tens of milliseconds, which a worker does not have.
    pub fn replace_queue(&mut self, port: u32, queue: Option<Queue>) -> Option<Queue> {
        self.count_overruns();
        let (rings, transmitter) = queue.map(|queue| ((queue.receivers, queue.backlogs), queue.transmitter)).unzip();
        let (receivers, backlogs) = rings.unwrap_or_default();
        let old = self.inputs.extract_if(.., |input| input.port == port).map(|input| input.receiver).collect();
        self.inputs.extend(receivers.into_iter().map(|receiver| Input {
            port,
            queue: receiver.queue(),
            receiver,
            is_broken: false,
        }));
        let outlet = self.outputs.ports.get_mut(&port)?;
        let backlogs = mem::replace(&mut outlet.backlogs, backlogs);
        Some(Queue {
            receivers: old,
            transmitter: mem::replace(&mut outlet.egress.transmitter, transmitter)?,
            backlogs,
        })
    }

    pub fn set_exit(&mut self, port: u32, exit: Option<Exit>) {
        self.lender.iter_mut().for_each(|lender| lender.set_exit(port, exit));
    }

    /// None stops sending.
    pub fn set_mtu(&mut self, port: u32, mtu: Option<u32>) {
        if let Some(outlet) = self.outputs.ports.get_mut(&port) {
            outlet.egress.mtu = mtu;
            self.engine.set_link(port, mtu.is_some() && !outlet.config.is_down);
        }
        if is_chain_port(port) && self.index == 0 {
            self.outputs.set_chain_link(port, mtu.is_some());
        }
    }

    pub fn set_config(&mut self, port: u32, config: PortConfig) {
        if let Some(outlet) = self.outputs.ports.get_mut(&port) {
            let [receives_nothing, sends_nothing] =
                [config.receives_nothing, config.sends_nothing].map(|is_set| is_set || config.is_down);
            outlet.config = PortConfig { receives_nothing, sends_nothing, ..config };
            self.engine.set_link(port, outlet.egress.mtu.is_some() && !config.is_down);
            self.engine.allow_packet_ins(port, !config.makes_no_packet_ins);
        }
    }

    /// The queues of a port's NIC that this worker reads.
    pub fn queues_of(&self, port: u32) -> Vec<u32> {
        self.inputs.iter().filter(|input| input.port == port).filter_map(|input| input.queue).collect()
    }

    pub fn broken_ports(&mut self) -> Vec<u32> {
        self.inputs.iter().filter(|input| input.is_broken).map(|input| input.port).collect()
    }

    /// Brings the ports' counters up to date with what only the kernel has counted.
    pub fn count_overruns(&mut self) {
        for Input { port, receiver, .. } in &mut self.inputs {
            if let Some(outlet) = self.outputs.ports.get_mut(port) {
                outlet.counters.lose(PortDrop::RxOverrun, receiver.overruns());
            }
        }
    }

    pub fn lost_in_hand_over(&self) -> u64 {
        self.crew.desks[self.index].refused_parcels()
    }

    pub fn util_plus(&mut self) -> f64 {
        self.load.util_plus(self.crew.clock.now())
    }
}

impl Crew {
    /// As [`Crew::ask_each`], for a change that routes may depend on. When this returns, the kernel follows it too.
    pub fn revise<T: Send + 'static, Job>(&self, mut job: impl FnMut() -> Job) -> Vec<T>
    where
        Job: FnOnce(&mut Thread) -> T + Send + 'static,
    {
        let changed = self.ask_each(|| {
            let job = job();
            move |thread| {
                thread.credit_kernel();
                (job(thread), thread.lender.as_mut().is_some_and(Lender::distrust_all))
            }
        });
        if changed.iter().any(|&(_, has_loans)| has_loans) {
            self.review();
        }
        changed.into_iter().map(|(result, _)| result).collect()
    }

    /// Returns when the distrusted loans are reviewed, and no frame is on a route that was withdrawn.
    pub fn review(&self) {
        while self.ask_each(|| Thread::review_loans).contains(&true) {}
        outwait_programs();
    }

    /// Gives each worker the job that `job` makes for it, and waits until all have done theirs.
    pub fn ask_each<T: Send + 'static, Job>(&self, mut job: impl FnMut() -> Job) -> Vec<T>
    where
        Job: FnOnce(&mut Thread) -> T + Send + 'static,
    {
        let pending: Vec<_> = self.desks.iter().map(|desk| desk.ask(job())).collect();
        pending.into_iter().map(Pending::wait).collect()
    }
}
