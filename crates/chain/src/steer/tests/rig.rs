//! Servers, their functions and the links between them, on a clock that jumps from one event to the next.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use foldhash::HashMap;
use weir_wire::{Detour, Meta};

use super::model::{Model, SERVER};
use crate::packet::route::OWN_MAC;
pub use crate::steer::course::{MILLISECOND, SECOND};
use crate::steer::instances::is_probe;
use crate::steer::{ChainCounters, Destination, FunctionCounters, Notice, Outbox, Peer, Setup, Steering};
use crate::{Body, Catalog, Chain, Field, Fields, Function, Graph, Instance, Profile, Server, plan};

pub const CLIENTS: u32 = 1;
pub const SERVERS: u32 = 2;
/// Each is followed by one for each other server.
pub const HOP: u32 = 100;
pub const TRUNK: u32 = 200;
const OUTSIDE: u32 = 1024;
pub const BUILT_IN: u32 = 0xffff_f000;
pub const TIMEOUT: u64 = 5 * MILLISECOND;
pub const PUBLIC: [u8; 4] = [198, 51, 100, 1];

/// Takes the side at which a frame goes in, and gives the frames that come out, each with the side that it goes on to.
pub type Behaviour = Box<dyn FnMut(usize, &[u8]) -> Vec<(usize, Vec<u8>)>>;

pub struct Part {
    pub function: Function,
    pub behaviour: Behaviour,
    /// The least and the most that it takes.
    pub delay: (u64, u64),
    /// The server of each instance.
    pub servers: Vec<usize>,
    pub is_dead: bool,
    /// What each instance was given.
    pub seen: Vec<(usize, Vec<u8>)>,
}

/// A function that is written for clients' packets, and is given replies turned round.
pub fn part(profile: Profile, mut act: impl FnMut(usize, Model) -> Option<Model> + 'static) -> Part {
    raw(profile, move |side, bytes| {
        let turn = |packet: Model| if side == 1 { packet.reversed() } else { packet };
        let Some(packet) = Model::of(bytes) else { return vec![(side, bytes.to_vec())] };
        act(side, turn(packet)).map(|packet| (side, turn(packet).bytes())).into_iter().collect()
    })
}

pub fn raw(profile: Profile, behaviour: impl FnMut(usize, &[u8]) -> Vec<(usize, Vec<u8>)> + 'static) -> Part {
    let function = Function { profile, timeout: Some(TIMEOUT), ..Function::default() };
    let (behaviour, delay) = (Box::new(behaviour), (100_000, 100_000));
    Part { function, behaviour, delay, servers: vec![0], is_dead: false, seen: Vec::new() }
}

pub fn writing(fields: &[Field]) -> Profile {
    Profile { writes: Fields::of(fields), ..Profile::default() }
}

pub fn wire() -> Part {
    part(Profile::default(), |_, packet| Some(packet))
}

/// Drops what has this payload.
pub fn filter(payload: &'static str) -> Part {
    let profile = Profile { reads: Field::Payload.into(), drops: true, ..Profile::default() };
    part(profile, move |_, packet| (packet.text() != payload).then_some(packet))
}

pub fn marker(ttl: u8) -> Part {
    part(writing(&[Field::IpTtl]), move |_, packet| Some(Model { ttl, ..packet }))
}

/// Gives client N the port 5000 + N, and drops the packets of client 13.
pub fn nat() -> Part {
    let (reads, drops, stateful) = (Fields::TUPLE, true, true);
    part(Profile { reads, drops, stateful, ..writing(&[Field::IpSrc, Field::L4Src]) }, |side, packet| {
        let client = if side == 0 { packet.src.port() - 0x1000 } else { packet.src.port().checked_sub(5000)? };
        let src = if side == 0 { (PUBLIC, 5000 + client) } else { ([10, 0, 0, client as u8], 0x1000 + client) };
        (client != 13 && packet.dst == (SERVER, 80).into()).then(|| Model { src: src.into(), ..packet })
    })
}

impl Part {
    pub fn on(self, servers: &[usize]) -> Self {
        Self { servers: servers.to_vec(), ..self }
    }

    pub fn taking(self, delay: u64) -> Self {
        Self { delay: (delay, delay), ..self }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Function)) -> Self {
        change(&mut self.function);
        self
    }

    pub fn texts(&self) -> Vec<String> {
        self.seen.iter().filter_map(|(_, bytes)| Some(Model::of(bytes)?.text())).collect()
    }
}

/// A frame that has left its chain.
#[derive(Clone, Debug)]
pub struct Left {
    pub server: usize,
    pub to: Destination,
    pub bytes: Vec<u8>,
    pub meta: Meta,
}

