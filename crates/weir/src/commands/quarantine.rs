//! `weir quarantine`: lists the hosts that a running switch has cut off, and lets them go.

use std::net::IpAddr;
use std::process::ExitCode;

use anyhow::Result;
use hyper::Method;
use weir_openflow::printable;

use crate::control::{Instance, Quarantine, Quarantined};
use crate::output::{counted, report, table};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    request: Option<Request>,
    #[command(flatten)]
    instance: Instance,
    /// Print one JSON object
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Request {
    /// List the hosts in quarantine. This is the default
    List,
    /// End a host's quarantine now
    Release {
        /// The host's IP address
        address: IpAddr,
    },
}

pub fn run(Args { request, instance, json }: Args) -> Result<ExitCode> {
    if let Some(Request::Release { address }) = request {
        let host: Quarantined = instance.send(Method::DELETE, &format!("/v1/quarantine/{address}"), ())?;
        return report(json, &host, |out| writeln!(out, "released {}, which had {}s left", host.address, host.expires));
    }
    let quarantine: Quarantine = instance.get("/v1/quarantine", ())?;
    report(json, &quarantine, |out| {
        writeln!(out, "{} in quarantine", counted(quarantine.hosts.len(), "host"))?;
        table(out, ["ADDRESS", "PORT", "AGE", "EXPIRES", "WHERE", "WHY"], 2..4, quarantine.hosts.iter().map(row))
    })
}

fn row(host: &Quarantined) -> [String; 6] {
    [
        host.address.to_string(),
        host.port.to_string(),
        format!("{}s", host.age),
        format!("{}s", host.expires),
        format!("{}:{}", printable(&host.file), host.line),
        printable(&host.signature),
    ]
}
