//! A policy on a running switch.

use std::collections::BTreeMap;

use anyhow::Result;
use weir_lab::{Lab, Weir, wait_until};

use crate::desk::WEIR;

pub const ALLOW_ALL: &str = "rules: [{ name: all, action: allow }]";

/// Writes `p.yaml`.
pub fn write(lab: &Lab, policy: &str) -> Result<()> {
    lab.write("p.yaml", format!("version: 1\n{policy}\n")).map(drop)
}

pub fn start(lab: &Lab, policy: &str, arguments: &str) -> Result<Weir> {
    write(lab, policy)?;
    Weir::start(lab, WEIR, &format!("p.yaml {arguments}"))
}

/// What `weir run` says as it refuses to start.
pub fn refused_start(lab: &Lab, policy: &str, arguments: &str) -> String {
    format!("{:#}", start(lab, policy, arguments).err().expect("it has started"))
}

/// One field of each port, as `interface=value` in the order of the interfaces.
pub fn ports(weir: &Weir, field: &str) -> Result<String> {
    let status = weir.ask("status")?;
    let all = status["ports"].as_array().into_iter().flatten();
    let all: BTreeMap<_, _> = all.map(|port| (port["interface"].to_string(), &port[field])).collect();
    Ok(all
        .iter()
        .map(|(interface, value)| format!("{interface}={value}").replace('"', ""))
        .collect::<Vec<_>>()
        .join(" "))
}

pub fn wait_for_ports(weir: &Weir, field: &str, expected: &str) -> Result<()> {
    let mut seen = String::new();
    let outcome = wait_until(&format!("the ports are {expected}"), || {
        seen = ports(weir, field).unwrap_or_default();
        seen == expected
    });
    outcome.map_err(|error| error.context(format!("they are {seen}, and it printed: {}", weir.process.output())))
}

/// Runs `ip link` with each of the lines, which semicolons separate.
pub fn links(lab: &Lab, lines: &str) -> Result<()> {
    lines.split(';').try_for_each(|line| lab.switch.run(&format!("ip link {line}")).map(drop))
}
