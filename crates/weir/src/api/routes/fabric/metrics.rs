//! The fabric's status, as Prometheus reads it.

use prometheus_client::metrics::MetricType::{Counter, Gauge};

use crate::api::call::{Call, Reply};
use crate::api::routes::metrics::{Family, by, encode, of_events, one};
use crate::control::{EngineWork, FabricStatus, Member};
use crate::controller::Office;
use crate::events::Log;

/// Metrics for Prometheus
#[utoipa::path(
    get, path = "/metrics",
    responses((status = OK, description = "OpenMetrics 1.0", body = String, content_type = "application/openmetrics-text"))
)]
pub async fn metrics(call: Call<Office>) -> Reply {
    call.run(|office| {
        let (status, journal) = (office.status()?, &office.journal);
        encode([families(&status), of_events(&journal.feed, journal.log.iter().flat_map(Log::losses))])
    })
    .await
}

pub fn families(status: &FabricStatus) -> Vec<Family> {
    [of_controller, of_switches, of_stock].into_iter().flat_map(|part| part(status)).collect()
}

fn of_controller(status: &FabricStatus) -> Vec<Family> {
    let build = vec![(vec![("name", status.name.clone()), ("version", env!("CARGO_PKG_VERSION").into())], 1.0)];
    let outcomes = [("applied", status.reloads.applied), ("refused", status.reloads.refused)];
    let generation = status.standing.generation;
    vec![
        Family("controller_info", Gauge, "Which controller this is", build),
        Family("uptime_seconds", Gauge, "Time since the start", one(status.uptime)),
        Family("controller_master", Gauge, "1 on the master", one(generation.is_some().into())),
        Family("controller_generation", Gauge, "That of its term; 0 on a standby", one(generation.unwrap_or(0))),
        Family("fabric_links", Gauge, "Links that work", one(status.links as u64)),
        Family("fabric_hosts", Gauge, "Hosts that are located", one(status.hosts as u64)),
        Family("alerts", Counter, "Alerts of all switches, folded ones included", one(status.alerts)),
        Family("reloads", Counter, "Reloads, by how they ended", by("outcome", outcomes)),
        Family(
            "reload_failed",
            Gauge,
            "1 if the last reload is not in force",
            one(status.reload_error.is_some().into()),
        ),
    ]
}

fn of_switches(status: &FabricStatus) -> Vec<Family> {
    let each = |value: fn(&Member) -> u64| by("switch", status.switches.iter().map(|it| (&it.name, value(it))));
    vec![
        Family("fabric_switch_connected", Gauge, "1 if it is connected", each(|it| it.connected.into())),
        Family("fabric_switch_in_step", Gauge, "1 if it has its latest program", each(|it| it.in_step.into())),
        Family("fabric_switch_flows", Gauge, "Flows of its program", each(|it| it.flows as u64)),
        Family("fabric_switch_hosts", Gauge, "Hosts at its ports", each(|it| it.hosts as u64)),
        Family("fabric_switch_packet_ins", Counter, "Packet-ins", each(|it| it.packet_ins)),
        Family(
            "fabric_switch_shed",
            Counter,
            "Packet-ins, packet-outs and overlong messages dropped",
            each(|it| it.shed),
        ),
        Family("fabric_switch_changes", Counter, "Flows and groups of its program changed", each(|it| it.changes)),
        Family("fabric_switch_errors", Counter, "Requests that it has refused", each(|it| it.errors)),
    ]
}

fn of_stock(status: &FabricStatus) -> Vec<Family> {
    let Some((stock, guard)) = status.findings.stock.as_ref().zip(status.findings.guard.as_ref()) else {
        return Vec::new();
    };
    let served = status.switches.iter().filter_map(|it| Some((&it.name, it.engines.as_ref()?)));
    let each = |value: fn(&EngineWork) -> u64| by("switch", served.clone().map(|(name, work)| (name, value(work))));
    vec![
        Family(
            "stock_connections",
            Gauge,
            "Connections that have flows in stock switches",
            one(stock.connections as u64),
        ),
        Family(
            "stock_allowed_connections",
            Counter,
            "Connections that the controller has admitted",
            one(stock.allowed),
        ),
        Family(
            "stock_dropped_packets",
            Counter,
            "Packets that the controller has refused",
            by("reason", stock.drops.clone()),
        ),
        Family("guard_blocks", Counter, "Floods that were blocked", one(guard.blocked)),
        Family(
            "bypassed_connections",
            Gauge,
            "Connections that bypass a switch's engines",
            each(|it| it.bypassed.into()),
        ),
        Family("bypassed_bytes", Counter, "Bytes that have bypassed them", each(|it| it.bypassed_bytes)),
    ]
}
