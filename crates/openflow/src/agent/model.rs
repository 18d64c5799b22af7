//! A device that forwards nothing and notes what it is asked, for fuzzing and tests.

use std::sync::Arc;

use weir_engine::security::{Files, Meter, Reading};
use weir_engine::{BuildError, Entries, PacketOut, Pipeline, PortConfig, TableCounters, Traffic};

use super::{Agent, Audience, Device, Port, PortStats, Queue, Settings};
use crate::Vocabulary;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Asked {
    Install,
    Send,
    Settle,
    Count,
}

pub struct Model {
    pipeline: Arc<Pipeline>,
    pub asked: Vec<Asked>,
    pub ports: Vec<Port>,
    pub audience: Audience,
    /// What every rule has matched.
    pub traffic: Traffic,
    /// The pieces of notes, and None for each new master.
    pub notes: Vec<Option<Vec<u8>>>,
}

pub fn vocabulary() -> Vocabulary<'static> {
    Vocabulary { kinds: &[], files: Files::new(|_| Err("there are no files".into())), learning: Arc::default() }
}

/// Empty tables, ports 1 and 2, and queue 7 on the first.
pub fn start(read_only: Option<&'static str>, now: u64) -> Result<(Agent, Model), BuildError> {
    let pipeline = Arc::new(Pipeline::build(Entries::default(), None)?);
    let port = |number| Port { number, name: format!("p{number}"), has_link: true, ..Port::default() };
    let (asked, audience, traffic, notes) = Default::default();
    let mut model =
        Model { pipeline: pipeline.clone(), asked, ports: vec![port(1), port(2)], audience, traffic, notes };
    let mut agent = Agent::new(Settings { dpid: 1, name: "model".into(), read_only }, pipeline, vocabulary(), now);
    agent.refresh_ports(now, &mut model);
    Ok((agent, model))
}

impl Device for Model {
    fn install(&mut self, pipeline: Arc<Pipeline>) {
        self.pipeline = pipeline;
        self.asked.push(Asked::Install);
    }

    fn send(&mut self, _: PacketOut) {
        self.asked.push(Asked::Send);
    }

    fn settle(&mut self) {
        self.asked.push(Asked::Settle);
    }

    fn rule_counters(&mut self, numbers: &[u32]) -> Vec<Traffic> {
        self.asked.push(Asked::Count);
        vec![self.traffic; numbers.len()]
    }

    fn table_counters(&mut self) -> Vec<TableCounters> {
        Vec::new()
    }

    fn ports(&mut self) -> Vec<Port> {
        self.ports.clone()
    }

    fn port_stats(&mut self) -> Vec<PortStats> {
        self.ports.iter().map(|port| PortStats { number: port.number, ..PortStats::default() }).collect()
    }

    fn configure_port(&mut self, number: u32, config: PortConfig) -> Result<(), String> {
        self.ports.iter_mut().find(|port| port.number == number).ok_or("there is no such port")?.config = config;
        Ok(())
    }

    fn queues(&mut self) -> Vec<Queue> {
        vec![Queue { port: 1, id: 7, min_rate: Some(100), ..Queue::default() }]
    }

    fn readings(&mut self) -> (Arc<Pipeline>, Vec<(Meter, Reading)>) {
        (self.pipeline.clone(), Vec::new())
    }

    fn set_audience(&mut self, audience: Audience) {
        self.audience = audience;
    }

    fn note(&mut self, piece: Vec<u8>) -> Result<(), String> {
        self.notes.push(Some(piece));
        Ok(())
    }

    fn new_master(&mut self) {
        self.notes.push(None);
    }
}
