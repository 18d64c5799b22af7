//! The engine's half of NIC assist: receive queues that stand for backends.
//!
//! A NIC can be told to put one connection's packets on a queue of our choice. A *lane* is such a queue, given to one
//! backend and read by the worker that owns the connections. Its few connections have *seats* in a small array, so a
//! packet from the lane finds its connection, and with that its backend, without searching the index of all of them.
//!
//! A seat is only ever a guess at a slot. The connection there must have the packet's tuple, or the index is searched
//! after all, and from then on the packet runs like any other. So nothing that a NIC does can change a packet's fate.
//!
//! One packet of each burst is sampled to find connections worth a rule, which favours the busy ones. Whoever drives
//! the NIC collects a [`Plan`] from time to time, and carries it out on another thread.

use std::net::SocketAddr;

use weir_wire::{Frame, Tuple};

use super::Pools;
use crate::connections::Connections;
use crate::run::{FirstLookup, Prepared, State};
use crate::security::Revisit;
use crate::{Handle, Phase, SECOND, Worker};

/// In one lane. A connection whose seat is taken is not steered.
const SEATS: usize = 8192;
/// No table has this slot.
const VACANT: u32 = u32::MAX;
/// Between two plans, for one port.
const MAX_SAMPLES: usize = 64;
/// The steered connections of a lane that one plan looks at, so that making it holds up no packets.
const SWEEP: usize = 256;
/// A client that has sent fewer may never repay a rule.
const PACKETS_TO_STEER: u64 = 16;
/// After this long without a packet, a connection leaves its rule to another.
const IDLE: u64 = 10 * SECOND;

/// A rule for a NIC: packets with this tuple go to this queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Steer {
    pub tuple: Tuple,
    pub queue: u32,
}

/// What should change in a NIC.
#[derive(Debug, Default)]
pub struct Plan {
    pub remove: Vec<Steer>,
    pub insert: Vec<Steer>,
    /// Some connection got no rule for want of room, or because all queues stand for other backends.
    pub lacks_room: bool,
    pub lacks_queues: bool,
    /// The packets that a seat has led to their connection since the last plan.
    pub hits: u64,
}

#[derive(Default)]
pub struct Lanes {
    ports: Vec<Inlet>,
    /// The port, by position, and the queue that the next batch is from.
    source: Option<(usize, u32)>,
}

/// This worker's part of one NIC.
struct Inlet {
    port: u32,
    lanes: Vec<Lane>,
    samples: Vec<Handle>,
    bursts: usize,
    hits: u64,
}

struct Lane {
    queue: u32,
    /// Means nothing while the lane has no riders.
    backend: Option<SocketAddr>,
    seats: Box<[u32; SEATS]>,
    riders: Vec<(Handle, Tuple)>,
    /// Where the next sweep begins.
    hand: usize,
}

impl Worker {
    /// Leaves lanes as the only way to a connection. It is for a test, which as a unit test would have the whole packet
    /// path compiled a second time.
    #[doc(hidden)]
    pub fn forget_index(&mut self) {
        self.state.connections.forget_index();
    }

    /// Lets these queues of a port stand for backends, and forgets what was steered before. None ends that.
    pub fn set_lanes(&mut self, port: u32, queues: &[u32]) {
        let lane =
            |&queue| Lane { queue, backend: None, seats: Box::new([VACANT; SEATS]), riders: Vec::new(), hand: 0 };
        self.lanes.source = None;
        self.lanes.ports.retain(|inlet| inlet.port != port);
        if !queues.is_empty() {
            let lanes = queues.iter().map(lane).collect();
            self.lanes.ports.push(Inlet { port, lanes, samples: Vec::new(), bursts: 0, hits: 0 });
        }
    }

    /// Says where the next batch is from.
    #[inline]
    pub fn expect_from(&mut self, port: u32, queue: u32) {
        self.lanes.source = self.lanes.ports.iter().position(|inlet| inlet.port == port).map(|at| (at, queue));
    }

    /// The NIC has `room` for that many more rules, besides those that the plan removes.
    pub fn plan_steering(&mut self, port: u32, room: usize) -> Plan {
        let Some(inlet) = self.lanes.inlet(port) else { return Plan::default() };
        let (state, pools) = (&self.state, self.pipeline.pools());
        let mut plan = Plan { hits: std::mem::take(&mut inlet.hits), ..Plan::default() };
        inlet.lanes.iter_mut().for_each(|lane| lane.sweep(state, &mut plan.remove));
        for handle in std::mem::take(&mut inlet.samples) {
            inlet.admit(handle, state, pools, room, &mut plan);
        }
        plan
    }

    /// Takes back rules of a plan that the NIC refused.
    pub fn cancel_steering(&mut self, port: u32, refused: &[Steer]) {
        let Some(inlet) = self.lanes.inlet(port) else { return };
        for &Steer { tuple, queue } in refused {
            if let Some(lane) = inlet.lanes.iter_mut().find(|lane| lane.queue == queue)
                && let Some(at) = lane.riders.iter().rposition(|rider| rider.1 == tuple)
            {
                lane.unseat(at, &self.state.connections);
            }
        }
    }
}

impl Lanes {
    fn inlet(&mut self, port: u32) -> Option<&mut Inlet> {
        self.ports.iter_mut().find(|inlet| inlet.port == port)
    }

