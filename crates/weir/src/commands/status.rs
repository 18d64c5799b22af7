//! `weir status`: the ports, workers, tables and counters of a running switch.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use weir_engine::queues::Rate;
use weir_openflow::printable;

use crate::control::{Either, Instance, Port, Queue, Status, rules_in_force};
use crate::output::{by_reason, clock, line, table};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    instance: Instance,
    /// Also list every rule with its counters
    #[arg(long)]
    rules: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let status: Status = match args.instance.get("/v1/status", [("rules", args.rules)])? {
        Either::Switch(status) => status,
        Either::Controller(status) => return super::controller::status::report(args.json, &status),
    };
    crate::output::report(args.json, &status, |out| {
        summary(out, &status)?;
        ports(out, &status)?;
        queues(out, &status)?;
        workers(out, &status)?;
        status.cpus.iter().try_for_each(|cpus| cpus.write(out))?;
        status.balancing.write(out)?;
        status.chaining.write(out)?;
        hits(out, &status, args.rules)?;
        rules(out, &status)
    })
}

fn summary(out: &mut dyn Write, status: &Status) -> io::Result<()> {
    let Status { name, pid, uptime, connections, .. } = status;
    writeln!(out, "switch       {name}, process {pid}, up {}", clock(*uptime))?;
    let tables = status.tables.iter().map(|table| format!(", {} in table {}", table.rules, table.table));
    let rules =
        if status.policy.is_some() { format!(", {}", rules_in_force(0, status.policy)) } else { tables.collect() };
    writeln!(out, "rules        {}{rules}", printable(&status.flows))?;
    if let Some(error) = &status.reload_error {
        line(out, "", format!("the last reload was refused: {}", error.lines().next().unwrap_or_default()))?;
    }
    status.unconfirmed.iter().try_for_each(|unconfirmed| writeln!(out, "unconfirmed  {unconfirmed}"))?;
    status.signatures.iter().try_for_each(|set| writeln!(out, "signatures   {set}"))?;
    writeln!(out, "forwarded    {}", status.forwarded)?;
    writeln!(out, "dropped      {}", by_reason(&status.drops))?;
    if !status.would_drop.is_empty() {
        let counts = status.would_drop.iter().map(|count| (count.label(), count.packets));
        writeln!(out, "would drop   {}", by_reason(&counts.collect()))?;
    }
    if !status.uninspected.is_empty() {
        writeln!(out, "uninspected  {}", by_reason(&status.uninspected))?;
    }
    writeln!(out, "alerts       {}", status.alerts)?;
    events_lost(out, status.events_lost, status.events_error.as_deref())?;
    let (open, limit, total, evicted) = (connections.open, connections.limit, connections.total, connections.evicted);
    writeln!(out, "connections  {open} open of at most {limit}, {total} in all, {evicted} evicted")?;
    status.chaining.summarise(out)?;
    status.wan.iter().try_for_each(|wan| super::wan::summarise(out, wan))?;
    status.openflow.write(out)?;
    status.kernel.write(out)?;
    status.guarantees.write(out, &status.kernel)
}

/// Nothing while all is well.
pub fn events_lost(out: &mut dyn Write, lost: u64, error: Option<&str>) -> io::Result<()> {
    match error {
        Some(error) => line(out, "events lost", format!("{lost} ({error})")),
        None if lost > 0 => line(out, "events lost", lost.to_string()),
        None => Ok(()),
    }
}

fn ports(out: &mut dyn Write, status: &Status) -> io::Result<()> {
    let rows = status.ports.iter().map(|port| {
        let link = &port.link;
        let mtu = link.mtu.map_or("-".into(), |mtu| mtu.to_string());
        let [a, b, c, d] = [port.rx_packets, port.rx_bytes, port.tx_packets, port.tx_bytes].map(|n| n.to_string());
        let (interface, kind, state) = (link.interface.clone(), link.kind.clone(), link.link.clone());
        let name = printable(port.name.as_deref().unwrap_or("-"));
        [link.port.to_string(), name, interface, kind, state, mtu, a, b, c, d, by_reason(&port.drops)]
    });
    let titles = [
        "PORT",
        "NAME",
        "INTERFACE",
        "KIND",
        "LINK",
        "MTU",
        "RX PACKETS",
        "RX BYTES",
        "TX PACKETS",
        "TX BYTES",
        "LOST",
    ];
    if status.ports.iter().any(|port| port.name.is_some()) {
        table(out, titles, 5..10, rows)?;
    } else {
        table(out, without_name(titles), 4..9, rows.map(without_name))?;
    }
    let mut failed = status.ports.iter().filter(|port| port.link.error.is_some());
    failed.try_for_each(|port| writeln!(out, "{}", port.link))
}

