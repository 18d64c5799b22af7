//! `weir connections`: lists what a running switch tracks, a page at a time.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::Result;

use crate::control::{Connection, Endpoints, Instance, Page, Selection};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    instance: Instance,
    #[command(flatten)]
    selection: Selection,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    let mut ask = |cursor| {
        args.selection.cursor = cursor;
        args.instance.get::<Page>("/v1/connections", &args.selection)
    };
    let mut page = ask(None)?;
    crate::output::stream(|out| {
        if args.json {
            write!(out, "{{\"connections\":[")?;
        } else {
            row(out, ["PROTO", "SOURCE", "DESTINATION", "STATE", "PACKETS", "BYTES", "AGE", "EXPIRES", "NOTES"])?;
        }
        let mut separator = "";
        loop {
            for connection in &page.connections {
                if args.json {
                    write!(out, "{}\n{}", std::mem::replace(&mut separator, ","), serde_json::to_string(connection)?)?;
                } else {
                    describe(out, connection)?;
                }
            }
            let Some(next) = page.next else { break };
            page = ask(Some(next))?;
        }
        if args.json {
            writeln!(out, "\n]}}")?;
        }
        Ok(())
    })
}

fn describe(out: &mut dyn Write, connection: &Connection) -> io::Result<()> {
    let show = |ends: &Endpoints| {
        ends.both()
            .map(|(address, port)| port.map_or(address.to_string(), |port| SocketAddr::new(address, port).to_string()))
    };
    let [source, destination] = show(&connection.original);
    // What a gateway keeps in the mark and the label means nothing to people.
    let shows_bits = connection.link.is_none();
    let notes = [
        connection.verdict.as_ref().filter(|verdict| *verdict != "allow").map(|verdict| verdict.replace('_', " ")),
        connection.rule.as_deref().map(|rule| format!("rule {}", weir_openflow::printable(rule))),
        connection.app_proto.as_ref().map(|app| connection.known.describe(app)),
        connection.nat.as_ref().map(|nat| format!("nat {}", show(nat).join(" > "))),
        (connection.zone != 0).then(|| format!("zone {}", connection.zone)),
        connection.link.as_deref().map(|link| format!("link {}", weir_openflow::printable(link))),
        (shows_bits && connection.mark != 0).then(|| format!("mark {:#x}", connection.mark)),
        connection.label.as_ref().filter(|_| shows_bits).map(|label| format!("label {label}")),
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
