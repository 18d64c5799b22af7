//! NIC assist: flow-steering rules that put a balanced connection on a queue that stands for its backend.
//!
//! The engine decides what is worth steering, and trusts none of it; see `weir_engine::balance`. One thread here asks
//! the workers for their plans a few times a second and makes the NICs agree, so no worker ever waits for a driver.

mod ethtool;
mod steering;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use weir_engine::Worker;
use weir_engine::balance::Steer;

pub use self::ethtool::Ethtool;
use self::steering::Steering;
use crate::ports::PortTable;
use crate::privileges;
use crate::worker::Crew;
use crate::{Datapath, LinkState, PortKind, PortLink, lock};

const ROUND: Duration = Duration::from_millis(200);
/// How often a NIC that cannot steer is asked again, since its settings may have changed.
const REPROBE: Duration = Duration::from_secs(5);

/// A NIC's table of steering rules, which others may use too.
trait Nic {
    /// Fails with the reason why the NIC cannot steer.
    fn survey(&mut self) -> io::Result<Survey>;

    /// Overwrites whatever is in `place`. Returns the place, which is the driver's choice if it makes one.
    fn insert(&mut self, place: Option<u32>, rule: &Steer) -> io::Result<u32>;

    fn holds(&mut self, place: u32, rule: &Steer) -> bool;

    fn remove(&mut self, place: u32) -> io::Result<()>;
}

struct Survey {
    size: u32,
    taken: Vec<u32>,
    chooses_places: bool,
}

trait Workers {
    /// Has a worker do a job, and waits for it.
    fn ask<T: Send + 'static>(&mut self, worker: usize, job: impl FnOnce(&mut Worker) -> T + Send + 'static) -> T;
}

impl Workers for Crew {
    fn ask<T: Send + 'static>(&mut self, worker: usize, job: impl FnOnce(&mut Worker) -> T + Send + 'static) -> T {
        self.desks[worker].ask(|thread| job(thread.engine_now())).wait()
    }
}

/// How one port is assisted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AssistReport {
    pub port: u32,
    pub is_active: bool,
    /// Why the port, or some connection on it, goes without.
    pub fallback: Option<String>,
    pub rules: usize,
    /// The packets whose queue led to their connection.
    pub hits: u64,
}

pub struct NicAssist(Arc<Mutex<Assistant>>);

struct Assistant {
    crew: Crew,
    ports: Arc<Mutex<PortTable>>,
    seen: BTreeMap<u32, Port>,
    is_stopped: bool,
}

struct Port {
    identity: Identity,
    probed: Instant,
    steering: Result<Steering<Ethtool>, String>,
}

/// When any of this changes, the port is probed anew.
#[derive(PartialEq, Eq)]
struct Identity {
    interface: crate::Interface,
    state: LinkState,
    /// By worker.
    queues: Vec<Vec<u32>>,
}

impl NicAssist {
    /// Assists every port that it can, including those that are added later.
    pub fn start(datapath: &Datapath) -> io::Result<Self> {
        let (crew, ports) = (datapath.crew.clone(), Arc::clone(&datapath.ports));
        let mut assistant = Assistant { crew, ports, seen: BTreeMap::new(), is_stopped: false };
        assistant.round();
        let assistant = Arc::new(Mutex::new(assistant));
        let shared = Arc::clone(&assistant);
        privileges::spawn("weir-assist", privileges::NETWORK, move || {
            loop {
                std::thread::sleep(ROUND);
                lock(&shared).round();
            }
        })?;
        Ok(Self(assistant))
    }

    pub fn report(&self) -> Vec<AssistReport> {
        let report = |(&port, seen): (&u32, &Port)| match &seen.steering {
            Ok(steering) => steering.report(),
            Err(why) => AssistReport { port, fallback: Some(why.clone()), ..AssistReport::default() },
        };
        lock(&self.0).seen.iter().map(report).collect()
    }

    /// Takes every rule out of the NICs, and puts no more in.
    pub fn stop(&self) {
        let mut assistant = lock(&self.0);
        assistant.is_stopped = true;
        assistant.round();
    }
}

impl Assistant {
    fn round(&mut self) {
        let links: Vec<_> = lock(&self.ports).links().filter(|_| !self.is_stopped).collect();
        let identities: BTreeMap<_, _> = links.into_iter().map(|link| (link.number, self.identify(link))).collect();
        let is_stale = |number: &u32, port: &mut Port| {
            identities.get(number) != Some(&port.identity) || port.steering.is_err() && port.probed.elapsed() > REPROBE
        };
        for steering in self.seen.extract_if(.., is_stale).flat_map(|(_, port)| port.steering) {
            steering.close(&mut self.crew);
        }
        for (number, identity) in identities {
            let port = self.seen.entry(number).or_insert_with(|| {
                let steering = probe(number, &identity, &mut self.crew).map_err(|error| error.to_string());
                Port { identity, probed: Instant::now(), steering }
            });
            if let Ok(steering) = &mut port.steering {
                steering.round(&mut self.crew);
            }
        }
    }

    fn identify(&self, PortLink { number, interface, state, .. }: PortLink) -> Identity {
        let is_xdp = interface.kind == PortKind::Xdp;
        let queues = is_xdp.then(|| self.crew.ask_each(|| move |thread| thread.queues_of(number)));
        Identity { interface, state, queues: queues.unwrap_or_default() }
    }
}

fn probe(port: u32, identity: &Identity, crew: &mut Crew) -> io::Result<Steering<Ethtool>> {
    if identity.interface.kind != PortKind::Xdp {
        return Err(io::Error::other("it is not an xdp port"));
    }
    if identity.state != LinkState::Up {
        return Err(io::Error::other("its link is not up"));
    }
    Steering::open(Ethtool::new(&identity.interface.name)?, port, &identity.queues, crew)
}
