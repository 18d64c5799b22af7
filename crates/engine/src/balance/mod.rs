//! Load balancing: one more way to choose the destination of a new connection.
//!
//! A [`Pool`] is asked once, when a connection is committed. What it answers becomes an ordinary NAT mapping, and
//! nothing else remembers that the connection was balanced. So no change to a pool can move a connection, and whatever
//! carries NAT mappings carries these.
//!
//! The engine checks no backend. Whoever does sets [`Backend::set_healthy`], and until then all are healthy.

mod lanes;
pub(crate) mod rendezvous;

use std::hash::{Hash, Hasher};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use foldhash::HashSet;
use weir_wire::Tuple;

pub(crate) use lanes::Lanes;
pub use lanes::{Plan, Steer};

use crate::pipeline::Step;
use crate::{Action, Connection, Flow, Nat, Note};

/// In one pool. Choosing takes time in proportion.
pub const MAX_BACKENDS: usize = 256;

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Pool {
    pub backends: Vec<Backend>,
    /// Chooses by the client's address alone.
    pub persistent: bool,
    pub check: Option<Check>,
}

#[derive(Debug)]
pub struct Backend {
    pub address: SocketAddr,
    /// 0 drains it.
    pub weight: u16,
    name: u64,
    is_healthy: AtomicBool,
}

/// How the backends of a pool are checked.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Check {
    /// What to get by HTTP. None only connects.
    pub path: Option<String>,
    /// None is the backend's own.
    pub port: Option<u16>,
    pub interval: Duration,
    pub timeout: Duration,
    /// The passes in a row that make a backend healthy, and the failures in a row that end that.
    pub rise: u8,
    pub fall: u8,
}

impl Pool {
    pub(crate) fn explain(&self, committed: &Connection) -> Note {
        let Flow { tuple, translated, .. } = committed.flow();
        let available = self.backends.iter().filter(|backend| backend.is_available()).count();
        Note::Balanced { backend: destination(&translated.unwrap_or(tuple)), available, backends: self.backends.len() }
    }
}

impl Backend {
    pub fn new(address: SocketAddr, weight: u16) -> Self {
        Self { address, weight, name: rendezvous::name(address), is_healthy: AtomicBool::new(true) }
    }

    pub fn is_healthy(&self) -> bool {
        self.is_healthy.load(Ordering::Relaxed)
    }

    pub fn set_healthy(&self, is_healthy: bool) {
        self.is_healthy.store(is_healthy, Ordering::Relaxed);
    }

    /// Whether it takes new connections.
    pub fn is_available(&self) -> bool {
        self.weight > 0 && self.is_healthy()
    }
}

/// Health is no part of what a rule says.
impl PartialEq for Backend {
    fn eq(&self, other: &Self) -> bool {
        (self.address, self.weight) == (other.address, other.weight)
    }
}

impl Eq for Backend {}

impl Hash for Backend {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.address, self.weight).hash(state);
    }
}

/// The pools of a pipeline.
#[derive(Clone, Default)]
pub struct Pools {
    by_rule: Vec<(usize, Arc<Pool>)>,
    backends: HashSet<SocketAddr>,
}

impl Pools {
    /// Those of a rule's program are the ones that packets ask. It may stem from another rule with equal actions.
    pub(crate) fn include(this: &mut Arc<Self>, number: u32, program: &[Step]) {
        pools_of(program).for_each(|pool| Arc::make_mut(this).add(number as usize, pool));
    }

    pub(crate) fn exclude(this: &mut Arc<Self>, number: u32, program: &[Step]) {
        if pools_of(program).next().is_some() {
            let mut rest = Self::default();
            this.iter().filter(|&(rule, _)| rule != number as usize).for_each(|(rule, pool)| rest.add(rule, pool));
            *this = Arc::new(rest);
        }
    }

    fn add(&mut self, rule: usize, pool: &Arc<Pool>) {
        self.backends.extend(pool.backends.iter().map(|backend| backend.address));
        self.by_rule.push((rule, Arc::clone(pool)));
    }

    /// Each with the number of its rule.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &Arc<Pool>)> {
        self.by_rule.iter().map(|(rule, pool)| (*rule, pool))
    }

    pub fn is_empty(&self) -> bool {
        self.by_rule.is_empty()
    }

    /// The backend that a connection is keeping busy. It is told from the tuples, whichever rule mapped them.
    pub fn backend_of(&self, flow: &Flow) -> Option<SocketAddr> {
        let is_open = flow.committed && !flow.phase.is_over();
        let backend = destination(&flow.translated.filter(|_| is_open)?);
        (backend != destination(&flow.tuple) && self.backends.contains(&backend)).then_some(backend)
    }
}

fn pools_of(program: &[Step]) -> impl Iterator<Item = &Arc<Pool>> {
    let actions = program.iter().filter_map(|step| if let Step::Act(action) = step { Some(action) } else { None });
    actions.flat_map(Action::within).filter_map(pool_of)
}

pub(crate) fn pool_of(action: &Action) -> Option<&Arc<Pool>> {
    match action {
        Action::Ct(ct) if let Some(Nat::Balance(pool)) = &ct.nat => Some(pool),
        _ => None,
    }
}

fn destination(tuple: &Tuple) -> SocketAddr {
    SocketAddr::new(tuple.dst_ip(), tuple.dst_port)
}
