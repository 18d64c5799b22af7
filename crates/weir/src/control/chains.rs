//! The part of `weir status` that is about service chains.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_chain::steer::instances::{Cause, InstanceReport};
use weir_chain::steer::{self, ChainReport, Report};
use weir_openflow::printable;

use crate::output::{by_reason, table};

/// Counts by the name of what has happened.
pub type Counts = BTreeMap<String, u64>;

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Chaining {
    pub chains: Vec<ChainStatus>,
    pub functions: Vec<FunctionStatus>,
    pub steering: SteeringStatus,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ChainStatus {
    pub name: String,
    pub form: Form,
    /// Why it is in sequence although its plan is not.
    pub reason: Option<String>,
    #[schema(value_type = BTreeMap<String, u64>)]
    pub packets: Counts,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    Parallel,
    Sequential,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct FunctionStatus {
    pub name: String,
    /// `up`, or with no instance alive `open` or `closed`.
    pub state: String,
    pub load_pps: u64,
    #[schema(value_type = BTreeMap<String, u64>)]
    pub packets: Counts,
    pub instances: Vec<InstanceStatus>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct InstanceStatus {
    /// Its two interfaces. A built-in function has none.
    pub ports: Vec<String>,
    pub server: Option<String>,
    /// `alive`, `doubted` or `dead`.
    pub health: String,
    /// Why it is dead: its `link`, its `silence`, or that its `server` is not heard from.
    pub cause: Option<String>,
    /// What would show its death: `probes`, `silence`, `link`, `server` or `nothing`.
    pub watched_by: String,
    /// `active`, `standby` or `draining`.
    pub role: String,
    pub connections: u64,
    pub packets: u64,
    pub load_pps: u64,
    pub deaths: u64,
}

/// Of all chains together.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct SteeringStatus {
    /// The packets that are in a chain now.
    pub packets: u64,
    pub connections: u64,
    #[schema(value_type = BTreeMap<String, u64>)]
    pub counts: Counts,
}

impl From<Report> for Chaining {
    fn from(Report { chains, functions, packets, connections, counters }: Report) -> Self {
        let chain = |ChainReport { name, is_parallel, reason, counters }| ChainStatus {
            name,
            form: if is_parallel { Form::Parallel } else { Form::Sequential },
            reason,
            packets: counts(counters.named()),
        };
        let function = |steer::FunctionStatus { instances: report, counters }| FunctionStatus {
            name: report.name,
            state: report.state.into(),
            load_pps: report.load_pps,
            packets: counts(counters.named()),
            instances: report.instances.into_iter().map(InstanceStatus::from).collect(),
        };
        let (packets, connections) = (packets as u64, connections as u64);
        Self {
            chains: chains.into_iter().map(chain).collect(),
            functions: functions.into_iter().map(function).collect(),
            steering: SteeringStatus { packets, connections, counts: counts(counters.named()) },
        }
    }
}

impl From<InstanceReport> for InstanceStatus {
    fn from(report: InstanceReport) -> Self {
        Self {
            ports: report.ports.into_iter().flatten().collect(),
            server: report.server,
            health: report.health.into(),
            cause: report.cause.map(|cause| name_of(cause).into()),
            watched_by: report.watched_by.into(),
            role: report.role.into(),
            connections: report.connections.into(),
            packets: report.packets,
            load_pps: report.load_pps,
            deaths: report.deaths,
        }
    }
}

impl Chaining {
    /// The line of the summary, if there is anything to say.
    pub fn summarise(&self, out: &mut dyn Write) -> io::Result<()> {
        let SteeringStatus { packets, connections, counts } = &self.steering;
        let others = others(counts, &[]);
        if self.chains.is_empty() && others.is_empty() {
            return Ok(());
        }
        let others: String = others.iter().map(|(name, count)| format!(", {name} {count}")).collect();
        writeln!(out, "chains       {connections} connections, {packets} packets under way{others}")
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.functions.is_empty() {
            return Ok(());
        }
        let rows = self.chains.iter().map(ChainStatus::row);
        table(out, ["CHAIN", "FORM", "ENTERED", "LEFT", "MERGED", "LOST"], 2..5, rows)?;
        for ChainStatus { name, reason, .. } in &self.chains {
            reason
                .iter()
                .try_for_each(|why| writeln!(out, "{} is back in sequence: {}", printable(name), printable(why)))?;
        }
        let rows = self.functions.iter().map(FunctionStatus::row);
        table(out, ["FUNCTION", "STATE", "SENT", "RETURNED", "TIMED OUT", "OTHER"], 2..5, rows)?;
        let rows = self.functions.iter().flat_map(|function| function.instances.iter().map(|one| one.row(function)));
        table(out, ["FUNCTION", "INSTANCE", "SERVER", "ROLE", "CONNECTIONS", "PACKETS", "PPS", "HEALTH"], 4..7, rows)
    }
}

impl ChainStatus {
    fn row(&self) -> [String; 6] {
        let form = if self.form == Form::Parallel { "parallel" } else { "sequential" };
        let [a, b, c] = columns(&self.packets, ["entered", "left", "merged"]);
        let lost = others(&self.packets, &["entered", "left", "merged", "claimed", "sequenced"]);
        [printable(&self.name), form.into(), a, b, c, by_reason(&lost)]
    }
}

impl FunctionStatus {
    fn row(&self) -> [String; 6] {
        const SHOWN: [&str; 3] = ["sent", "returned", "timed_out"];
        let [a, b, c] = columns(&self.packets, SHOWN);
        [printable(&self.name), self.state.clone(), a, b, c, by_reason(&others(&self.packets, &SHOWN))]
    }
}

impl InstanceStatus {
    fn row(&self, function: &FunctionStatus) -> [String; 8] {
        let ports = if self.ports.is_empty() { "built in".into() } else { printable(&self.ports.join(" ")) };
        let server = printable(self.server.as_deref().unwrap_or("-"));
        let [a, b, c] = [self.connections, self.packets, self.load_pps].map(|number| number.to_string());
        let health = self.cause.as_ref().map_or(self.health.clone(), |cause| format!("{}: {cause}", self.health));
        [printable(&function.name), ports, server, self.role.clone(), a, b, c, health]
    }
}

fn name_of(cause: Cause) -> &'static str {
    match cause {
        Cause::Link => "link",
        Cause::Silence => "silence",
        Cause::Server => "server",
    }
}

fn counts(named: impl Iterator<Item = (&'static str, u64)>) -> Counts {
    named.map(|(name, count)| (name.into(), count)).collect()
}

fn columns<const N: usize>(counts: &Counts, names: [&str; N]) -> [String; N] {
    names.map(|name| counts.get(name).unwrap_or(&0).to_string())
}

/// Those that are neither zero nor in the list.
fn others(counts: &Counts, shown: &[&str]) -> Counts {
    let is_other = |(name, count): &(String, u64)| *count > 0 && !shown.contains(&&**name);
    counts.clone().into_iter().filter(is_other).collect()
}
