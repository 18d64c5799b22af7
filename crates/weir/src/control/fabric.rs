//! What a controller says of its fabric.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_controller::guard::Status as GuardStatus;
use weir_controller::stock::Status as StockStatus;
use weir_openflow::printable;

use super::{Drops, PolicyInForce, Reloads, rules_in_force};
use crate::controller::steward::Standing;
use crate::history::Time;
use crate::output::counted;
use crate::why::Location;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct FabricStatus {
    pub name: String,
    pub pid: u32,
    /// In seconds.
    pub uptime: u64,
    pub file: String,
    pub policy: PolicyInForce,
    /// Why the last reload was refused, if it was.
    pub reload_error: Option<String>,
    pub reloads: Reloads,
    #[serde(flatten)]
    pub standing: Standing,
    pub listeners: Vec<String>,
    /// Every switch and engine of the policy is connected, and has its program.
    pub in_step: bool,
    /// In the policy's order, and then the engines.
    pub switches: Vec<Member>,
    /// How many are known. A standby knows none.
    pub links: usize,
    pub hosts: usize,
    /// The latest callers that were turned away.
    pub refused: Vec<Rejected>,
    #[serde(flatten)]
    pub findings: Findings,
    pub alerts: u64,
    pub events_lost: u64,
    /// Why the event file cannot be written just now.
    pub events_error: Option<String>,
}

/// They count from the beginning of the master's term. A standby has none.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Findings {
    /// LLDP frames that have made no link, by reason.
    #[schema(value_type = BTreeMap<String, u64>)]
    pub refused_probes: Drops,
    /// Frames whose sender was not located, by reason.
    #[schema(value_type = BTreeMap<String, u64>)]
    pub refused_hosts: Drops,
    /// The connections that the controller judges for stock switches.
    pub stock: Option<StockStatus>,
    /// The flood guard, and its present blocks.
    pub guard: Option<GuardStatus>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = FabricSwitch)]
pub struct Member {
    pub name: String,
    pub dpid: String,
    /// `weir`, `stock` or `engine`. Null until it has connected.
    pub kind: Option<String>,
    pub connected: bool,
    pub address: Option<String>,
    /// As the switch describes itself.
    pub software: Option<String>,
    /// It has confirmed the latest program. Only a master knows.
    pub in_step: bool,
    /// Why it cannot be brought into step, or why its last connection has ended.
    pub trouble: Option<String>,
    /// What of the policy it cannot do. It drops that traffic.
    pub warnings: Vec<String>,
    /// Those of its program, without the flows of single connections.
    pub flows: usize,
    pub groups: usize,
    pub hosts: usize,
    /// This and those that follow count since it has connected.
    pub packet_ins: u64,
    /// Packet-ins and packet-outs that were dropped, since the switch was behind, and messages too long to send.
    pub shed: u64,
    /// Flows and groups of its program that were added, replaced or removed.
    pub changes: u64,
    /// Updates and other requests that it has refused.
    pub errors: u64,
    /// Null unless it is a stock switch with engines.
    pub engines: Option<EngineWork>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct EngineWork {
    pub names: Vec<String>,
    /// The connections that pass the engines by, and how many may.
    pub bypassed: u32,
    pub slots: u32,
    /// What such connections have carried, and how many found no slot.
    pub bypassed_bytes: u64,
    pub refused: u64,
    /// The connections that passive engines have refused, and the clients that had too many.
    pub blocked: usize,
    pub detained: usize,
    /// How often verdicts found no room.
    pub overflows: u64,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Rejected {
    /// Null if it did not get as far as saying so.
    pub dpid: Option<String>,
    pub address: String,
    pub cause: String,
    pub time: Time,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Topology {
    /// Each once.
    pub links: Vec<[LinkEnd; 2]>,
    /// In the order of their MAC addresses.
    pub hosts: Vec<Location>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct LinkEnd {
    pub switch: String,
    pub port: u32,
    pub interface: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct FabricReloaded {
    pub file: String,
    pub policy: PolicyInForce,
    /// How many switches and engines have it.
    pub switches: usize,
    /// The flows and groups that were added, replaced or removed meanwhile.
    pub changes: u64,
    /// Those that do not have it. They get it as soon as they can.
    pub behind: Vec<Laggard>,
    /// From reading the file until the switches had confirmed it.
    pub seconds: f64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Laggard {
    pub switch: String,
    pub cause: String,
}

impl Member {
    /// In a word or two.
    pub fn state(&self, is_master: bool) -> &'static str {
        match (self.connected, self.in_step, &self.trouble) {
            (false, ..) => "not connected",
            _ if !is_master => "connected",
            (_, true, _) => "in step",
            (.., Some(_)) => "out of step",
            (.., None) => "updating",
        }
    }
}

impl fmt::Display for FabricReloaded {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { file, policy, switches, changes, behind, seconds } = self;
        let (rules, changes) = (rules_in_force(0, Some(*policy)), counted(*changes as usize, "change"));
        let all = switches + behind.len();
        write!(
            out,
            "reloaded {}: {rules}; {switches} of {all} switches have it, by {changes} in {seconds:.2} s",
            printable(file)
        )?;
        behind
            .iter()
            .try_for_each(|it| write!(out, "\n{} does not have it: {}", printable(&it.switch), printable(&it.cause)))
    }
}
