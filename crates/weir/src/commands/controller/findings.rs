//! The part of `weir status` that is about stock switches, their engines and the flood guard.

use std::io::{self, Write};

use serde_json::Value;
use weir_openflow::printable;

use super::status::line;
use crate::commands::status::{by_reason, table};
use crate::control::{EngineWork, FabricStatus, Findings};

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), printable)
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn elements(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn summary(
    out: &mut dyn Write,
    Findings { refused_probes, refused_hosts, stock, guard }: &Findings,
) -> io::Result<()> {
    for (what, counts) in [("LLDP frames", refused_probes), ("hosts", refused_hosts)] {
        if !counts.is_empty() {
            line(out, "", format!("refused {what}: {}", by_reason(counts)))?;
        }
    }
    if let Some(stock) = stock.as_ref().filter(|stock| entries(&stock["switches"]).next().is_some()) {
        let drops = by_reason(&serde_json::from_value(stock["drops"].clone()).unwrap_or_default());
        let [open, allowed, cut] = ["connections", "allowed", "cut"].map(|field| &stock[field]);
        line(out, "stock", format!("{open} connections have flows; allowed {allowed}, cut {cut}, dropped {drops}"))?;
        if entries(&stock["queues"]).count() > 1 {
            let queues: Vec<_> = entries(&stock["queues"]).map(|(name, number)| format!("{name} {number}")).collect();
            line(out, "queues", queues.join(", "))?;
        }
        for (switch, about) in entries(&stock["switches"]) {
            for missing in elements(&about["missing_queues"]) {
                let [port, queue, name] = ["port", "queue", "name"].map(|field| text(&missing[field]));
                line(out, "", format!("port {port} of {switch} lacks queue {queue}, for {name}"))?;
            }
        }
    }
    for block in guard.iter().flat_map(|guard| elements(&guard["blocks"])) {
        let terms: Vec<_> = entries(&block["match"]).map(|(name, value)| format!("{name}={}", text(value))).collect();
        line(out, "guard", format!("{} drops {} for {} s", text(&block["switch"]), terms.join(","), block["seconds"]))?;
    }
    Ok(())
}

pub fn engines(out: &mut dyn Write, status: &FabricStatus) -> io::Result<()> {
    let served: Vec<_> = status.switches.iter().filter_map(|it| Some((&it.name, it.engines.as_ref()?))).collect();
    let row = |&(name, work): &(&String, &EngineWork)| {
        let counts = [work.bypassed.into(), work.slots.into(), work.bypassed_bytes, work.blocked as u64];
        let [bypassed, slots, bytes, blocked] = counts.map(|count| count.to_string());
        [printable(name), bypassed, slots, bytes, blocked, printable(&work.names.join(", "))]
    };
    let titles = ["switch", "bypassed", "slots", "bytes", "blocked", "engines"];
    if served.is_empty() { Ok(()) } else { table(out, titles, 1..5, served.iter().map(row)) }
}
