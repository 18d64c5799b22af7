//! `weir identities`: lists the devices that a running switch knows, and the names that they have resolved.

use std::collections::HashSet;
use std::net::IpAddr;
use std::process::ExitCode;

use anyhow::Result;
use ipnet::IpNet;
use wildmatch::WildMatch;

use crate::control::{Identity, Instance, PortNumber, Roll, parse_network};
use crate::output::{by_reason, table};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    instance: Instance,
    /// Only those of the device with this address or prefix, and DNS answers to it or about it
    #[arg(long, value_name = "ADDRESS[/BITS]", value_parser = parse_network)]
    host: Option<IpNet>,
    /// Only those with a name that matches, such as 'prn-*'
    #[arg(long, value_name = "PATTERN")]
    called: Option<String>,
    /// Only those on this port of the switch
    #[arg(long, value_name = "N")]
    in_port: Option<PortNumber>,
    /// Only those from these sources
    #[arg(long, value_delimiter = ',', value_parser = ["arp", "nd", "dhcp", "lldp", "dns"])]
    source: Vec<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut roll: Roll = args.instance.get("/v1/identities", ())?;
    args.select(&mut roll.identities);
    crate::output::report(args.json, &roll, |out| {
        writeln!(out, "identities  {}\nrefused     {}", roll.identities.len(), by_reason(&roll.refused))?;
        table(out, ["SOURCE", "PORT", "DEVICE", "ADDRESS", "EXPIRES", "NAME"], 4..5, roll.identities.iter().map(row))
    })
}

impl Args {
    fn select(&self, identities: &mut Vec<Identity>) {
        if let Some(network) = self.host {
            let has_address =
                |it: &Identity| it.address.iter().chain(&it.asker).any(|address| network.contains(address));
            let station = |it: &Identity| Some((it.port.0, it.mac.clone()?));
            let stations: HashSet<_> = identities.iter().filter(|it| has_address(it)).filter_map(station).collect();
            identities.retain(|it| has_address(it) || station(it).is_some_and(|station| stations.contains(&station)));
        }
        let pattern = self.called.as_deref().map(WildMatch::new_case_insensitive);
        identities.retain(|it| {
            pattern.as_ref().is_none_or(|pattern| it.name.as_ref().is_some_and(|name| pattern.matches(name)))
                && self.in_port.is_none_or(|port| port.0 == it.port.0)
                && (self.source.is_empty() || self.source.contains(&it.source))
        });
    }
}

/// The name comes last, so that one with spaces cannot pass for other columns.
fn row(identity: &Identity) -> [String; 6] {
    let show = |address: Option<IpAddr>| address.map(|address| address.to_string());
    let cells = [
        Some(identity.source.clone()),
        Some(identity.port.to_string()),
        identity.mac.clone().or(show(identity.asker)),
        show(identity.address),
        Some(format!("{}s", identity.expires)),
        identity.name.as_deref().map(weir_openflow::printable),
    ];
    cells.map(|cell| cell.unwrap_or("-".into()))
}