    /// Prepares a batch that is from a lane. For any other it is false.
    #[inline(always)]
    pub(crate) fn prepare(&mut self, state: &State, frames: &[Frame], prepared: &mut [Prepared]) -> bool {
        match self.source.take() {
            Some((at, queue)) if state.tracks.enabled => self.ports[at].prepare(queue, state, frames, prepared),
            _ => false,
        }
    }

    /// Samples a prepared batch, whichever queue or worker it came from.
    #[inline(always)]
    pub(crate) fn sample(&mut self, state: &State, frames: &[Frame], prepared: &[Prepared]) {
        if !self.ports.is_empty()
            && state.tracks.enabled
            && let Some(inlet) = frames.first().and_then(|frame| self.inlet(frame.meta.in_port))
        {
            inlet.sample(&state.connections, prepared);
        }
    }
}

impl Inlet {
    #[inline(never)]
    fn prepare(&mut self, queue: u32, state: &State, frames: &[Frame], prepared: &mut [Prepared]) -> bool {
        let Some(lane) = self.lanes.iter().find(|lane| lane.queue == queue && !lane.riders.is_empty()) else {
            return false;
        };
        let (connections, zone) = (&state.connections, state.tracks.likely_zone(self.port));
        for (frame, prepared) in frames.iter().zip(&mut *prepared) {
            prepared.headers.parse(frame);
            prepared.find_key(frame, connections);
            prepared.first_lookup = FirstLookup::Unknown;
            prepared.candidate = connections.prefetch_slot(lane.seats[seat(prepared.hash)]);
            if prepared.candidate.is_none() {
                connections.prefetch_index(prepared.hash, zone);
            }
        }
        for prepared in &mut *prepared {
            let is_its_own = |slot| {
                let connection = connections.get(slot);
                connection.is_committed() && connection.side_of(&prepared.key.tuple, zone).is_some()
            };
            if prepared.keyless.is_none() && prepared.candidate.is_some_and(is_its_own) {
                self.hits += 1;
            } else {
                prepared.candidate = connections.prefetch_connection(prepared.hash, zone);
            }
        }
        true
    }

    fn sample(&mut self, connections: &Connections, prepared: &[Prepared]) {
        self.bursts += 1;
        let Prepared { candidate, hash, key, .. } = &prepared[self.bursts % prepared.len()];
        let Some(slot) = candidate.filter(|_| self.samples.len() < MAX_SAMPLES) else { return };
        let connection = connections.get(slot);
        let client = connection.initiator();
        if connection.translation(client).is_some()
            && connection.original() == key.tuple
            && connection.traffic(client).packets >= PACKETS_TO_STEER
            && !self.lanes.iter().any(|lane| lane.seats[seat(*hash)] == slot)
            && !self.samples.contains(&connection.handle(slot))
        {
            self.samples.push(connection.handle(slot));
        }
    }

    fn admit(&mut self, handle: Handle, state: &State, pools: &Pools, room: usize, plan: &mut Plan) {
        let Some(flow) = state.connections.connection(handle).map(|connection| connection.flow()) else { return };
        let is_settled = flow.phase == Phase::Established && flow.tuple.has_ports();
        let Some(backend) = pools.backend_of(&flow).filter(|_| is_settled) else { return };
        // A rule for an earlier connection with this tuple has to go first.
        let seat = seat(state.connections.hash(&flow.tuple));
        if self.lanes.iter().any(|lane| lane.seats[seat] != VACANT && lane.riders.iter().any(|one| one.1 == flow.tuple))
        {
            return;
        }
        let own = self.lanes.iter().position(|lane| lane.backend == Some(backend));
        let Some(at) = own.or_else(|| self.lanes.iter().position(|lane| lane.riders.is_empty())) else {
            plan.lacks_queues = true;
            return;
        };
        let lane = &mut self.lanes[at];
        if plan.insert.len() >= room + plan.remove.len() {
            plan.lacks_room = true;
        } else if lane.seats[seat] == VACANT {
            (lane.backend, lane.seats[seat]) = (Some(backend), handle.slot);
            lane.riders.push((handle, flow.tuple));
            plan.insert.push(Steer { tuple: flow.tuple, queue: lane.queue });
        }
    }
}

impl Lane {
    /// Unseats connections that have ended or fallen silent.
    fn sweep(&mut self, state: &State, removed: &mut Vec<Steer>) {
        for _ in 0..self.riders.len().min(SWEEP) {
            self.hand = self.hand.checked_sub(1).unwrap_or(usize::MAX).min(self.riders.len() - 1);
            let (handle, tuple) = self.riders[self.hand];
            let flow = state.connections.connection(handle).map(|connection| connection.flow());
            if flow.is_none_or(|flow| flow.phase.is_over() || flow.end + IDLE < state.now) {
                self.unseat(self.hand, &state.connections);
                removed.push(Steer { tuple, queue: self.queue });
            }
        }
    }

    fn unseat(&mut self, rider: usize, connections: &Connections) {
        let (_, tuple) = self.riders.swap_remove(rider);
        self.seats[seat(connections.hash(&tuple))] = VACANT;
    }
}

#[inline(always)]
fn seat(hash: u64) -> usize {
    hash as usize % SEATS
}
