//! A switch in memory: the real agent and the real engine.

use std::collections::BTreeMap;
use std::sync::Arc;

use weir_engine::security::{Files, Meter, Reading};
use weir_engine::{
    Destination, Entries, Event, Outbox, PacketOut, Pipeline, PortConfig, Ports, Settings, Switch, TableCounters,
    Traffic, Upcall, Worker,
};
use weir_openflow::Vocabulary;
use weir_openflow::agent::{self, Agent, Audience, Device, Port, PortStats, Queue};
use weir_wire::{Dialect, Frame, Meta};

use crate::Dpid;
use crate::note::{Joiner, Note};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Make {
    Weir,
    /// The same engine under another name. It must not be sent what only weir or Open vSwitch understands.
    Stock,
    StockWithoutBundles,
}

pub struct Emulated {
    pub make: Make,
    pub agent: Agent,
    pub device: Hardware,
}

pub struct Hardware {
    pub switch: Arc<Switch>,
    pub worker: Worker,
    pub ports: BTreeMap<u32, Port>,
    /// What it has been told.
    pub notes: Vec<Note>,
    /// Frames that have left, by their ports.
    pub(super) sent: Vec<(u32, Vec<u8>)>,
    outbox: Outbox,
    joiner: Joiner,
}

impl Emulated {
    pub fn new(dpid: Dpid, make: Make, now: u64) -> Self {
        let pipeline = Arc::new(Pipeline::build(Entries::default(), None).unwrap());
        let (dialect, max_connections) = (Dialect::OpenFlow, 1 << 12);
        let settings = Settings { dialect, max_connections, packet_in_rate: 0, seed: dpid, ..Settings::default() };
        let switch = Switch::new(settings);
        let mut worker = Worker::new(&switch, 0, Arc::clone(&pipeline));
        worker.set_ports(Ports::Only(Vec::new()));
        let files = Files::new(|name| {
            if name == "words" { Ok(b"/etc/passwd".into()) } else { Err(format!("there is no set {name}")) }
        });
        let kinds = if make == Make::Weir { weir_inspect::ACTIONS } else { &[] };
        let settings = agent::Settings { dpid, name: format!("{dpid:x}"), read_only: None };
        let agent = Agent::new(settings, pipeline, Vocabulary { kinds, files, learning: Arc::default() }, now);
        let (ports, notes, sent, outbox, joiner) = Default::default();
        Self { make, agent, device: Hardware { switch, worker, ports, notes, sent, outbox, joiner } }
    }

    /// Adds, changes or removes it.
    pub fn set_port(&mut self, number: u32, port: Option<Port>, now: u64) {
        let Hardware { ports, worker, .. } = &mut self.device;
        worker.set_link(number, port.as_ref().is_some_and(|port| port.has_link));
        ports.remove(&number);
        ports.extend(port.map(|port| (number, port)));
        worker.set_ports(Ports::Only(ports.keys().copied().collect()));
        self.agent.refresh_ports(now, &mut self.device);
    }

    pub fn receive(&mut self, in_port: u32, bytes: &[u8], time: u64) {
        let mut storage = Vec::new();
        let frames = &mut [Frame::copy_into(&mut storage, bytes, Meta { time, in_port, ..Meta::default() })];
        self.device.worker.process(frames, &mut self.device.outbox);
        self.device.collect(frames);
    }

    /// Does what is due, and hands the agent what the engine has for it.
    pub(super) fn advance(&mut self, now: u64) {
        let Self { agent, device, .. } = self;
        device.worker.advance(now, &mut device.outbox);
        for upcall in device.outbox.upcalls.drain(..) {
            match upcall {
                Upcall::PacketIn(packet) => agent.packet_in(&packet),
                Upcall::Amend(amendment) => agent.tables().amend(*amendment, now),
            }
        }
        for event in device.outbox.events.drain(..) {
            if let Event::Alert(alert) = &event {
                agent.alert(alert);
            }
        }
        if now >= agent.next_deadline() {
            agent.advance(now, device);
        }
        agent.flush(now, device);
    }
}

impl Hardware {
    fn collect(&mut self, frames: &[Frame]) {
        for parcel in self.outbox.parcels(frames) {
            if let Destination::Port(port) = parcel.to {
                self.sent.push((port, parcel.bytes.to_vec()));
            }
        }
    }
}

impl Device for Hardware {
    fn install(&mut self, pipeline: Arc<Pipeline>) {
        self.worker.install(pipeline);
    }

    fn send(&mut self, packet: PacketOut) {
        self.worker.send(&packet, &mut self.outbox);
        self.collect(&[]);
    }

    fn settle(&mut self) {}

    fn rule_counters(&mut self, numbers: &[u32]) -> Vec<Traffic> {
        let counters = self.worker.rule_counters();
        numbers.iter().map(|&number| counters.get(number as usize).copied().unwrap_or_default()).collect()
    }

    fn table_counters(&mut self) -> Vec<TableCounters> {
        self.worker.table_counters()
    }

    fn ports(&mut self) -> Vec<Port> {
        self.ports.values().cloned().collect()
    }

    fn port_stats(&mut self) -> Vec<PortStats> {
        self.ports.keys().map(|&number| PortStats { number, ..PortStats::default() }).collect()
    }

    fn configure_port(&mut self, _: u32, _: PortConfig) -> Result<(), String> {
        Err("ports are not configured here".into())
    }

    fn queues(&mut self) -> Vec<Queue> {
        Vec::new()
    }

    fn readings(&mut self) -> (Arc<Pipeline>, Vec<(Meter, Reading)>) {
        (Arc::clone(self.worker.pipeline()), Vec::new())
    }

    fn set_audience(&mut self, audience: Audience) {
        self.switch.set_audience(audience);
    }

    fn note(&mut self, piece: Vec<u8>) -> Result<(), String> {
        self.notes.extend(self.joiner.join(&piece));
        Ok(())
    }

    fn take_learning(&mut self) -> Option<Arc<weir_facts::Settings>> {
        let Some(Note::Setup(setup)) = self.notes.last() else { return None };
        Some(setup.learning(&Default::default()).unwrap())
    }
}