pub struct Rig {
    pub parts: Vec<Part>,
    /// Numbered from 1.
    pub chains: Vec<Chain>,
    pub switches: Vec<Steering>,
    pub now: u64,
    pub left: Vec<Left>,
    pub notices: Vec<(usize, Notice)>,
    /// The servers between which each result has travelled.
    pub hops: Vec<(usize, usize)>,
    rng: Rng,
    /// Frames on their way, by their time and number: the server, its port, and the bytes.
    flying: BTreeMap<(u64, usize), (usize, u32, Vec<u8>)>,
    frames: usize,
    /// When the last frame comes to each port. Nothing overtakes it.
    busy: HashMap<(usize, u32), u64>,
    pub reorders: bool,
}

impl Rig {
    /// One chain of all the functions, as parallel as it can be.
    pub fn new(parts: impl Into<Vec<Part>>) -> Self {
        Self::with(parts.into(), 1, 0)
    }

    pub fn with(parts: Vec<Part>, servers: usize, seed: u64) -> Self {
        let mut rig = Self {
            chains: vec![chain(1, (0..parts.len()).collect())],
            parts,
            switches: (0..servers as u64).map(|server| Steering::new(seed ^ server)).collect(),
            now: SECOND,
            left: Vec::new(),
            notices: Vec::new(),
            hops: Vec::new(),
            rng: Rng::with_seed(seed),
            flying: BTreeMap::new(),
            frames: 0,
            busy: HashMap::default(),
            reorders: false,
        };
        rig.reload();
        rig.wait(MILLISECOND);
        rig
    }

    pub fn setup(&self, here: usize, mut graph: impl FnMut(&[Profile]) -> Graph) -> Setup {
        let (mut catalog, mut ports) =
            (Catalog { chains: self.chains.clone(), ..Catalog::default() }, HashMap::default());
        for (at, part) in self.parts.iter().enumerate() {
            let instance = |(number, &server): (usize, &usize)| {
                let own = [0, 1].map(|side| OUTSIDE + (16 * at + 2 * number + side) as u32);
                ports.extend(own.map(|port| (port.to_string(), port)).into_iter().filter(|_| server == here));
                let macs = part.function.instances().first().and_then(|instance| instance.macs);
                let server = Some(server).filter(|_| self.switches.len() > 1);
                Instance { interfaces: own.map(|port| port.to_string()), macs, server, ..Instance::default() }
            };
            let body = match part.function.body {
                Body::BuiltIn { .. } => Body::BuiltIn { ports: [0, 1].map(|side| BUILT_IN + 16 * at as u32 + side) },
                Body::Outside(_) => Body::Outside(part.servers.iter().enumerate().map(instance).collect()),
            };
            catalog.functions.push(Function { name: format!("f{at}").into(), body, ..part.function.clone() });
        }
        let servers = 0..self.switches.len();
        let server = |at| Server { name: format!("s{at}").into(), ..Server::default() };
        catalog.servers = servers.clone().map(server).collect();
        let graphs = self.chains.iter().map(|chain| [false, true].map(|back| graph(&catalog.profiles(chain, back))));
        let peer = |server| Peer { server, hop: HOP + server as u32, trunk: Some(TRUNK + server as u32) };
        let peers = servers.filter(|&server| server != here).map(peer).collect();
        Setup { graphs: graphs.collect(), catalog: Arc::new(catalog), ports, here: Some(here), peers }
    }

    pub fn configure(&mut self, server: usize, setup: Setup) {
        let ports: Vec<u32> = setup.ports.values().copied().chain(setup.peers.iter().map(|peer| peer.hop)).collect();
        self.call(server, |switch, now, out| {
            switch.configure(setup, now, out);
            ports.into_iter().for_each(|port| switch.set_link(port, true, now, out));
        });
    }

    pub fn reload(&mut self) {
        (0..self.switches.len()).for_each(|server| self.configure(server, self.setup(server, plan::widest)));
    }

    pub fn call<T>(&mut self, server: usize, call: impl FnOnce(&mut Steering, u64, &mut Outbox) -> T) -> T {
        let mut out = Outbox::default();
        let result = call(&mut self.switches[server], self.now, &mut out);
        out.frames().for_each(|(to, bytes, meta)| self.carry(server, to, bytes, meta));
        self.notices.extend(out.notices.into_iter().map(|notice| (server, notice)));
        result
    }

    pub fn enter(&mut self, server: usize, detour: Detour, bytes: &[u8], exit: u32) {
        let in_port = if detour.is_reverse() { SERVERS } else { CLIENTS };
        self.call(server, |switch, time, out| {
            switch.enter(bytes, &Meta { time, in_port, detour, ..Meta::default() }, exit, out)
        });
    }

    /// A client's packet, into the first chain at the first server.
    pub fn send(&mut self, packet: &Model) {
        self.enter(0, Detour::new(1, false), &packet.bytes(), SERVERS);
    }

