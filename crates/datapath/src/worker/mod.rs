//! A worker thread: takes bursts from its queues, runs each through the engine, and sends the results.
//!
//! A worker with nothing to do sleeps until a frame, a job or one of the engine's deadlines comes, so an idle switch
//! uses no CPU. Its [`Vigil`] says when it polls instead.

mod chains;
mod crew;
mod desk;
mod hand_over;
mod holding;
mod load;
mod outputs;
mod parcels;
mod ports;
mod shaping;
mod upcalls;

use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;
use std::{iter, mem};

use weir_engine::{Event, NEVER, Outbox, PacketOut, Switch, Worker};
use weir_wire::Meta;

pub use self::chains::Chains;
use self::chains::Detours;
pub use self::crew::Crew;
pub use self::desk::Desk;
use self::load::LoadMeter;
pub use self::outputs::EventSink;
use self::outputs::Outputs;
use self::parcels::Parcels;
pub use self::upcalls::UpcallSink;
use crate::chains::is_chain_port;
use crate::kernel::poll::{Poller, Readiness};
use crate::offload::Lender;
use crate::port::{BURST, Burst, Intake, PortDrop, Receiver, Shaper, admit};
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

    pub fn lost_in_hand_over(&self) -> u64 {
        self.crew.desks[self.index].refused_parcels()
    }

    pub fn util_plus(&mut self) -> f64 {
        self.load.util_plus(self.crew.clock.now())
    }
}
