//! A worker's part in service chains.
//!
//! All workers share one [`Steering`], behind a lock that they take once for a burst. What comes out of it is sent before
//! the lock is given back, so no frame overtakes another. That goes for frames to the engine too, which are left on the
//! desk of their connection's owner, even if that is this worker: nothing here calls the engine, so nothing recurses.
//!
//! No worker wakes another for a deadline. Each keeps the one that it saw last, so the last to have had the lock is right,
//! and the others at worst wake up for nothing.

use std::sync::{Arc, Barrier, Mutex};
use std::{iter, mem};

use weir_chain::steer::{self, Setup, Sieve, Steering};
use weir_chain::{Body, MAX_CHAIN};
use weir_engine::{Destination, NEVER, Switch, port};
use weir_wire::{Detour, Frame, Headers, Meta, Packet};

use super::Thread;
use super::outputs::Outputs;
use crate::chains::{CHAIN_PORTS, NoticeSink, is_chain_port};
use crate::lock;
use crate::port::{BURST, Burst, each_finished, offer_finished};

/// Enough bursts for the packets of one burst of offloaded segments.
const CATCH_UP: usize = 64;

/// What the workers share.
pub struct Chains {
    pub steering: Steering,
    pub notices: NoticeSink,
    out: steer::Outbox,
    /// A packet that was finished in software, or a copy to be parsed.
    scratch: Vec<u8>,
    ports: Vec<u32>,
}

/// What each worker has.
pub struct Detours {
    shared: Arc<Mutex<Chains>>,
    switch: Arc<Switch>,
    sieve: Option<Arc<Sieve>>,
    /// The ports of built-in functions.
    pub built_in: Vec<u32>,
    pub deadline: u64,
    /// A function may have sent more than has been read.
    pub is_behind: bool,
}

/// One worker's time with the lock.
struct Turn<'a> {
    steering: &'a mut Steering,
    out: &'a mut steer::Outbox,
    scratch: &'a mut Vec<u8>,
    now: u64,
}

impl Chains {
    pub fn new(seed: u64) -> Self {
        let (out, scratch, ports) = Default::default();
        Self { steering: Steering::new(seed), notices: Box::new(drop), out, scratch, ports }
    }
}

impl Detours {
    pub fn new(shared: Arc<Mutex<Chains>>, switch: Arc<Switch>) -> Self {
        Self { shared, switch, sieve: None, built_in: Vec::new(), deadline: NEVER, is_behind: false }
    }

    #[inline]
    pub fn may_claim(&self) -> bool {
        self.sieve.as_ref().is_some_and(|sieve| !sieve.is_empty())
    }

    fn may_want(&self, frame: &Frame) -> bool {
        self.sieve.as_ref().is_some_and(|sieve| {
            !sieve.is_empty()
                && Packet::new(frame, &Headers::of(frame)).tuple().is_some_and(|tuple| sieve.may_want(&tuple))
        })
    }

    fn owner_of(&self, bytes: &[u8], scratch: &mut Vec<u8>) -> usize {
        if self.switch.settings().workers == 1 {
            return 0;
        }
        self.switch.owner_of(&Frame::copy_into(scratch, bytes, Meta::default())).unwrap_or(0)
    }
}

/// Whether what the engine sends to a port is for a chain, and not for the wire.
#[inline]
pub fn is_steered(port: u32, meta: &Meta) -> bool {
    !meta.detour.is_none() | port::is_built_in(port)
}

impl Turn<'_> {
    fn enter(&mut self, bytes: &[u8], meta: Meta, exit: u32) {
        let Self { steering, out, scratch, now } = self;
        each_finished(bytes, &Meta { time: *now, ..meta }, scratch, |bytes, meta| {
            steering.enter(bytes, &meta, exit, out)
        });
    }

    fn receive(&mut self, bytes: &[u8], meta: Meta) {
        let Self { steering, out, scratch, now } = self;
        each_finished(bytes, &Meta { time: *now, ..meta }, scratch, |bytes, meta| steering.receive(bytes, &meta, out));
    }

    /// False if no chain wants it.
    fn claim(&mut self, bytes: &[u8], meta: Meta) -> bool {
        let Self { steering, out, scratch, now } = self;
        offer_finished(bytes, &Meta { time: *now, ..meta }, scratch, |bytes, meta| steering.claim(bytes, &meta, out))
    }
}

