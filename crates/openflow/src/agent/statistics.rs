//! Multipart requests.

use std::cmp::Reverse;

use weir_engine::security::{By, Meter, Policy, Reading};
use weir_engine::{Rule, Traffic};

use super::requests::Call;
use super::selection::Selection;
use super::{Agent, Device, groups, meters, ports};
use crate::error::Refusal;
use crate::flow::{Instruction, WireMatch};
use crate::message::numbers::ALL_TABLES;
use crate::message::{
    Aggregate, Body, ClusterStats, Description, FlowFilter, FlowStats, Level, Name, Part, Particulars, Real, Reply,
    Request, TableStats, Wire, encode_parts,
};

impl Agent {
    pub(super) fn statistics(&mut self, call: &mut Call, request: Request) -> Result<(), Refusal> {
        self.flush(call.now, call.device);
        let now = call.now;
        match request {
            Request::Description => self.one(call, Reply::Description(self.description())),
            Request::Flows(filter) => self.flow_stats(call, &filter),
            Request::Aggregate(filter) => {
                let numbers = self.select(&filter)?;
                let mut traffic = Traffic::default();
                call.device.rule_counters(&numbers).into_iter().for_each(|counted| traffic += counted);
                self.one(call, Reply::Aggregate(Aggregate { traffic, flows: numbers.len() as u32 }))
            }
            Request::Tables => self.list(self.table_stats(call.device), call, Reply::Tables),
            Request::PortStats(port) => self.list(self.port_counters(call, port.id)?, call, Reply::PortStats),
            Request::Queues(filter) => self.list(self.queue_stats(call, &filter)?, call, Reply::Queues),
            Request::GroupStats(group) => {
                call.device.table_counters();
                self.list(self.group_stats(group.id, now), call, Reply::GroupStats)
            }
            Request::Groups => self.list(self.group_descriptions(), call, Reply::Groups),
            Request::GroupFeatures => self.one(call, Reply::GroupFeatures(groups::features())),
            Request::MeterStats(meter) => self.list(self.meter_stats(meter.id, now), call, Reply::MeterStats),
            Request::Meters(meter) => self.list(self.meter_configs(meter.id), call, Reply::Meters),
            Request::MeterFeatures => self.one(call, Reply::MeterFeatures(meters::features())),
            Request::TableFeatures(wanted) => {
                if !wanted.is_empty() {
                    self.set_table_features(call, wanted)?;
                }
                self.list(self.table_features(), call, Reply::TableFeatures)
            }
            Request::Ports => {
                self.refresh_ports(now, call.device);
                self.list(self.ports.values().map(|(port, _)| ports::describe(port)).collect(), call, Reply::Ports)
            }
            Request::Experimenter(request) if ClusterStats::is_requested_by(&request) => {
                self.list(clusters(call.device), call, |all| Reply::Experimenter(ClusterStats::reply(all)))
            }
            Request::Experimenter(request) => Err(request.unknown()),
        }
    }

    fn one(&mut self, call: &Call, body: Reply) -> Result<(), Refusal> {
        self.reply(call, Body::MultipartReply(Part { more: false, body }))
    }

    fn list<T: Wire>(&mut self, records: Vec<T>, call: &Call, reply: fn(Vec<T>) -> Reply) -> Result<(), Refusal> {
        encode_parts(call.xid, reply, records, self.peers[call.seat].buffer())
    }

    fn description(&self) -> Description {
        Description {
            maker: Name::new("weir"),
            hardware: Name::new("weir"),
            software: Name::new(env!("CARGO_PKG_VERSION")),
            serial_number: Name::new("None"),
            datapath: Name::new(&self.settings.name),
        }
    }

    fn select(&mut self, filter: &FlowFilter) -> Result<Vec<u32>, Refusal> {
        let &FlowFilter { table, out_port, out_group, cookie, cookie_mask, .. } = filter;
        let (matches, _) = filter.matches.lower(&self.vocabulary)?;
        Ok(Selection { table, matches, cookie, cookie_mask, out_port, out_group }.loosely(&mut self.tables))
    }

    /// Each flow is encoded as it is described, since there may be a million.
    fn flow_stats(&mut self, call: &mut Call, filter: &FlowFilter) -> Result<(), Refusal> {
        let numbers = self.select(filter)?.into_iter();
        let mut rules: Vec<_> = numbers.filter_map(|number| Some((number, self.tables.get(number)?))).collect();
        rules.sort_unstable_by_key(|&(number, rule)| (rule.table, Reverse(rule.priority), number));
        let counters = call.device.rule_counters(&rules.iter().map(|&(number, _)| number).collect::<Vec<_>>());
        let mut out = std::mem::take(self.peers[call.seat].buffer());
        let describe = |((_, rule), traffic): ((u32, &Rule), Traffic)| FlowStats {
            table: rule.table,
            age: self.age(rule.life.since, call.now),
            priority: rule.priority,
            idle_timeout: rule.life.idle_timeout,
            hard_timeout: rule.life.hard_timeout,
            flags: rule.life.flags,
            cookie: rule.cookie,
            traffic,
            matches: WireMatch::raise(rule),
            instructions: Instruction::raise_all(rule),
        };
        let outcome = encode_parts(call.xid, Reply::Flows, rules.into_iter().zip(counters).map(describe), &mut out);
        *self.peers[call.seat].buffer() = out;
        outcome
    }

    fn table_stats(&self, device: &mut dyn Device) -> Vec<TableStats> {
        let counters = device.table_counters();
        let describe = |table| {
            let counted = counters.get(usize::from(table)).copied().unwrap_or_default();
            let flows = self.tables.count(table) as u32;
            TableStats { table, flows, lookups: counted.lookups, matches: counted.matches }
        };
        (0..ALL_TABLES).map(describe).collect()
    }
}

fn clusters(device: &mut dyn Device) -> Vec<ClusterStats> {
    let (pipeline, readings) = device.readings();
    let describe = |(meter, reading): (Meter, Reading)| {
        let rule = pipeline.rules().get(meter.rule)?;
        let (policy, redirect_port) = match meter.policy {
            _ if meter.quarantines => (3, None),
            Policy::Alert => (0, None),
            Policy::Discard => (1, None),
            Policy::Redirect(port) => (2, Some(port)),
        };
        Some(ClusterStats {
            priority: rule.priority,
            table: rule.table,
            by: match meter.by {
                By::All => 0,
                By::Source => 1,
                By::Destination => 2,
            },
            policy,
            flags: if reading.is_partial { ClusterStats::PARTIAL } else { 0 },
            cookie: rule.cookie,
            threshold: Real(reading.threshold),
            window: reading.window,
            about: Particulars {
                detector: Some(meter.name.into()),
                cluster: meter.id,
                parameter: Some(reading.parameter.into()),
                redirect_port,
                levels: Some(reading.levels.iter().map(|it| Level::new(it.value, it.address, it.port)).collect()),
                ..Particulars::default()
            },
        })
    };
    readings.into_iter().filter_map(describe).collect()
}
