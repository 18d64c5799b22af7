//! Takes packets through chains, so that functions side by side give what they would give one after another.
//!
//! A packet becomes a *journey* along a *course*. Each function gets the merge of the results that it waits for, and
//! each result records which function last changed each field. So a merge needs nothing but its own branches, and can
//! be done on whichever server needs it.
//!
//! Functions carry no tag. What comes out of one is *paired* with what went in by a digest of the fields that it does
//! not write, a real comparison, and the order of arrival. Where two packets could be confused to any effect, the
//! second is held outside until the first is back. What pairs with nothing is a *stranger*: a late packet, one that was
//! changed against the profile, or one that the function made, which starts a journey of its own.
//!
//! | Module | Job |
//! |---|---|
//! | `ends` | Packets coming into a chain and leaving it |
//! | `travel` | From node to node |
//! | `pairing`, `strangers` | Into a function, and back |
//! | `offences` | Functions that break their profiles |
//! | `spanning`, `hop` | Other servers |
//! | `journeys`, `versions`, `gates`, `connections`, `ways` | The tables |
//!
//! Every table is a slab with lists through it, and all timeouts of one list are equal. So nothing is allocated,
//! sorted or searched for a packet in the steady state.

mod configure;
mod connections;
mod course;
mod ends;
pub(crate) mod fuzz;
mod gates;
mod hop;
pub mod instances;
mod journeys;
mod list;
mod offences;
mod outbox;
mod pairing;
mod report;
mod sieve;
mod spanning;
mod strangers;
#[cfg(test)]
mod tests;
mod travel;
mod versions;
mod ways;

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use weir_wire::{Meta, Tuple};

use self::configure::{ChainState, FunctionState};
use self::connections::Connections;
use self::ends::LastEntry;
use self::gates::{Gate, Visits};
use self::instances::{Instances, Output};
use self::journeys::{Journeys, SOURCES};
use self::list::{Id, Links, Slab};
pub use self::outbox::{Destination, Outbox};
pub use self::report::{
    ChainCounters, ChainReport, Counters, FunctionCounters, FunctionStatus, Notice, Offence, Report,
};
pub use self::sieve::Sieve;
use self::versions::{Seen, Versions};
use crate::packet::Anatomy;
use crate::{Catalog, Graph};

/// All that a reload changes.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    pub catalog: Arc<Catalog>,
    /// For each chain, the graph for clients' packets and the one for replies.
    pub graphs: Vec<[Graph; 2]>,
    /// The port of each interface of the instances at this switch.
    pub ports: HashMap<String, u32>,
    /// This switch, among the catalog's servers.
    pub here: Option<usize>,
    pub peers: Vec<Peer>,
}

/// Another server.
#[derive(Clone, Debug, Default)]
pub struct Peer {
    pub server: usize,
    /// The tunnel that carries chains' own traffic.
    pub hop: u32,
    /// The tunnel to it that the policy has as a port. A packet that is to leave by that ends its chain over there.
    pub trunk: Option<u32>,
}

/// Each pair is the most in all, and the most for one source address.
struct Limits {
    /// A packet counts once for every 2 KB that it has begun.
    packets: (usize, usize),
    connections: (usize, usize),
    /// Beyond these bytes no packet is let in, and beyond twice as many no function's result is kept.
    bytes: usize,
}

const LIMITS: Limits = Limits { packets: (1 << 16, 1 << 13), connections: (1 << 17, 1 << 15), bytes: 128 << 20 };

/// How many fragmented datagrams have their ports remembered.
const DATAGRAMS: usize = 1024;
/// How many lanes are remembered to be in sequence.
const LANES: usize = 4096;

/// All frames that it is given are finished ones, with no offload left to do, and [`Meta::time`] is its clock.
pub struct Steering {
    seed: u64,
    limits: Limits,
    now: u64,
    /// No timeout of its own comes before this.
    due: u64,
    setup: Setup,
    here: u8,
    /// Those of earlier setups keep their places, since packets and connections refer to them.
    chains: Vec<ChainState>,
    functions: Vec<FunctionState>,
    chain_of: HashMap<u16, usize>,
    instances: Instances,
    gates: Slab<Gate>,
    /// By the port at which packets come out.
    gate_of: HashMap<u32, Id>,
    visits: Visits,
    journeys: Journeys,
    /// Threads each chain's journeys, in the order in which they are due.
    ages: Links,
    /// The journeys that other servers have a part in, by their identity.
    spanning: HashMap<(u8, u64), Id>,
    serial: u64,
    /// What the journeys count for against the limits: in all, and for each group of sources.
    charged: (usize, Vec<usize>),
    versions: Versions,
    connections: Connections,
    /// A digest of a datagram's addresses and identifier, and its ports.
    datagrams: Vec<(u64, [u16; 2])>,
    /// A lane that spans servers and has had a packet in sequence, and until when it stays so.
    in_sequence: Vec<(u64, u64)>,
    /// A flood has a frame with a tag, and one without.
    last_entries: [LastEntry; 2],
    sieve: Option<Arc<Sieve>>,
    scratch: Vec<u8>,
    counters: Counters,
}