impl Outputs {
    /// Takes out of a burst what functions and other servers have sent, and replies that a chain has to see first.
    #[inline(never)]
    pub fn intercept(&mut self, burst: &mut Burst) {
        let is_wanted = |frame: &Frame| is_chain_port(frame.meta.in_port) || self.detours.may_want(frame);
        let wanted: arrayvec::ArrayVec<_, BURST> = burst.iter().map(is_wanted).collect();
        if !wanted.contains(&true) {
            return;
        }
        let mut wanted = wanted.into_iter();
        self.steer(|turn| {
            burst.retain(|frame| match wanted.next() {
                Some(true) if is_chain_port(frame.meta.in_port) => {
                    turn.receive(frame.bytes(), frame.meta);
                    false
                }
                Some(true) => !turn.claim(frame.bytes(), frame.meta),
                _ => true,
            })
        });
    }

    /// For the parcels of the engine's outbox that are [steered](is_steered).
    #[inline(never)]
    pub(super) fn divert(&mut self, frames: &[Frame]) {
        let outbox = mem::take(&mut self.outbox);
        self.steer(|turn| {
            for parcel in outbox.parcels(frames) {
                match parcel.to {
                    Destination::Port(in_port) if port::is_built_in(in_port) => {
                        turn.receive(parcel.bytes, Meta { in_port, ..*parcel.meta })
                    }
                    Destination::Port(exit) if is_steered(exit, parcel.meta) => {
                        turn.enter(parcel.bytes, *parcel.meta, exit)
                    }
                    _ => {}
                }
            }
        });
        self.outbox = outbox;
    }

    #[cold]
    pub(super) fn advance_chains(&mut self) {
        self.steer(|turn| turn.steering.advance(turn.now, turn.out));
    }

    pub(super) fn set_chain_link(&mut self, port: u32, is_up: bool) {
        self.steer(|turn| turn.steering.set_link(port, is_up, turn.now, turn.out));
    }

    fn steer(&mut self, work: impl FnOnce(&mut Turn)) {
        let Self { detours, ports: outlets, desks, clock, .. } = self;
        let mut shared = lock(&detours.shared);
        let Chains { steering, notices, out, scratch, ports } = &mut *shared;
        work(&mut Turn { steering, out, scratch, now: clock.now() });
        for (to, bytes, meta) in out.frames() {
            match to {
                steer::Destination::Port(port) if ports.contains(&port) => {}
                steer::Destination::Port(port) => ports.push(port),
                steer::Destination::Engine => {
                    let meta = Meta { detour: Detour::default(), ..*meta };
                    desks[detours.owner_of(bytes, scratch)].hand(iter::once((bytes, &meta)));
                }
            }
        }
        for port in ports.drain(..) {
            let share = out.frames().filter(|&(to, ..)| to == steer::Destination::Port(port));
            if let Some(outlet) = outlets.get_mut(&port) {
                outlet.send(share.map(|(_, bytes, meta)| (bytes, meta)), desks, *clock);
            }
        }
        out.clear_frames();
        out.notices.drain(..).for_each(notices);
        detours.deadline = steering.deadline();
    }
}

impl Thread {
    /// One burst of offloaded segments goes into a function as many bursts of packets. If those were read no faster than
    /// other ports are, they would time out, or be lost, in the switch's own queue.
    #[inline(never)]
    pub(super) fn catch_up_with_functions(&mut self) {
        for _ in 0..CATCH_UP {
            if !mem::take(&mut self.outputs.detours.is_behind) {
                return;
            }
            self.read_mail();
            self.read_ports(Some(CHAIN_PORTS));
        }
    }

    /// All workers do this at once, and change their rules before they touch another frame.
    pub fn change_chains(&mut self, setup: &Setup, meeting: &Barrier) {
        // The new rules may give a built-in function's ports to another, so no frame may be on its way to one. Each
        // function takes a round, or two if the frame is handed over.
        for _ in 0..=self.outputs.detours.built_in.len().min(2 * MAX_CHAIN) {
            meeting.wait();
            self.read_parcels();
        }
        meeting.wait();
        if self.index == 0 {
            let own = self.outputs.ports.iter().filter(|&(&port, _)| is_chain_port(port));
            let links: Vec<_> = own.map(|(&port, outlet)| (port, outlet.egress.mtu.is_some())).collect();
            self.outputs.steer(|Turn { steering, out, now, .. }| {
                steering.configure(setup.clone(), *now, out);
                links.into_iter().for_each(|(port, is_up)| steering.set_link(port, is_up, *now, out));
            });
        }
        meeting.wait();
        let ports_of = |body: &Body| if let Body::BuiltIn { ports } = body { Some(*ports) } else { None };
        let detours = &mut self.outputs.detours;
        detours.built_in = setup.catalog.functions.iter().filter_map(|one| ports_of(&one.body)).flatten().collect();
        detours.sieve = lock(&detours.shared).steering.sieve();
        self.announce_ports();
    }
}