    /// A frame that comes from the servers' side.
    pub fn claim(&mut self, server: usize, bytes: &[u8]) -> bool {
        self.call(server, |switch, time, out| {
            switch.claim(bytes, &Meta { time, in_port: SERVERS, ..Meta::default() }, out)
        })
    }

    pub fn receive(&mut self, server: usize, in_port: u32, bytes: &[u8]) {
        self.call(server, |switch, time, out| switch.receive(bytes, &Meta { time, in_port, ..Meta::default() }, out));
    }

    /// The port by which a function's first instance sends what goes on to `side`.
    pub fn port(function: usize, side: usize) -> u32 {
        OUTSIDE + (16 * function + 1 - side) as u32
    }

    pub fn wait(&mut self, time: u64) {
        let end = self.now + time;
        loop {
            let (due, server) = self.switches.iter().map(Steering::deadline).zip(0..).min().unwrap();
            if let Some(next) = self.flying.first_entry().filter(|next| next.key().0 <= due.min(end)) {
                self.now = self.now.max(next.key().0);
                let (server, port, bytes) = next.remove();
                self.receive(server, port, &bytes);
            } else if due <= end {
                self.now = self.now.max(due);
                self.call(server, |switch, now, out| switch.advance(now, out));
            } else {
                return self.now = end;
            }
        }
    }

    /// Waits until no packet is in a chain, and takes those that have left.
    pub fn settle(&mut self) -> Vec<Left> {
        for round in 0..100 {
            self.wait(TIMEOUT << round.min(5));
            if self.flying.is_empty() && self.switches.iter().all(|switch| switch.journeys.count() == 0) {
                assert!(self.switches.iter().all(|it| it.versions.used + it.charged.0 + it.spanning.len() == 0));
                return std::mem::take(&mut self.left);
            }
        }
        panic!("packets are stuck");
    }

    pub fn packets(&mut self) -> Vec<Model> {
        self.settle().iter().map(|left| Model::of(&left.bytes).unwrap()).collect()
    }

    pub fn texts(&mut self) -> Vec<String> {
        self.packets().iter().map(Model::text).collect()
    }

    /// The first server's counters.
    pub fn chain(&self) -> ChainCounters {
        self.switches[0].report().chains[0].counters
    }

    pub fn function(&self, at: usize) -> FunctionCounters {
        self.switches[0].report().functions[at].counters
    }

    pub fn is_parallel(&self, server: usize) -> bool {
        self.switches[server].report().chains[0].is_parallel
    }

    /// All but the notices about instances.
    pub fn alarms(&self) -> Vec<String> {
        let alarms = self.notices.iter().filter(|(_, notice)| !matches!(notice, Notice::Instance(_)));
        alarms.map(|(_, notice)| notice.to_string()).collect()
    }

    fn carry(&mut self, server: usize, to: Destination, bytes: &[u8], meta: &Meta) {
        match (to, meta.in_port) {
            (Destination::Port(port @ HOP..TRUNK), _) => {
                let other = (port - HOP) as usize;
                self.hops.extend((bytes[15] == 0).then_some((server, other)));
                // No link is as slow as two others.
                self.fly((other, HOP + server as u32, bytes.to_vec()), (100_000, 199_000));
            }
            (Destination::Port(port @ OUTSIDE..), _) => self.run_function(server, port, port - OUTSIDE, bytes),
            (Destination::Engine, port @ BUILT_IN..) => self.run_function(server, port, port - BUILT_IN, bytes),
            _ => self.left.push(Left { server, to, bytes: bytes.to_vec(), meta: *meta }),
        }
    }

    fn run_function(&mut self, server: usize, port: u32, offset: u32, bytes: &[u8]) {
        let (part, side) = (&mut self.parts[offset as usize / 16], offset as usize % 2);
        let is_routed = bytes[6..12] == OWN_MAC && Model::of(bytes).is_some();
        let frames = match part.is_dead {
            true => Vec::new(),
            false if is_probe(bytes) && !is_routed => vec![(side, bytes.to_vec())],
            false => {
                part.seen.push((offset as usize % 16 / 2, bytes.to_vec()));
                (part.behaviour)(side, bytes)
            }
        };
        let delay = part.delay;
        frames.into_iter().for_each(|(side, bytes)| self.fly((server, port & !1 | (1 - side as u32), bytes), delay));
    }

    fn fly(&mut self, frame: (usize, u32, Vec<u8>), (least, most): (u64, u64)) {
        let busy = self.busy.entry((frame.0, frame.1)).or_default();
        *busy = (self.now + self.rng.u64(least..=most)).max(if self.reorders { 0 } else { *busy });
        self.frames += 1;
        self.flying.insert((*busy, self.frames), frame);
    }
}

pub fn chain(id: u16, functions: Vec<usize>) -> Chain {
    Chain { name: format!("c{id}").into(), id, functions, is_used: true, ..Chain::default() }
}
