//! Carries out what the engine decided: frames to ports and to other workers, and events to their sink.

use std::collections::BTreeMap;
use std::sync::Arc;

use weir_engine::{Destination, Event, Outbox, PortConfig, Upcall, Worker};
use weir_wire::{Frame, Meta};

use super::Desk;
use super::chains::{Detours, is_steered};
use super::parcels::Parcels;
use super::upcalls::{self, UpcallSink};
use crate::clock::Clock;
use crate::offload::Lane;
use crate::port::{Backlog, Backlogs, Egress, PortCounters, PortDrop, Shaper, traffic};

/// Takes all the events out of the list, without ever waiting.
pub type EventSink = Box<dyn FnMut(&mut Vec<Event>) + Send>;

/// One worker's side of a port. It outlasts the port's queues.
#[derive(Default)]
pub struct Outlet {
    pub egress: Egress,
    pub counters: PortCounters,
    pub backlogs: Backlogs,
    /// Of a port that is set down, the other flags say that it neither receives nor sends.
    pub config: PortConfig,
    /// Set if the port has queues.
    pub shaper: Option<Arc<Shaper>>,
    /// Set while the port is held.
    pub(super) held: Option<Parcels>,
}

pub struct Outputs {
    pub ports: BTreeMap<u32, Outlet>,
    pub outbox: Outbox,
    pub upcalls: UpcallSink,
    /// It has sent a packet-in since this was last cleared.
    pub has_asked: bool,
    pub detours: Detours,
    pub(super) desks: Arc<[Desk]>,
    pub(super) clock: Clock,
    events: EventSink,
    destinations: Vec<Destination>,
}

impl Outlet {
    #[inline]
    pub fn send<'a>(&mut self, frames: impl Iterator<Item = (&'a [u8], &'a Meta)>, desks: &[Desk], clock: Clock) {
        match self {
            Self { config, counters, .. } if config.sends_nothing => {
                frames.for_each(|(bytes, meta)| counters.lose(PortDrop::TxBlocked, traffic(bytes, meta).packets))
            }
            Self { counters, held: Some(held), .. } => frames
                .filter(|&(bytes, meta)| !held.push(bytes, *meta))
                .for_each(|(bytes, meta)| counters.lose(PortDrop::HoldFull, traffic(bytes, meta).packets)),
            Self { egress, counters, shaper: None, .. } => egress.send(frames, counters),
            Self { egress, counters, shaper: Some(shaper), .. } => {
                let is_sooner = shaper.take(frames, clock.now(), egress, counters);
                if is_sooner {
                    desks[shaper.keeper].notify();
                }
            }
        }
    }
}

impl Outputs {
    pub fn new(desks: Arc<[Desk]>, clock: Clock, detours: Detours, events: EventSink) -> Self {
        let (ports, outbox, destinations) = Default::default();
        Self {
            ports,
            outbox,
            upcalls: Box::new(Vec::clear),
            has_asked: false,
            detours,
            desks,
            clock,
            events,
            destinations,
        }
    }

    pub fn backlog(&self, lane: Lane) -> Option<&Arc<dyn Backlog>> {
        self.ports.get(&lane.port)?.backlogs.get(lane.worker)
    }

    /// Runs a burst to completion.
    pub fn forward(&mut self, engine: &mut Worker, frames: &mut [Frame]) {
        engine.process(frames, &mut self.outbox);
        self.deliver(frames);
    }

    /// Empties the outbox of a burst. Each destination gets all its frames at once, in order.
    pub fn deliver(&mut self, frames: &[Frame]) {
        let mut has_steered = false;
        for parcel in self.outbox.parcels(frames) {
            if matches!(parcel.to, Destination::Port(port) if is_steered(port, parcel.meta)) {
                has_steered = true;
            } else if !self.destinations.contains(&parcel.to) {
                self.destinations.push(parcel.to);
            }
        }
        for to in self.destinations.drain(..) {
            let share =
                self.outbox.parcels(frames).filter(|parcel| parcel.to == to).map(|parcel| (parcel.bytes, parcel.meta));
            match to {
                Destination::Port(number) => match self.ports.get_mut(&number) {
                    Some(outlet) if has_steered => {
                        outlet.send(share.filter(|(_, meta)| meta.detour.is_none()), &self.desks, self.clock)
                    }
                    Some(outlet) => outlet.send(share, &self.desks, self.clock),
                    None => {}
                },
                Destination::Worker(owner) => self.desks[owner as usize].hand(share),
            }
        }
        if has_steered {
            self.divert(frames);
        }
        self.report_events();
    }

    pub fn report_events(&mut self) {
        if !self.outbox.upcalls.is_empty() {
            self.has_asked |= self.outbox.upcalls.iter().any(|upcall| matches!(upcall, Upcall::PacketIn(_)));
            upcalls::finish(&mut self.outbox.upcalls);
            (self.upcalls)(&mut self.outbox.upcalls);
        }
        if !self.outbox.events.is_empty() {
            (self.events)(&mut self.outbox.events);
        }
    }
}
