//! A switch in memory, in which the rule numbered `n` takes the packets of port `n + 1`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use weir_engine::security::{Files, Parameters};
use weir_engine::{Action, Event, Match, NEVER, Outbox, Pipeline, Rule, Settings, Switch, Worker};
use weir_inspect::ACTIONS;
use weir_wire::build::Draft;
use weir_wire::{Field, Frame, Meta};

pub const MILLISECOND: u64 = 1_000_000;
const START: u64 = 1_767_225_600_123_456_789;

/// An even host is IPv4, and an odd one IPv6.
pub fn end(host: u32, port: u16) -> SocketAddr {
    let address: IpAddr = match host % 2 {
        0 => Ipv4Addr::from_bits(10 << 24 | host).into(),
        _ => Ipv6Addr::from_bits(0xfd << 120 | u128::from(host)).into(),
    };
    SocketAddr::new(address, port)
}

/// The first packet of a connection from host 2 to host 4.
pub fn probe(port: u16) -> Draft {
    Draft::udp(end(2, 40_000), end(4, port))
}

/// Reads `name(a=1,b=2)`.
pub fn action(text: &str) -> Result<Action, String> {
    let (name, list) = text.trim_end_matches(')').split_once('(').unwrap();
    let pairs: Vec<_> = list.split(',').filter_map(|pair| pair.split_once('=')).collect();
    let kind = ACTIONS.iter().find(|kind| kind.name == name).unwrap();
    let action = kind.action(&Parameters(&pairs), &mut Files::new(|_| Err("no files".into())));
    action.map(Action::Security).map_err(|error| error.message)
}

/// Each rule is its security actions, with spaces between them.
pub fn pipeline(rules: &[impl AsRef<str>], previous: Option<&Pipeline>) -> Result<Arc<Pipeline>, String> {
    let rules = rules.iter().zip(1..).map(|(text, port)| Rule {
        matches: Match::default().with(Field::InPort, port),
        actions: text
            .as_ref()
            .split_whitespace()
            .map(|text| action(text).unwrap())
            .chain([Action::Output(999)])
            .collect(),
        ..Rule::default()
    });
    Pipeline::build(rules.collect::<Vec<_>>(), previous).map(Arc::new).map_err(|error| error.message)
}

pub struct Rig {
    switch: Arc<Switch>,
    pub workers: Vec<Worker>,
    now: u64,
}

impl Rig {
    pub fn new(workers: usize, rules: &[impl AsRef<str>]) -> Self {
        Self::with(Settings { workers, ..Settings::default() }, rules)
    }

    pub fn with(settings: Settings, rules: &[impl AsRef<str>]) -> Self {
        let switch = Switch::new(Settings { fold_alerts: false, seed: 1, ..settings });
        let pipeline = pipeline(rules, None).unwrap();
        let workers = (0..switch.settings().workers).map(|at| Worker::new(&switch, at, pipeline.clone())).collect();
        Self { switch, workers, now: START }
    }

    pub fn reload(&mut self, rules: &[&str]) {
        let pipeline = pipeline(rules, Some(self.workers[0].pipeline())).unwrap();
        self.workers.iter_mut().for_each(|worker| drop(worker.install(pipeline.clone())));
    }

    /// Lets time pass, and wakes each worker when it asks to be. Returns how often that was.
    pub fn wait(&mut self, duration: u64) -> usize {
        self.now += duration;
        let mut wakes = 0;
        while let Some(worker) = self.workers.iter_mut().min_by_key(|worker| worker.next_deadline()) {
            match worker.next_deadline() {
                deadline if deadline <= self.now => worker.advance(deadline, &mut Outbox::default()),
                _ => break,
            }
            wakes += 1;
        }
        wakes
    }

    pub fn is_idle(&self) -> bool {
        self.workers.iter().all(|worker| worker.next_deadline() == NEVER)
    }

    /// The value of the first alert that the packet raises.
    pub fn send(&mut self, rule: usize, packet: &Draft) -> Option<f64> {
        self.send_batch(rule, Meta::default(), &[(0, packet.finish())]).first().copied()
    }

    /// Gives frames, each with the pause before it, to the owner of the first. Returns the values of their alerts.
    pub fn send_batch(&mut self, rule: usize, meta: Meta, batch: &[(u64, Vec<u8>)]) -> Vec<f64> {
        let mut storage = vec![Vec::new(); batch.len()];
        let mut frames = Vec::new();
        for (storage, (pause, bytes)) in storage.iter_mut().zip(batch) {
            self.now += pause;
            frames.push(Frame::copy_into(storage, bytes, Meta { time: self.now, in_port: rule as u32 + 1, ..meta }));
        }
        let mut outbox = Outbox::default();
        self.workers[self.switch.owner_of(&frames[0]).unwrap_or(0)].process(&mut frames, &mut outbox);
        let value = |event| if let Event::Alert(alert) = event { Some(alert.value) } else { None };
        outbox.events.into_iter().filter_map(value).collect()
    }
}
