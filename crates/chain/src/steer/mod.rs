//! Takes packets through chains.

pub mod instances;

use std::sync::Arc;

use foldhash::HashMap;
use weir_wire::{Meta, Tuple};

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Port(u32),
    /// To be run through the tables, as having come by [`Meta::in_port`].
    Engine,
}

/// What comes out. The frames must be sent in this order.
#[derive(Default)]
pub struct Outbox {
    pub notices: Vec<Notice>,
}

impl Outbox {
    pub fn frames(&self) -> impl Iterator<Item = (Destination, &[u8], &Meta)> {
        std::iter::empty()
    }

    /// Leaves the notices.
    pub fn clear_frames(&mut self) {}
}

/// Something that the user is to hear of.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {}

/// Tells without a lock which frames [`Steering::claim`] may want.
#[derive(Default)]
pub struct Sieve {}

impl Sieve {
    pub fn may_want(&self, _tuple: &Tuple) -> bool {
        false
    }
}

#[derive(Clone, Debug, Default)]
pub struct Report {}

/// All frames that it is given are finished ones, with no offload left to do, and [`Meta::time`] is its clock.
pub struct Steering {}

impl Steering {
    pub fn new(_seed: u64) -> Self {
        Self {}
    }

    /// Connections keep their instances, and packets on their way are not lost.
    pub fn configure(&mut self, _setup: Setup, _now: u64, _out: &mut Outbox) {}

    /// A frame that the engine sends to `exit`, with a chain in [`Meta::detour`].
    pub fn enter(&mut self, _bytes: &[u8], _meta: &Meta, _exit: u32, _out: &mut Outbox) {}

    /// A frame from an instance, a built-in function or another server. [`Meta::in_port`] says which.
    pub fn receive(&mut self, _bytes: &[u8], _meta: &Meta, _out: &mut Outbox) {}

    /// Takes a frame that must go through a chain in reverse before the engine can know it.
    pub fn claim(&mut self, _bytes: &[u8], _meta: &Meta, _out: &mut Outbox) -> bool {
        false
    }

    /// None while no chain changes tuples. It holds until the next [`Steering::configure`].
    pub fn sieve(&self) -> Option<Arc<Sieve>> {
        None
    }

    pub fn set_link(&mut self, _port: u32, _is_up: bool, _now: u64, _out: &mut Outbox) {}

    pub fn advance(&mut self, _now: u64, _out: &mut Outbox) {}

    /// When [`Steering::advance`] has something to do, or `u64::MAX`.
    pub fn deadline(&self) -> u64 {
        u64::MAX
    }

    pub fn report(&self) -> Report {
        Report {}
    }
}
