//! The part of `weir status` that is about load balancing.

use std::collections::HashMap;
use std::io::{self, Write};
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_datapath::AssistReport;
use weir_engine::Pipeline;
use weir_openflow::printable;

use super::monitor::Monitor;
use crate::control::PortNumber;
use crate::output::table;

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Balancing {
    #[serde(default)]
    pools: Vec<Pool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    nic_assist: Option<Vec<Assist>>,
}

/// It is known by its rule.
#[derive(Serialize, Deserialize, ToSchema)]
struct Pool {
    file: String,
    line: u32,
    cookie: u64,
    backends: Vec<Backend>,
}

#[derive(Serialize, Deserialize, ToSchema)]
struct Backend {
    #[schema(value_type = String)]
    address: SocketAddr,
    weight: u16,
    /// `up`, `down` or `unchecked`.
    health: String,
    /// Why it is down.
    failure: Option<String>,
    connections: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
struct Assist {
    port: PortNumber,
    active: bool,
    fallback: Option<String>,
    rules: usize,
    hits: u64,
}

impl Balancing {
    pub(super) fn new(
        pipeline: &Pipeline,
        monitor: &Monitor,
        open: &HashMap<SocketAddr, u64>,
        assist: Option<Vec<AssistReport>>,
    ) -> Self {
        let pools = pipeline.pools().iter().map(|(rule, pool)| {
            let backends = pool.backends.iter().map(|backend| {
                let (address, weight) = (backend.address, backend.weight);
                let (health, failure) = match &pool.check {
                    None => ("unchecked", None),
                    Some(_) if backend.is_healthy() => ("up", None),
                    Some(check) => ("down", monitor.failure(address, check)),
                };
                let connections = open.get(&address).copied().unwrap_or(0);
                Backend { address, weight, health: health.into(), failure, connections }
            });
            let weir_engine::Rule { origin, cookie, .. } = &pipeline.rules()[rule];
            Pool { file: origin.file.to_string(), line: origin.line, cookie: *cookie, backends: backends.collect() }
        });
        let port = |AssistReport { port, is_active, fallback, rules, hits }| Assist {
            port: PortNumber(port),
            active: is_active,
            fallback,
            rules,
            hits,
        };
        Self { pools: pools.collect(), nic_assist: assist.map(|all| all.into_iter().map(port).collect()) }
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        if !self.pools.is_empty() {
            let rows = self.pools.iter().flat_map(|pool| pool.backends.iter().map(|backend| backend.row(pool)));
            table(out, ["POOL", "BACKEND", "WEIGHT", "CONNECTIONS", "STATE"], 2..4, rows)?;
        }
        let Some(ports) = &self.nic_assist else { return Ok(()) };
        let rows = ports.iter().map(|Assist { port, active, fallback, rules, hits }| {
            let state = if *active { "on" } else { "off" };
            let state = fallback.as_ref().map_or(state.into(), |why| format!("{state}: {why}"));
            [port.to_string(), rules.to_string(), hits.to_string(), state]
        });
        table(out, ["PORT", "NIC RULES", "HITS", "NIC ASSIST"], 1..3, rows)
    }
}

impl Backend {
    fn row(&self, pool: &Pool) -> [String; 5] {
        let drain = match (self.weight, self.connections) {
            (0, 0) => "drained, ",
            (0, _) => "draining, ",
            _ => "",
        };
        let failure = self.failure.as_ref().map(|failure| format!(": {failure}")).unwrap_or_default();
        [
            format!("{}:{}", printable(&pool.file), pool.line),
            self.address.to_string(),
            self.weight.to_string(),
            self.connections.to_string(),
            format!("{drain}{}{failure}", self.health),
        ]
    }
}
