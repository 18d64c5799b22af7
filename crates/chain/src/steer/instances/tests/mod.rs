//! The instances here are models: each is a rule for what comes out when a frame goes in.

mod health;
mod scaling;
mod servers;

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use weir_wire::Headers;
use weir_wire::build::{self, Draft};
use weir_wire::discovery::{self, Message};

use super::*;
use crate::steer::Peer;
use crate::{Body, Catalog, Function, Instance, Profile, Scaling, Server};

const STEP: u64 = 10 * MILLISECOND;
const ROUTER: Mac = [2, 0, 0, 0, 0, 9];

#[derive(Clone, Copy, PartialEq)]
enum Model {
    Wire,
    Dead,
    /// A firewall that denies all packets, and passes what is not IP.
    Denies,
    DeniesAllButArp,
    /// The same, with a queue that packets keep full.
    Flooded,
    PassesOnlyIp,
    /// It denies all packets, and answers for its address.
    Router(IpAddr),
}

/// A switch with one function, whose instance `n` has the ports `2n` and `2n + 1`.
struct Bench {
    instances: Instances,
    setup: Setup,
    models: Vec<Model>,
    now: u64,
    last_packet: u64,
    changes: Vec<Change>,
    news: Vec<Vec<u8>>,
}

fn instance(at: usize, standby: bool) -> Instance {
    Instance { interfaces: [format!("a{at}"), format!("b{at}")], standby, ..Instance::default() }
}

/// Each instance takes 1000 packets a second.
fn function(active: usize, standby: usize) -> Function {
    Function {
        name: "f".into(),
        profile: Profile { drops: true, rate: Some(1000.0), ..Profile::default() },
        body: Body::Outside((0..active + standby).map(|at| instance(at, at >= active)).collect()),
        on_failure: Failure::Open,
        ..Function::default()
    }
}

fn scaled(active: usize, standby: usize, below: f64) -> Function {
    let scaling = Scaling { above: 0.8, below, hold: 2 * SECOND, hook: vec!["more".into()] };
    Function { scaling: Some(scaling), ..function(active, standby) }
}

fn setup(function: Function) -> Setup {
    let ports = (0..8).flat_map(|at| [(format!("a{at}"), 2 * at), (format!("b{at}"), 2 * at + 1)]).collect();
    Setup { catalog: Arc::new(Catalog { functions: vec![function], ..Catalog::default() }), ports, ..Setup::default() }
}

fn packet() -> Vec<u8> {
    Draft::udp(([10, 0, 0, 1], 1).into(), ([10, 0, 0, 2], 2).into()).finish()
}

impl Bench {
    fn new(setup: Setup, model: Model) -> Self {
        let mut instances = Instances::new(7);
        instances.configure(&setup, SECOND);
        let (changes, news) = Default::default();
        let mut bench = Self { instances, setup, models: vec![model; 8], now: SECOND, last_packet: 0, changes, news };
        bench.run(0.5, 0);
        bench
    }

    fn give(&mut self, port: u32, bytes: &[u8]) {
        let is_ip = bytes[12..14] == [8, 0];
        let passes = match self.models[port as usize / 2] {
            Model::Wire => true,
            Model::Dead => false,
            Model::Denies => !is_ip,
            Model::DeniesAllButArp => bytes[12..14] == [8, 6],
            Model::Flooded => !is_ip && self.now - self.last_packet > 5 * STEP,
            Model::PassesOnlyIp => is_ip,
            Model::Router(address) => {
                let question = Message::of(&Headers::of_bytes(bytes).key).filter(|one| one.wanted == Some(address));
                if let Some(answer) = question.and_then(|question| question.answer(ROUTER)) {
                    assert!(self.instances.hear(port, &answer, self.now));
                }
                false
            }
        };
        if passes {
            let is_taken = self.instances.hear(port ^ 1, bytes, self.now);
            assert!(is_taken || !is_probe(bytes));
        }
    }

    fn settle(&mut self) {
        while let Some(output) = self.instances.poll() {
            match output {
                Output::Frame { port, bytes } => self.give(port, &bytes),
                Output::News(news) => self.news.push(news),
                Output::Notice(change) => self.changes.push(change),
            }
        }
    }

    fn send(&mut self, held: &mut Option<InstanceId>, hash: u64, bytes: &[u8]) -> Route {
        self.instances.offer(0, 0, bytes, self.now);
        let route = self.instances.route(0, held, hash);
        if let Route::To(Seat { id, site: Site::Here([port, _]), .. }) = route {
            self.instances.sent(id, bytes, self.now);
            self.last_packet = self.now;
            self.give(port, bytes);
        }
        self.settle();
        route
    }

    /// Each packet is a connection of its own. Gives the number that went round the function.
    fn run(&mut self, seconds: f64, rate: u64) -> usize {
        let (mut bypassed, bytes) = (0, packet());
        for _ in 0..(seconds * 100.0).round() as u64 {
            self.now += STEP;
            self.instances.advance(self.now);
            self.settle();
            for at in 0..rate / 100 {
                let mut held = None;
                bypassed += usize::from(self.send(&mut held, self.now + at, &bytes) == Route::Bypass);
                self.instances.hold(&mut held, None);
            }
        }
        bypassed
    }

    fn open(&mut self, count: u64) -> Vec<Option<InstanceId>> {
        let mut connections = vec![None; count as usize];
        self.touch(&mut connections);
        connections
    }

    fn touch(&mut self, connections: &mut [Option<InstanceId>]) {
        for (hash, held) in connections.iter_mut().enumerate() {
            self.instances.route(0, held, hash as u64);
        }
    }

    fn happened(&mut self) -> Vec<What> {
        self.settle();
        self.changes.drain(..).map(|change| change.what).collect()
    }

    fn each<T>(&self, read: impl Fn(&InstanceReport) -> T) -> Vec<T> {
        self.instances.report()[0].instances.iter().map(read).collect()
    }
}
