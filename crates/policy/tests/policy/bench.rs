//! Runs a policy's tables on frames.

use std::collections::BTreeSet;
use std::sync::Arc;

use weir_engine::security::Files;
use weir_engine::{Destination, Event, Outbox, Pipeline, Ports, Settings, Switch, Worker};
use weir_facts::Classes;
use weir_policy::{Budget, Policy, Site, compile_within};
use weir_wire::{Frame, Meta};

const CLASSES: &str = "class bulk after 2 packets: median(size) > 1B\nclass chatty after 2 packets: median(size) < 9B";

pub fn learning() -> weir_facts::Settings {
    weir_facts::Settings { classes: Classes::parse("", CLASSES).unwrap(), ..Default::default() }
}

/// Every file is a list of one pattern.
pub fn files() -> Files<'static> {
    Files::new(|_| Ok(b"/etc/passwd".to_vec()))
}

/// A switch that forwards real frames.
pub struct Bench {
    pub worker: Worker,
    pub events: Vec<Event>,
    pub now: u64,
    /// Whether the last frame was answered by the switch.
    pub has_answered: bool,
}

impl Bench {
    pub fn new(policy: &Policy, site: &Site, budget: Budget) -> Self {
        let mut bench = Self::running(pipeline(policy, site, budget, None));
        if let Site::Switch(attachments) = site {
            bench.plug_in(attachments.iter().map(|one| one.number));
        }
        bench
    }

    pub fn running(pipeline: Arc<Pipeline>) -> Self {
        Self::with(Settings::default(), pipeline)
    }

    pub fn with(settings: Settings, pipeline: Arc<Pipeline>) -> Self {
        Self {
            worker: Worker::new(&Switch::new(settings), 0, pipeline),
            events: Vec::new(),
            now: 0,
            has_answered: false,
        }
    }

    pub fn plug_in(&mut self, ports: impl Iterator<Item = u32>) {
        self.worker.set_ports(Ports::Only(ports.collect()));
    }

    pub fn reload(&mut self, policy: &Policy, site: &Site) {
        let next = pipeline(policy, site, Budget::default(), Some(self.worker.pipeline()));
        self.worker.install(next);
    }

    /// The ports that it leaves by, but for the answer to a rejection.
    pub fn send(&mut self, in_port: u32, frame: &[u8]) -> BTreeSet<u32> {
        let sent = self.run(Meta { in_port, ..Meta::default() }, frame);
        let mut ports: BTreeSet<u32> = sent.into_iter().map(|(port, _)| port).collect();
        self.has_answered = ports.remove(&in_port);
        ports
    }

    /// The port and the metadata of each frame that leaves.
    pub fn run(&mut self, meta: Meta, frame: &[u8]) -> Vec<(u32, Meta)> {
        let (mut storage, mut outbox) = (Vec::new(), Outbox::default());
        self.now += 1000;
        let mut frames = [Frame::copy_into(&mut storage, frame, Meta { time: self.now, ..meta })];
        self.worker.process(&mut frames, &mut outbox);
        let port = |to| if let Destination::Port(port) = to { Some(port) } else { None };
        self.events.append(&mut outbox.events);
        outbox.parcels(&frames).filter_map(|parcel| Some((port(parcel.to)?, *parcel.meta))).collect()
    }
}

fn pipeline(policy: &Policy, site: &Site, budget: Budget, before: Option<&Pipeline>) -> Arc<Pipeline> {
    let (tables, mut learning) = (compile_within(policy, site, budget).unwrap(), learning());
    tables.trust(&mut learning);
    let rules = tables.rules(weir_inspect::ACTIONS, &mut files(), &learning).unwrap();
    Arc::new(Pipeline::build(rules, before).unwrap().learning(learning))
}
