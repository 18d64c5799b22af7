//! The part of a plan that says how many instances each function needs, and on which servers.

use std::fmt;

use anyhow::Result;
use indexmap::IndexMap;
use serde::Serialize;
use utoipa::ToSchema;
use weir_chain::place::{self, Journey, Junction, Placement, Resource, Size, Stop};
use weir_chain::{Catalog, Graph};
use weir_policy::MAX_INSTANCES;

use super::paste;
use super::report::Time;
use super::text::listed;

#[derive(Serialize, ToSchema)]
#[schema(as = Placement)]
pub struct Report<'a> {
    #[schema(value_type = BTreeMap<String, Function<'a>>)]
    functions: IndexMap<&'a str, Function<'a>>,
    #[schema(value_type = BTreeMap<String, Server>)]
    servers: IndexMap<&'a str, Server>,
    #[schema(value_type = BTreeMap<String, Chain<'a>>)]
    chains: IndexMap<&'a str, Chain<'a>>,
    /// Rate × delay, which is what placement makes least.
    in_flight_packets: Option<f64>,
    warnings: Vec<String>,
    yaml: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Function<'a> {
    target_pps: Option<f64>,
    rate_pps: Option<f64>,
    needed: usize,
    instances: usize,
    utilisation: Option<f64>,
    wait_us: Option<Time>,
    separate_wait_us: Option<Time>,
    /// The active instances on each.
    #[schema(value_type = BTreeMap<String, usize>)]
    servers: IndexMap<&'a str, usize>,
}

#[derive(Serialize, ToSchema)]
struct Server {
    cpus: Option<f64>,
    cpus_used: f64,
    memory_bytes: Option<u64>,
    memory_bytes_used: u64,
}

#[derive(Serialize, ToSchema)]
struct Chain<'a> {
    travel_us: Time,
    mirrors: Vec<Fork<'a>>,
    merges: Vec<Fork<'a>>,
    doubles_back: bool,
}

/// No function stands for the chain's entry or exit.
#[derive(Serialize, ToSchema)]
struct Fork<'a> {
    function: Option<&'a str>,
    branches: Vec<&'a str>,
    servers: Vec<&'a str>,
}

impl<'a> Report<'a> {
    /// `graphs` are those for clients' packets. None if the policy has nothing to size or place by.
    pub fn of(catalog: &'a Catalog, graphs: &[Graph]) -> Result<Option<Self>> {
        if catalog.servers.is_empty() && catalog.chains.iter().all(|chain| chain.rate.is_none()) {
            return Ok(None);
        }
        let sizes = place::size(catalog)?;
        let placement = place::place(catalog, graphs, &sizes)?;
        let placement = placement.as_ref();
        let function = |size: &Size| (&*catalog.functions[size.function].name, Function::of(catalog, size, placement));
        let server = |(server, used): (&'a weir_chain::Server, &place::Amount)| {
            let (cpus_used, memory_bytes_used) = (used.cpus(), used.of(Resource::Memory));
            (&*server.name, Server { cpus: server.cpus, cpus_used, memory_bytes: server.memory, memory_bytes_used })
        };
        let journeys = placement.map_or(&[][..], |placement| &placement.journeys);
        let chain = |journey: &Journey| (&*catalog.chains[journey.chain].name, Chain::of(catalog, journey));
        let has_rates = catalog.chains.iter().any(|chain| chain.rate.is_some());
        let warnings = sizes.iter().filter_map(|size| size_warning(catalog, size));
        Ok(Some(Self {
            functions: sizes.iter().map(function).collect(),
            servers: catalog.servers.iter().zip(placement.iter().flat_map(|all| &all.used)).map(server).collect(),
            chains: journeys.iter().map(chain).collect(),
            in_flight_packets: placement.filter(|_| has_rates).map(|placement| rounded(placement.in_flight)),
            warnings: warnings.chain(journeys.iter().filter_map(|journey| return_warning(catalog, journey))).collect(),
            yaml: placement.and_then(|placement| paste::instances(catalog, placement)),
        }))
    }
}

impl<'a> Function<'a> {
    fn of(catalog: &'a Catalog, size: &Size, placement: Option<&Placement>) -> Self {
        let mut servers = IndexMap::new();
        let instances = placement.iter().flat_map(|placement| &placement.instances);
        for instance in instances.filter(|instance| instance.function == size.function && instance.is_active) {
            *servers.entry(&*catalog.servers[instance.server].name).or_default() += 1;
        }
        servers.sort_keys();
        Self {
            target_pps: size.target,
            rate_pps: catalog.functions[size.function].profile.rate,
            needed: size.needed,
            instances: size.active,
            utilisation: size.queue.map(|queue| rounded(queue.utilisation(size.active))),
            wait_us: size.queue.and_then(|queue| queue.wait(size.active)).map(time),
            separate_wait_us: size.queue.and_then(|queue| queue.separate_wait(size.active)).map(time),
            servers,
        }
    }
}

impl<'a> Chain<'a> {
    fn of(catalog: &'a Catalog, journey: &Journey) -> Self {
        let fork = |junction: &Junction| Fork {
            function: name_of(catalog, junction.stop),
            branches: junction.branches.iter().filter_map(|&stop| name_of(catalog, stop)).collect(),
            servers: junction.servers.iter().map(|&at| &*catalog.servers[at].name).collect(),
        };
        Self {
            travel_us: time(journey.travel),
            mirrors: journey.mirrors.iter().map(fork).collect(),
            merges: journey.merges.iter().map(fork).collect(),
            doubles_back: journey.doubles_back.is_some(),
        }
    }
}