impl Steering {
    /// The seed keys every hash over packets, and must be secret.
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            limits: LIMITS,
            now: 0,
            due: u64::MAX,
            setup: Setup::default(),
            here: 0,
            chains: Vec::new(),
            functions: Vec::new(),
            chain_of: HashMap::default(),
            instances: Instances::new(seed),
            gates: Slab::default(),
            gate_of: HashMap::default(),
            visits: Visits::default(),
            journeys: Journeys::default(),
            ages: Links::default(),
            spanning: HashMap::default(),
            // Other servers may still have packets of the switch that ran here before.
            serial: FixedState::with_seed(seed).hash_one("serial") >> 1,
            charged: (0, vec![0; SOURCES]),
            versions: Versions::default(),
            connections: Connections::default(),
            datagrams: vec![Default::default(); DATAGRAMS],
            in_sequence: vec![Default::default(); LANES],
            last_entries: Default::default(),
            sieve: None,
            scratch: Vec::new(),
            counters: Counters::default(),
        }
    }

    /// A frame from an instance, a built-in function or another server. [`Meta::in_port`] says which.
    pub fn receive(&mut self, bytes: &[u8], meta: &Meta, out: &mut Outbox) {
        self.now = self.now.max(meta.time);
        if let Some(&gate) = self.gate_of.get(&meta.in_port) {
            if !self.instances.hear(meta.in_port, bytes, self.now) {
                self.take_back(gate, meta.in_port, bytes, out);
            }
        } else if let Some(peer) = self.setup.peers.iter().find(|peer| peer.hop == meta.in_port) {
            self.receive_hop(peer.server as u8, bytes, out);
        }
        self.run(out);
    }

    /// None while there is no chain. It holds until the next [`Steering::configure`].
    pub fn sieve(&self) -> Option<Arc<Sieve>> {
        self.sieve.clone()
    }

    pub fn set_link(&mut self, port: u32, is_up: bool, now: u64, out: &mut Outbox) {
        self.now = self.now.max(now);
        self.instances.set_link(port, is_up, self.now);
        self.run(out);
    }

    pub fn advance(&mut self, now: u64, out: &mut Outbox) {
        self.now = self.now.max(now);
        self.instances.advance(self.now);
        if self.due <= self.now {
            self.due = u64::MAX;
            self.expire_visits(out);
            self.run(out);
            self.expire_journeys();
            self.expire_connections();
        }
        self.run(out);
    }

    /// When [`Steering::advance`] may have something to do, or `u64::MAX`.
    pub fn deadline(&self) -> u64 {
        self.due.min(self.instances.deadline())
    }

    /// Does all that has become possible.
    fn run(&mut self, out: &mut Outbox) {
        while let Some(journey) = self.journeys.ready.pop_front() {
            self.go_on(journey, out);
        }
        while let Some(output) = self.instances.poll() {
            match output {
                Output::Frame { port, bytes } => _ = out.send(Destination::Port(port), self.meta(), &bytes),
                Output::News(news) => self.tell_all(&hop::Message::News(&news), out),
                Output::Notice(change) => {
                    self.forgive_losses(&change);
                    out.notices.push(Notice::Instance(change));
                }
            }
        }
    }

    /// A later fragment gets the ports of its datagram's first, if that has been seen.
    fn read<'a>(&mut self, bytes: &'a [u8]) -> Seen<'a> {
        let anatomy = Anatomy::of(bytes);
        let mut tuple = anatomy.connection().unwrap_or_default();
        if let Some(fragment) = anatomy.fragment() {
            let datagram = self.hash((tuple.src, tuple.dst, tuple.protocol, fragment.id));
            let known = &mut self.datagrams[datagram as usize % DATAGRAMS];
            if fragment.is_first {
                *known = (datagram, [tuple.src_port, tuple.dst_port]);
            } else if known.0 == datagram {
                [tuple.src_port, tuple.dst_port] = known.1;
            }
        }
        Seen { bytes, anatomy, tuple }
    }

    fn hash(&self, value: impl Hash) -> u64 {
        FixedState::with_seed(self.seed).hash_one(value)
    }

    fn source_of(&self, tuple: &Tuple) -> usize {
        self.hash(tuple.src) as usize % SOURCES
    }

    /// For a frame of its own.
    fn meta(&self) -> Meta {
        Meta { time: self.now, ..Meta::default() }
    }

    /// Returns the time after `wait`, at which it will be woken.
    fn wake_after(&mut self, wait: u64) -> u64 {
        let due = self.now.saturating_add(wait);
        self.due = self.due.min(due);
        due
    }
}
