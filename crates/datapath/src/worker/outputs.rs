//! Carries out what the engine decided: frames to ports and to other workers, and events to their sink.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use weir_engine::{Destination, Event, Outbox, PortConfig, Worker};
use weir_wire::Frame;

use super::Desk;
use super::upcalls::{self, UpcallSink};
use crate::clock::Clock;
use crate::lock;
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
}

pub struct Outputs {
    pub ports: BTreeMap<u32, Outlet>,
    pub outbox: Outbox,
    pub upcalls: UpcallSink,
    desks: Arc<[Desk]>,
    clock: Clock,
    events: EventSink,
    destinations: Vec<Destination>,
}

impl Outputs {
    pub fn new(desks: Arc<[Desk]>, clock: Clock, events: EventSink) -> Self {
        let (ports, outbox, destinations) = Default::default();
        Self { ports, outbox, upcalls: Box::new(Vec::clear), desks, clock, events, destinations }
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
        for parcel in self.outbox.parcels(frames) {
            if !self.destinations.contains(&parcel.to) {
                self.destinations.push(parcel.to);
            }
        }
        for to in self.destinations.drain(..) {
            let share =
                self.outbox.parcels(frames).filter(|parcel| parcel.to == to).map(|parcel| (parcel.bytes, parcel.meta));
            match to {
                Destination::Port(number) => match self.ports.get_mut(&number) {
                    Some(Outlet { config, counters, .. }) if config.sends_nothing => {
                        share.for_each(|(bytes, meta)| counters.lose(PortDrop::TxBlocked, traffic(bytes, meta).packets))
                    }
                    Some(Outlet { egress, counters, shaper: None, .. }) => egress.send(share, counters),
                    Some(Outlet { egress, counters, shaper: Some(shaper), .. }) => {
                        let is_sooner = shaper.take(share, self.clock.now(), egress, counters);
                        if is_sooner {
                            self.desks[shaper.keeper].notify();
                        }
                    }
                    None => {}
                },
                Destination::Worker(owner) => {
                    let desk = &self.desks[owner as usize];
                    let mut parcels = lock(&desk.parcels);
                    let lost = share.filter(|&(bytes, meta)| !parcels.push(bytes, *meta));
                    let lost = lost.map(|(bytes, meta)| traffic(bytes, meta).packets).sum::<u64>();
                    drop(parcels);
                    if lost > 0 {
                        desk.refused.fetch_add(lost, Relaxed);
                    }
                    desk.notify();
                }
            }
        }
        self.report_events();
    }

    pub fn report_events(&mut self) {
        if !self.outbox.upcalls.is_empty() {
            upcalls::finish(&mut self.outbox.upcalls);
            (self.upcalls)(&mut self.outbox.upcalls);
        }
        if !self.outbox.events.is_empty() {
            (self.events)(&mut self.outbox.events);
        }
    }
}