fn without_name<T>([port, _, a, b, c, d, e, f, g, h, i]: [T; 11]) -> [T; 10] {
    [port, a, b, c, d, e, f, g, h, i]
}

fn queues(out: &mut dyn Write, status: &Status) -> io::Result<()> {
    let rate =
        |bits: Option<u64>| bits.and_then(|bits| Rate::try_from(bits).ok()).map_or("-".into(), |it| it.to_string());
    let all = status.ports.iter().flat_map(|port| port.queues.queues.iter().map(move |queue| (port, queue)));
    let row = |(port, queue): (&Port, &Queue)| {
        let counts = [queue.priority.into(), queue.tx_packets, queue.tx_bytes, queue.waiting_bytes];
        let ([a, b, c], [d, e, f, g]) =
            ([port.queues.rate, queue.min, queue.max].map(rate), counts.map(|n| n.to_string()));
        [port.link.port.to_string(), printable(&queue.label()), a, b, c, d, e, f, g, by_reason(&queue.drops)]
    };
    let titles =
        ["PORT", "QUEUE", "PORT RATE", "MIN", "MAX", "PRIORITY", "TX PACKETS", "TX BYTES", "WAITING BYTES", "LOST"];
    if all.clone().next().is_some() { table(out, titles, 2..9, all.map(row)) } else { Ok(()) }
}

fn workers(out: &mut dyn Write, status: &Status) -> io::Result<()> {
    let rows = status.workers.iter().map(|worker| {
        let [a, b, c] = [worker.packets, worker.handed_over, worker.connections].map(|number| number.to_string());
        [worker.worker.to_string(), format!("{:.1}%", worker.util_plus * 100.0), a, b, c]
    });
    table(out, ["WORKER", "UTIL+", "PACKETS", "HANDED OVER", "CONNECTIONS"], 1..5, rows)
}

fn hits(out: &mut dyn Write, status: &Status, lists_all: bool) -> io::Result<()> {
    const SHOWN: usize = 40;
    let mut hits: Vec<_> = status.hits.iter().enumerate().collect();
    hits.sort_by_key(|(_, hits)| std::cmp::Reverse(hits.packets));
    let left_out = hits.drain(if lists_all { hits.len() } else { hits.len().min(SHOWN) }..).count();
    hits.sort_by_key(|(at, _)| *at);
    let rows = hits.iter().map(|(_, hits)| {
        let [packets, bytes] = [hits.packets, hits.bytes].map(|number| number.to_string());
        [
            printable(&hits.rule),
            hits.verdict.replace('_', " "),
            packets,
            bytes,
            format!("{}:{}", printable(&hits.file), hits.line),
        ]
    });
    if !hits.is_empty() {
        table(out, ["RULE", "VERDICT", "PACKETS", "BYTES", "FROM"], 2..4, rows)?;
    }
    if left_out > 0 { writeln!(out, "and {left_out} with fewer packets, which --rules lists") } else { Ok(()) }
}

fn rules(out: &mut dyn Write, status: &Status) -> io::Result<()> {
    let Some(rules) = &status.rules else { return Ok(()) };
    let rows = rules.iter().map(|rule| {
        let [a, b, c] = [rule.table.into(), rule.packets, rule.bytes].map(|number| number.to_string());
        [
            a,
            b,
            c,
            format!("{:#x}", rule.cookie),
            format!("{}:{}", printable(&rule.file), rule.line),
            printable(&rule.text),
        ]
    });
    table(out, ["TABLE", "PACKETS", "BYTES", "COOKIE", "FROM", "RULE"], 1..3, rows)
}
