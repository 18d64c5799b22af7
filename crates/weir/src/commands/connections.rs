//! `weir connections`: lists what a running switch tracks, a page at a time.

use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::process::ExitCode;

use anyhow::Result;
use ipnet::IpNet;

use crate::control::{Connection, Endpoints, Instance, Page, Request};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    instance: Instance,
    /// Only those with this address or prefix at either end, before or after NAT
    #[arg(long, value_name = "ADDRESS[/BITS]", value_parser = parse_network)]
    host: Option<IpNet>,
    /// Only those with this TCP, UDP or SCTP port at either end, before or after NAT
    #[arg(long)]
    port: Option<u16>,
    /// Only those of this protocol
    #[arg(long, value_parser = ["tcp", "udp", "sctp", "icmp"])]
    proto: Option<String>,
    /// Only those in this zone
    #[arg(long)]
    zone: Option<u16>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn parse_network(text: &str) -> Result<IpNet, &'static str> {
    text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(|_| "not an IP address or prefix")
}

pub fn run(args: Args) -> Result<ExitCode> {
    let ask = |from| args.instance.ask::<Page>(Request::Connections { from });
    let mut page = ask((0, 0))?;
    crate::output::stream(|out| {
        if args.json {
            write!(out, "{{\"connections\":[")?;
        } else {
            row(out, ["PROTO", "SOURCE", "DESTINATION", "STATE", "PACKETS", "BYTES", "AGE", "EXPIRES", "NOTES"])?;
        }
        let mut separator = "";
        loop {
            for connection in page.connections.iter().filter(|connection| args.selects(connection)) {
                if args.json {
                    write!(out, "{}\n{}", std::mem::replace(&mut separator, ","), serde_json::to_string(connection)?)?;
                } else {
                    describe(out, connection)?;
                }
            }
            let Some(next) = page.next else { break };
            page = ask(next)?;
        }
        if args.json {
            writeln!(out, "\n]}}")?;
        }
        Ok(())
    })
}

impl Args {
    fn selects(&self, connection: &Connection) -> bool {
        let ends = || connection.nat.iter().chain([&connection.original]).flat_map(Endpoints::both);
        self.host.is_none_or(|network| ends().any(|(address, _)| network.contains(&address)))
            && self.port.is_none_or(|wanted| ends().any(|(_, port)| port == Some(wanted)))
            && self
                .proto
                .as_ref()
                .is_none_or(|name| connection.proto.trim_start_matches("IPv6-").eq_ignore_ascii_case(name))
            && self.zone.is_none_or(|zone| zone == connection.zone)
    }
}

fn describe(out: &mut dyn Write, connection: &Connection) -> io::Result<()> {
    let show = |ends: &Endpoints| {
        ends.both()
            .map(|(address, port)| port.map_or(address.to_string(), |port| SocketAddr::new(address, port).to_string()))
    };
    let [source, destination] = show(&connection.original);
    let notes = [
        connection.app_proto.as_ref().map(|app| connection.known.describe(app)),
        connection.nat.as_ref().map(|nat| format!("nat {}", show(nat).join(" > "))),
        (connection.zone != 0).then(|| format!("zone {}", connection.zone)),
        (connection.mark != 0).then(|| format!("mark {:#x}", connection.mark)),
        connection.offloaded.then(|| "in the kernel".into()),
        (!connection.committed).then(|| "only observed".into()),
    ];
    let notes = notes.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let packets = format!("{}/{}", connection.pkts_toserver, connection.pkts_toclient);
    let bytes = format!("{}/{}", connection.bytes_toserver, connection.bytes_toclient);
    let (age, expires) = (format!("{}s", connection.age), format!("{}s", connection.expires));
    row(
        out,
        [&connection.proto, &source, &destination, &connection.state, &packets, &bytes, &age, &expires, &notes]
            .map(String::as_str),
    )
}

/// The widths are fixed, since a row is printed before the next is known.
fn row(
    out: &mut dyn Write,
    [proto, source, destination, state, packets, bytes, age, expires, notes]: [&str; 9],
) -> io::Result<()> {
    let line = format!(
        "{proto:9} {source:21} {destination:21} {state:11} {packets:>13} {bytes:>19} {age:>7} {expires:>7}  {notes}"
    );
    writeln!(out, "{}", line.trim_end())
}
