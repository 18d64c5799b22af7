//! What `weir status --json` prints.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_datapath::{PortCounters, PortLink, PortQueues, Report, WorkerReport};
use weir_engine::{Stats, Tally, Traffic};

use super::{
    Chaining, Guarantees, Hits, Kernel, Link, OpenFlowStatus, PolicyInForce, Queues, Unconfirmed, WanReport, WanStatus,
    WouldDrop,
};
use crate::balancer::Balancing;
use crate::cpus::CpuStatus;
use crate::load::SignatureSet;

/// Packets by the name of a reason.
pub type Drops = BTreeMap<String, u64>;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Status {
    pub name: String,
    pub pid: u32,
    /// In seconds.
    pub uptime: u64,
    pub flows: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<PolicyInForce>,
    /// Why the last reload was refused or rolled back, if it was.
    pub reload_error: Option<String>,
    pub reloads: Reloads,
    /// What waits for `weir confirm`, if anything does.
    pub unconfirmed: Option<Unconfirmed>,
    pub signatures: Vec<SignatureSet>,
    pub forwarded: u64,
    pub dropped: u64,
    #[schema(value_type = BTreeMap<String, u64>)]
    pub drops: Drops,
    #[schema(value_type = BTreeMap<String, u64>)]
    pub uninspected: Drops,
    /// The part of `forwarded` that audit would drop.
    pub would_drop: Vec<WouldDrop>,
    /// One for each rule of a policy, and each name in a `verdict()`.
    pub hits: Vec<Hits>,
    pub alerts: u64,
    pub events_lost: u64,
    /// Why the event file cannot be written just now.
    pub events_error: Option<String>,
    pub connections: Connections,
    pub kernel: Kernel,
    pub guarantees: Guarantees,
    #[serde(default)]
    pub openflow: OpenFlowStatus,
    pub ports: Vec<Port>,
    pub workers: Vec<Worker>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<CpuStatus>,
    pub tables: Vec<Table>,
    #[serde(flatten)]
    pub balancing: Balancing,
    #[serde(flatten)]
    pub chaining: Chaining,
    /// Only of a gateway.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wan: Option<WanStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<Vec<Rule>>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
pub struct Reloads {
    pub applied: u64,
    pub refused: u64,
    pub rolled_back: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Connections {
    pub open: u64,
    pub limit: usize,
    pub total: u64,
    pub evicted: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Port {
    #[serde(flatten)]
    pub link: Link,
    /// The entry of the policy's `ports` that it belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub rx_packets: u64,
    pub rx_bytes: u64,
    pub tx_packets: u64,
    pub tx_bytes: u64,
    #[schema(value_type = BTreeMap<String, u64>)]
    pub drops: Drops,
    #[serde(flatten)]
    pub queues: Queues,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Worker {
    pub worker: usize,
    pub util_plus: f64,
    pub packets: u64,
    pub handed_over: u64,
    pub connections: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Table {
    pub table: u8,
    pub rules: usize,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Rule {
    pub table: u8,
    pub priority: u16,
    pub cookie: u64,
    pub packets: u64,
    pub bytes: u64,
    pub file: String,
    pub line: u32,
    pub text: String,
}

/// What the daemon knows, and its workers do not.
pub struct Facts {
    pub name: String,
    pub uptime: Duration,
    pub flows: String,
    pub policy: Option<PolicyInForce>,
    pub port_names: BTreeMap<u32, String>,
    pub queues: Vec<PortQueues>,
    pub cpus: Option<CpuStatus>,
    pub reload_error: Option<String>,
    pub reloads: Reloads,
    pub unconfirmed: Option<Unconfirmed>,
    pub signatures: Vec<SignatureSet>,
    pub events_lost: u64,
    pub events_error: Option<String>,
    pub max_connections: usize,
    /// Without its counts.
    pub kernel: Kernel,
    pub guarantees: Guarantees,
    pub openflow: OpenFlowStatus,
    pub balancing: Balancing,
    pub chaining: Chaining,
    pub chain_alerts: u64,
    pub wan: Option<WanReport>,
}

impl Status {
    pub fn new(facts: Facts, report: &Report, with_rules: bool) -> Self {
        let mut stats = Stats::default();
        report.workers.iter().for_each(|worker| stats.merge(&worker.stats));
        let mut drops = named(&stats.dropped);
        let lost = report.workers.iter().map(|worker| worker.lost_in_hand_over).sum();
        drops.extend((lost > 0).then(|| ("hand_over_full".into(), lost)));
        let rules = report.pipeline.rules().sorted();
        let counted = |&(number, rule): &(u32, _)| Rule::new((rule, &report.rules[number as usize]));
        let tables = rules.chunk_by(|one, next| one.1.table == next.1.table);
        Self {
            name: facts.name,
            pid: std::process::id(),
            uptime: facts.uptime.as_secs(),
            flows: facts.flows,
            policy: facts.policy,
            cpus: facts.cpus,
            reload_error: facts.reload_error,
            reloads: facts.reloads,
            unconfirmed: facts.unconfirmed,
            signatures: facts.signatures,
            forwarded: stats.forwarded,
            dropped: drops.values().sum(),
            drops,
            uninspected: named(&stats.uninspected),
            would_drop: WouldDrop::of(&stats),
            hits: Hits::of(&report.pipeline, &report.rules),
            alerts: stats.alerts + facts.chain_alerts,
            events_lost: facts.events_lost,
            events_error: facts.events_error,
            connections: Connections {
                open: stats.open_connections,
                limit: facts.max_connections,
                total: stats.connections,
                evicted: stats.evicted_connections,
            },
            kernel: Kernel {
                connections: report.workers.iter().map(|worker| worker.in_kernel).sum(),
                forwarded: stats.offloaded,
                ..facts.kernel
            },
            guarantees: facts.guarantees,
            openflow: OpenFlowStatus { unlearned: facts.openflow.unlearned + stats.unlearned, ..facts.openflow },
            ports: report.ports.iter().map(|port| Port::new(port, &facts.port_names, &facts.queues)).collect(),
            workers: report.workers.iter().enumerate().map(Worker::new).collect(),
            tables: tables.map(|rules| Table { table: rules[0].1.table, rules: rules.len() }).collect(),
            balancing: facts.balancing,
            chaining: facts.chaining,
            wan: facts.wan.map(|wan| WanStatus::new(wan, &report.ports)),
            rules: with_rules.then(|| rules.iter().map(counted).collect()),
        }
    }
}

impl Reloads {
    pub fn count(&mut self, is_applied: bool) {
        *if is_applied { &mut self.applied } else { &mut self.refused } += 1;
    }
}

impl Port {
    fn new((link, counters): &(PortLink, PortCounters), names: &BTreeMap<u32, String>, queues: &[PortQueues]) -> Self {
        Self {
            link: link.into(),
            name: names.get(&link.number).cloned(),
            rx_packets: counters.received.packets,
            rx_bytes: counters.received.bytes,
            tx_packets: counters.sent.packets,
            tx_bytes: counters.sent.bytes,
            drops: counters.drops().map(|(reason, count)| (reason.name().into(), count)).collect(),
            queues: Queues::of(link.number, queues),
        }
    }
}

impl Worker {
    fn new((worker, WorkerReport { stats, util_plus, .. }): (usize, &WorkerReport)) -> Self {
        Self {
            worker,
            util_plus: (util_plus * 1e4).round() / 1e4,
            packets: stats.forwarded - stats.offloaded + stats.dropped.total(),
            handed_over: stats.handed_over,
            connections: stats.open_connections,
        }
    }
}

impl Rule {
    fn new((rule, &Traffic { packets, bytes }): (&weir_engine::Rule, &Traffic)) -> Self {
        let (file, line, text) = (rule.origin.file.to_string(), rule.origin.line, crate::output::rule_text(rule));
        Self { table: rule.table, priority: rule.priority, cookie: rule.cookie, packets, bytes, file, line, text }
    }
}

fn named(tally: &Tally) -> Drops {
    tally.iter().map(|(name, packets)| (name.into(), packets)).collect()
}
