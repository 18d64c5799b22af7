//! The switch's status, as Prometheus reads it. Nothing is counted for this alone, so packets pay nothing.

use std::fmt;

use axum::http::header;
use axum::response::IntoResponse;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;

use crate::api::call::{Call, Reply};
use crate::control::{Chaining, Drops, Form, InstanceStatus, Port, Queue, Status, Worker};
use crate::events::Feed;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;
type Samples = Vec<(Labels, f64)>;

/// A name, its type, its help and its samples.
#[derive(Debug)]
pub struct Family(pub &'static str, pub MetricType, pub &'static str, pub Samples);

/// Metrics for Prometheus
#[utoipa::path(
    get, path = "/metrics",
    responses((status = OK, description = "OpenMetrics 1.0", body = String, content_type = "application/openmetrics-text"))
)]
pub async fn metrics(call: Call) -> Reply {
    call.run(|daemon| {
        let events = &daemon.events;
        encode([families(&daemon.status(false)), of_events(&events.feed, events.losses())])
    })
    .await
}

pub fn families(status: &Status) -> Vec<Family> {
    let own = [of_switch(status), of_ports(status), of_queues(status), of_workers(status), of_chains(&status.chaining)];
    own.into_iter().chain(status.wan.as_ref().map(super::wan::families)).flatten().collect()
}

pub fn encode(families: impl IntoIterator<Item = Vec<Family>>) -> Reply {
    let (mut registry, mut out) = (Registry::with_prefix("weir"), String::new());
    families.into_iter().flatten().for_each(|family| registry.register_collector(Box::new(family)));
    text::encode(&mut out, &registry).map_err(anyhow::Error::from)?;
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], out).into_response())
}

fn of_switch(status: &Status) -> Vec<Family> {
    let Status { connections, kernel, reloads, .. } = status;
    let build = vec![(vec![("name", status.name.clone()), ("version", env!("CARGO_PKG_VERSION").into())], 1.0)];
    let tiers = |all: u64, kernel| by("tier", [("engine", all.saturating_sub(kernel)), ("kernel", kernel)]);
    let reasons = |drops: &Drops| by("reason", drops.iter().map(|(reason, count)| (reason, *count)));
    let outcomes = [("applied", reloads.applied), ("refused", reloads.refused), ("rolled_back", reloads.rolled_back)];
    let tables = status.tables.iter().map(|table| (table.table, table.rules as u64));
    let signatures = status.signatures.iter().map(|set| set.loaded as u64).sum();
    let hits = status.hits.iter().map(|hits| (&hits.rule, hits.packets));
    let audited = status.would_drop.iter().map(|count| {
        (vec![("rule", count.rule.clone().unwrap_or_default()), ("reason", count.reason.clone())], count.packets as f64)
    });
    let left = status.unconfirmed.map_or(0, |unconfirmed| unconfirmed.seconds);
    vec![
        Family("switch_info", Gauge, "Which switch this is", build),
        Family("uptime_seconds", Gauge, "Time since the start", one(status.uptime)),
        Family("forwarded_packets", Counter, "Packets forwarded", tiers(status.forwarded, kernel.forwarded)),
        Family("dropped_packets", Counter, "Packets dropped", reasons(&status.drops)),
        Family(
            "uninspected_packets",
            Counter,
            "Packets that an action could not inspect",
            reasons(&status.uninspected),
        ),
        Family("would_drop_packets", Counter, "Packets that passed only under audit", audited.collect()),
        Family("rule_packets", Counter, "Packets that a named rule has matched", by("rule", hits)),
        Family("alerts", Counter, "Alerts, folded ones included", one(status.alerts)),
        Family("connections", Gauge, "Open connections", tiers(connections.open, kernel.connections as u64)),
        Family("connections_limit", Gauge, "The most open connections", one(connections.limit as u64)),
        Family("opened_connections", Counter, "Connections opened", one(connections.total)),
        Family("evicted_connections", Counter, "Connections ended to make room", one(connections.evicted)),
        Family("kernel_slots", Gauge, "The most connections in the kernel; 0 without it", one(kernel.slots as u64)),
        Family("table_rules", Gauge, "Flow rules in force", by("table", tables)),
        Family("signatures", Gauge, "Signatures in force", one(signatures)),
        Family("reloads", Counter, "Reloads, by how they ended", by("outcome", outcomes)),
        Family(
            "reload_failed",
            Gauge,
            "1 if the last reload is not in force",
            one(status.reload_error.is_some().into()),
        ),
        Family("unconfirmed_seconds", Gauge, "Time left to confirm; 0 if nothing waits", one(left)),
    ]
}

fn of_ports(status: &Status) -> Vec<Family> {
    let each = |value: fn(&Port) -> u64| status.ports.iter().map(|port| (labels(port), value(port) as f64)).collect();
    let lost = status.ports.iter().flat_map(|port| losses(labels(port), &port.drops)).collect();
    vec![
        Family(
            "port_up",
            Gauge,
            "1 if the port forwards",
            each(|port| matches!(&*port.link.link, "up" | "moved").into()),
        ),
        Family("port_received_packets", Counter, "Packets received", each(|port| port.rx_packets)),
        Family("port_received_bytes", Counter, "Bytes received", each(|port| port.rx_bytes)),
        Family("port_sent_packets", Counter, "Packets sent", each(|port| port.tx_packets)),
        Family("port_sent_bytes", Counter, "Bytes sent", each(|port| port.tx_bytes)),
        Family("port_lost_packets", Counter, "Packets lost before or after the verdict", lost),
    ]
}

