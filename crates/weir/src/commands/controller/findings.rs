//! The part of `weir status` that is about stock switches, their engines and the flood guard.

use std::io::{self, Write};

use serde_json::Value;
use weir_controller::stock::{MissingQueue, Status};
use weir_openflow::printable;

use crate::control::{EngineWork, FabricStatus, Findings};
use crate::output::{by_reason, line, table};

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), printable)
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
    if let Some(Status { connections, allowed, cut, drops, queues, switches, .. }) = stock
        && !switches.is_empty()
    {
        let drops = by_reason(drops);
        line(
            out,
            "stock",
            format!("{connections} connections have flows; allowed {allowed}, cut {cut}, dropped {drops}"),
        )?;
        if queues.len() > 1 {
            let queues: Vec<_> = queues.iter().map(|(name, number)| format!("{name} {number}")).collect();
            line(out, "queues", queues.join(", "))?;
        }
        for (switch, about) in switches {
            for MissingQueue { port, queue, name } in &about.missing_queues {
                line(out, "", format!("port {port} of {switch} lacks queue {queue}, for {}", printable(name)))?;
            }
        }
    }
    for block in guard.iter().flat_map(|guard| &guard.blocks) {
        let fields = serde_json::to_value(&block.r#match)?;
        let terms = fields.as_object().into_iter().flatten().map(|(name, value)| format!("{name}={}", text(value)));
        let (switch, terms) =
            (printable(block.switch.as_deref().unwrap_or("a switch")), Vec::from_iter(terms).join(","));
        line(out, "guard", format!("{switch} drops {terms} for {} s", block.seconds))?;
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
