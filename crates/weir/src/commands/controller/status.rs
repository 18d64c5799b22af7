//! What `weir status` prints of a controller.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use weir_openflow::printable;

use super::findings;
use crate::commands::status::events_lost;
use crate::control::{FabricStatus, Member, rules_in_force};
use crate::output::{clock, counted, line, table};

pub fn report(json: bool, status: &FabricStatus) -> Result<ExitCode> {
    crate::output::report(json, status, |out| {
        summary(out, status)?;
        findings::summary(out, &status.findings)?;
        switches(out, status)?;
        findings::engines(out, status)?;
        troubles(out, status)
    })
}

fn summary(out: &mut dyn Write, status: &FabricStatus) -> io::Result<()> {
    let FabricStatus { name, pid, uptime, standing, .. } = status;
    line(out, "controller", format!("{name}, process {pid}, up {}", clock(*uptime)))?;
    let role = match (standing.generation, &standing.master) {
        (Some(generation), _) => format!("master, generation {generation}"),
        (None, Some(master)) => format!("standby; the master is {master}"),
        (None, None) => "standby; no master is known".into(),
    };
    line(out, "role", role)?;
    line(out, "store", standing.trouble.iter().fold(standing.store.clone(), |store, why| format!("{store}: {why}")))?;
    line(out, "policy", format!("{}, {}", status.file, rules_in_force(0, Some(status.policy))))?;
    if let Some(error) = &status.reload_error {
        line(out, "", format!("the last reload was refused: {}", error.lines().next().unwrap_or_default()))?;
    } else if standing.file_differs {
        line(out, "", "the file is not the policy in force")?;
    }
    line(out, "listening", status.listeners.join(", "))?;
    if standing.generation.is_some() {
        line(out, "alerts", status.alerts.to_string())?;
    }
    events_lost(out, status.events_lost, status.events_error.as_deref())?;
    let extent = format!("{}, {}", counted(status.links, "link"), counted(status.hosts, "host"));
    standing.generation.map_or(Ok(()), |_| line(out, "fabric", extent))
}

fn switches(out: &mut dyn Write, status: &FabricStatus) -> io::Result<()> {
    let row = |it: &Member| {
        let [flows, groups, hosts] = [it.flows, it.groups, it.hosts].map(|count| count.to_string());
        let (kind, state) = (it.kind.clone().unwrap_or("-".into()), it.state(status.standing.generation.is_some()));
        let (dpid, address) = (it.dpid.trim_start_matches('0').into(), it.address.clone().unwrap_or("-".into()));
        [printable(&it.name), dpid, kind, state.into(), flows, groups, hosts, it.packet_ins.to_string(), address]
    };
    let titles = ["switch", "dpid", "kind", "state", "flows", "groups", "hosts", "packet-ins", "address"];
    table(out, titles, 4..8, status.switches.iter().map(row))
}

fn troubles(out: &mut dyn Write, status: &FabricStatus) -> io::Result<()> {
    let of_switches =
        status.switches.iter().flat_map(|it| it.trouble.iter().chain(&it.warnings).map(|why| (&*it.name, why.clone())));
    let of_callers = status.refused.iter().map(|it| {
        let dpid = it.dpid.as_ref().map(|dpid| format!("dpid {dpid} at ")).unwrap_or_default();
        ("refused", format!("{dpid}{}: {} ({})", it.address, it.cause, String::from(it.time)))
    });
    for (at, (label, text)) in of_switches.chain(of_callers).enumerate() {
        write!(out, "{}", if at == 0 { "\n" } else { "" })?;
        line(out, label, text)?;
    }
    Ok(())
}
