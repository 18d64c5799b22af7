//! `weir events`: follows the events of a running switch.

use std::io::{BufRead, Write};
use std::net::{IpAddr, SocketAddr};
use std::process::ExitCode;

use anyhow::Result;
use serde_json::Value;

use crate::control::Instance;
use crate::events::TYPES;
use crate::output::note;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    instance: Instance,
    /// Only events of these types
    #[arg(long = "type", value_name = "TYPES", value_delimiter = ',', value_parser = clap::builder::PossibleValuesParser::new(TYPES))]
    types: Vec<String>,
    /// Print each event as a line of JSON, as in the file of --events
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let types = (!args.types.is_empty()).then(|| args.types.join(","));
    let pieces = args.instance.follow("/v1/events", [("type", types)])?;
    note(format_args!("following {}", args.instance.name()?));
    crate::output::stream(|out| {
        let mut text = Vec::new();
        for piece in pieces {
            text.extend(piece?);
            let whole = text.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
            for line in text[..whole].lines() {
                let line = if args.json { line? } else { describe(&serde_json::from_str(&line?)?) };
                Write::write_all(out, (line + "\n").as_bytes())?;
            }
            text.drain(..whole);
            out.flush()?;
        }
        Ok(())
    })
}

/// One line, which is safe to print.
fn describe(event: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let end = |address: &str, port: &str| {
        let address: IpAddr = event[address].as_str()?.parse().ok()?;
        Some(event[port].as_u64().map_or(address.to_string(), |port| SocketAddr::new(address, port as u16).to_string()))
    };
    let ends: Vec<_> = [end("src_ip", "src_port"), end("dest_ip", "dest_port")].into_iter().flatten().collect();
    let kind = text(&event["event_type"]);
    let (own, weir) = (&event[&kind], &event["weir"]);
    let details = match &*kind {
        "alert" => format!("{}, count {}: {}", text(&own["action"]), weir["count"], text(&own["signature"])),
        "flow" => {
            let both = |unit| format!("{}/{}", own[format!("{unit}_toserver")], own[format!("{unit}_toclient")]);
            format!(
                "{} packets, {} bytes, {} {}",
                both("pkts"),
                both("bytes"),
                text(&event["app_proto"]),
                text(&weir["host"])
            )
        }
        _ => if own.is_null() { weir } else { own }.to_string(),
    };
    let time = text(&event["timestamp"]).replace("+0000", "Z");
    let words = [time, format!("{kind:8}"), text(&event["proto"]), ends.join(" > "), details];
    weir_openflow::printable(words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ").trim_end())
}