fn name_of(catalog: &Catalog, stop: Stop) -> Option<&str> {
    if let Stop::Function(at) = stop { Some(&catalog.functions[at].name) } else { None }
}

fn time(nanoseconds: f64) -> Time {
    Time(nanoseconds.round() as u64)
}

fn rounded(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}

fn size_warning(catalog: &Catalog, size: &Size) -> Option<String> {
    let name = &catalog.functions[size.function].name;
    match size.queue {
        None if size.target.is_some() => Some(format!("{name} has no `rate`, so it is not sized")),
        None if size.longest_wait.is_some() => Some(format!("no chain of {name} has a `rate`, so `wait` is not used")),
        _ if size.active > MAX_INSTANCES => {
            Some(format!("{name} needs {} instances, and a function can have {MAX_INSTANCES}", size.active))
        }
        Some(queue) if queue.wait(size.active).is_none() => {
            Some(format!("{name} is always busy, so its queue grows without end; give its chain a `wait`"))
        }
        _ => None,
    }
}

fn return_warning(catalog: &Catalog, journey: &Journey) -> Option<String> {
    let back = journey.doubles_back?;
    let [first, middle, last] = back.stops.map(|stop| name_of(catalog, stop));
    let [home, away] = [back.home, back.away].map(|at| &catalog.servers[at].name);
    Some(format!(
        "{} of {} double back: from {} on {home} to {} on {away}, and back to {} on {home}",
        if back.is_certain { "packets" } else { "some connections" },
        catalog.chains[journey.chain].name,
        first.unwrap_or("the entry"),
        middle?,
        last.unwrap_or("the exit"),
    ))
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "\nInstances\n")?;
        let title = ["FUNCTION", "TARGET", "RATE", "INSTANCES", "BUSY", "WAIT", "SEPARATELY", "SERVERS"];
        let rows = self.functions.iter().map(|(name, function)| function.row(name));
        table(out, [title.map(String::from)].into_iter().chain(rows).collect())?;
        if !self.servers.is_empty() {
            let cost = self.in_flight_packets.map(|count| format!(": rate × delay is {count} packets between servers"));
            writeln!(out, "\nPlacement{}\n", cost.unwrap_or_default())?;
        }
        for (name, server) in &self.servers {
            let of = |limit: Option<String>| limit.map(|limit| format!(" of {limit}")).unwrap_or_default();
            let (cpus, memory) = (server.cpus.map(|cpus| cpus.to_string()), server.memory_bytes.map(bytes));
            let used = bytes(server.memory_bytes_used);
            writeln!(out, "  Server {name}: CPUs {}{}, memory {used}{}", server.cpus_used, of(cpus), of(memory))?;
        }
        for (name, chain) in &self.chains {
            writeln!(out, "  Chain {name}: a packet and its copies spend {} between servers", chain.travel_us)?;
            for fork in &chain.mirrors {
                let (source, branches) = (fork.function.unwrap_or("the entry"), listed(&fork.branches));
                writeln!(out, "    Mirrored to {branches} after {source}{}.", fork.place())?;
            }
            for fork in &chain.merges {
                let (sink, branches) = (fork.function.unwrap_or("the exit"), listed(&fork.branches));
                writeln!(out, "    Merged from {branches} before {sink}{}.", fork.place())?;
            }
        }
        for (index, warning) in self.warnings.iter().enumerate() {
            writeln!(out, "{}  Warning: {warning}.", if index == 0 { "\n" } else { "" })?;
        }
        let Some(yaml) = &self.yaml else { return Ok(()) };
        write!(
            out,
            "\nTo run it so, give the functions these in place of `ports`, `macs`, `server` and `cgroup`:\n\n{yaml}"
        )
    }
}

impl Function<'_> {
    fn row(&self, name: &str) -> [String; 8] {
        let known = |text: Option<String>| text.unwrap_or_else(|| "-".into());
        let wait = |wait: &Option<Time>| known(wait.as_ref().map(Time::to_string));
        let servers: Vec<_> = self.servers.iter().map(|(server, count)| format!("{count} on {server}")).collect();
        [
            name.to_owned(),
            known(self.target_pps.map(packets)),
            known(self.rate_pps.map(packets)),
            self.instances.to_string(),
            known(self.utilisation.map(|share| format!("{:.0}%", share * 100.0))),
            wait(&self.wait_us),
            wait(&self.separate_wait_us),
            known((!servers.is_empty()).then(|| servers.join(", "))),
        ]
    }
}

impl Fork<'_> {
    fn place(&self) -> String {
        if self.servers.is_empty() { String::new() } else { format!(", on {}", self.servers.join(" or ")) }
    }
}

/// The first and the last column are words, and the others numbers.
fn table<const N: usize>(out: &mut fmt::Formatter, rows: Vec<[String; N]>) -> fmt::Result {
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).fold(0, usize::max));
    for row in &rows {
        for (at, (cell, width)) in row.iter().zip(widths).enumerate() {
            match at {
                0 => write!(out, "  {cell:width$}")?,
                _ if at == N - 1 => writeln!(out, "  {cell}")?,
                _ => write!(out, "  {cell:>width$}")?,
            }
        }
    }
    Ok(())
}

fn packets(rate: f64) -> String {
    let (unit, size) = [("M", 1e6), ("k", 1e3)].into_iter().find(|&(_, size)| rate >= size).unwrap_or(("", 1.0));
    format!("{} {unit}pps", rounded(rate / size))
}

fn bytes(count: u64) -> String {
    Resource::Memory.show(count)
}