fn of_queues(status: &Status) -> Vec<Family> {
    let all = status.ports.iter().flat_map(|port| {
        port.queues.queues.iter().map(|queue| ([labels(port), vec![("queue", queue.label())]].concat(), queue))
    });
    let each = |value: fn(&Queue) -> u64| all.clone().map(|(labels, queue)| (labels, value(queue) as f64)).collect();
    let lost = all.clone().flat_map(|(labels, queue)| losses(labels, &queue.drops)).collect();
    vec![
        Family("queue_sent_packets", Counter, "Packets that have left a queue", each(|queue| queue.tx_packets)),
        Family("queue_sent_bytes", Counter, "Bytes that have left a queue", each(|queue| queue.tx_bytes)),
        Family("queue_waiting_bytes", Gauge, "Bytes in a queue", each(|queue| queue.waiting_bytes)),
        Family("queue_lost_packets", Counter, "Packets that a queue has dropped", lost),
    ]
}

fn labels(port: &Port) -> Labels {
    vec![("port", port.link.port.to_string()), ("interface", port.link.interface.clone())]
}

fn losses(labels: Labels, drops: &Drops) -> impl Iterator<Item = (Labels, f64)> {
    split(labels, "reason", drops)
}

fn split(labels: Labels, label: &'static str, counts: &Drops) -> impl Iterator<Item = (Labels, f64)> {
    counts.iter().map(move |(name, &count)| ([&labels[..], &[(label, name.clone())]].concat(), count as f64))
}

fn of_workers(status: &Status) -> Vec<Family> {
    let each = |value: fn(&Worker) -> f64| {
        status.workers.iter().map(|worker| (vec![("worker", worker.worker.to_string())], value(worker))).collect()
    };
    vec![
        Family("worker_load_ratio", Gauge, "util+ over the last second", each(|worker| worker.util_plus)),
        Family("worker_packets", Counter, "Packets judged", each(|worker| worker.packets as f64)),
        Family(
            "worker_handed_over_packets",
            Counter,
            "Packets passed to their owner",
            each(|worker| worker.handed_over as f64),
        ),
        Family("worker_connections", Gauge, "Open connections", each(|worker| worker.connections as f64)),
    ]
}

fn of_chains(Chaining { chains, functions, steering }: &Chaining) -> Vec<Family> {
    if functions.is_empty() {
        return Vec::new();
    }
    let named = |label, name: &String| vec![(label, name.clone())];
    let of_chains = chains.iter().flat_map(|chain| split(named("chain", &chain.name), "what", &chain.packets));
    let of_functions = functions.iter().flat_map(|one| split(named("function", &one.name), "what", &one.packets));
    let forms = chains.iter().map(|chain| (&chain.name, (chain.form == Form::Parallel).into()));
    let demotions = chains.iter().map(|chain| (&chain.name, chain.reason.is_some().into()));
    let states = functions.iter().map(|function| (&function.name, (function.state == "up").into()));
    let instances = functions.iter().flat_map(|function| function.instances.iter().map(move |one| (function, one)));
    let each = |value: fn(&InstanceStatus) -> u64| {
        let samples = instances.clone().map(|(function, one)| {
            let (interface, server) = (one.ports.first().cloned(), one.server.clone());
            let place = [("interface", interface.unwrap_or_default()), ("server", server.unwrap_or_default())];
            ([&named("function", &function.name)[..], &place].concat(), value(one) as f64)
        });
        samples.collect()
    };
    vec![
        Family("chain_parallel", Gauge, "1 if the chain runs in parallel", by("chain", forms)),
        Family("chain_demoted", Gauge, "1 if it was put back in sequence", by("chain", demotions)),
        Family("chain_packets", Counter, "Packets of a chain, by what became of them", of_chains.collect()),
        Family("function_up", Gauge, "1 if the function has an instance that is alive", by("function", states)),
        Family("function_packets", Counter, "Packets of a function, by what became of them", of_functions.collect()),
        Family("instance_up", Gauge, "1 unless the instance is dead", each(|one| (one.health != "dead").into())),
        Family("instance_active", Gauge, "1 if it takes new connections", each(|one| (one.role == "active").into())),
        Family("instance_connections", Gauge, "Connections that it has", each(|one| one.connections)),
        Family("instance_packets", Counter, "Packets that it was given", each(|one| one.packets)),
        Family("instance_deaths", Counter, "Times that it was found dead", each(|one| one.deaths)),
        Family("steering_packets", Gauge, "Packets that are in a chain", one(steering.packets)),
        Family("steering_connections", Gauge, "Connections that chains remember", one(steering.connections)),
        Family(
            "steering_events",
            Counter,
            "What belongs to no one chain",
            split(vec![], "what", &steering.counts).collect(),
        ),
    ]
}

pub fn of_events(feed: &Feed, losses: impl IntoIterator<Item = (&'static str, u64)>) -> Vec<Family> {
    let lost = by("sink", losses.into_iter().chain([("stream", feed.lost())]));
    vec![
        Family("event_streams", Gauge, "Open event streams", one(feed.readers() as u64)),
        Family("lost_events", Counter, "Events that found no room", lost),
    ]
}

pub fn one(value: u64) -> Samples {
    vec![(Vec::new(), value as f64)]
}

pub fn by(label: &'static str, values: impl IntoIterator<Item = (impl ToString, u64)>) -> Samples {
    values.into_iter().map(|(name, value)| (vec![(label, name.to_string())], value as f64)).collect()
}

impl Collector for Family {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Self(name, kind, help, samples) = self;
        let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
        let write = |sample: &mut MetricEncoder, value| match kind {
            Counter => sample.encode_counter::<NoLabelSet, f64, f64>(value, None),
            _ => sample.encode_gauge(value),
        };
        samples.iter().try_for_each(|(labels, value)| match labels.is_empty() {
            true => write(&mut family, value),
            false => write(&mut family.encode_family(labels)?, value),
        })
    }
}
