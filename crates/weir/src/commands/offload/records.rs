//! Reads the `flow` events of an EVE file.

use std::io::{BufRead, Read};
use std::net::IpAddr;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use weir_capture::MAX_TIME;
use weir_offload::evaluation::{MAX_FLOWS, TooLong};
use weir_offload::{Features, Record};
use weir_wire::Tuple;
use weir_wire::numbers::ip;

use super::input::Input;
use crate::output::note;

const MAX_LINE: u64 = 1 << 20;

#[derive(Deserialize)]
struct Event {
    event_type: String,
}

#[derive(Deserialize)]
struct FlowEvent {
    src_ip: IpAddr,
    dest_ip: IpAddr,
    #[serde(default)]
    src_port: u16,
    #[serde(default)]
    dest_port: u16,
    proto: String,
    flow: Counters,
    #[serde(default)]
    weir: Extra,
}

#[derive(Deserialize)]
struct Counters {
    start: String,
    end: String,
    pkts_toserver: u64,
    pkts_toclient: u64,
    bytes_toserver: u64,
    bytes_toclient: u64,
}

#[derive(Default, Deserialize)]
struct Extra {
    #[serde(default)]
    first_packet: u16,
}

pub fn read(mut file: impl BufRead, name: &str) -> Result<Input<Vec<Record>>> {
    let (mut records, mut skipped_packets, mut line) = (Vec::new(), 0_u64, Vec::new());
    for number in 1_u64.. {
        line.clear();
        let length = file.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)? as u64;
        if length == 0 {
            break;
        }
        ensure!(length < MAX_LINE, "line {number} is longer than {MAX_LINE} bytes");
        let event = match flow_event(&line) {
            Ok(Some(event)) => event,
            Ok(None) => continue,
            // A switch may be writing the file.
            Err(error) if error.is_eof() && !line.ends_with(b"\n") => {
                note(format_args!("warning: line {number} of {name} is cut off, and is left out"));
                break;
            }
            Err(error) => return Err(locate(&error, number)),
        };
        let record = event.record().with_context(|| format!("line {number}"))?;
        if !weir_offload::can_hold(&record.features.tuple) {
            skipped_packets = skipped_packets.saturating_add(record.packets);
        } else if record.packets > 0 {
            ensure!(records.len() < MAX_FLOWS, TooLong::Flows);
            records.push(record);
        }
    }
    // A connection that is tracked in two zones has an event for each.
    let identity = |record: &Record| (record.start, record.features.tuple);
    records.sort_by_key(identity);
    records.dedup_by_key(|record| identity(record));
    Ok(Input { traffic: records, skipped_packets })
}

fn flow_event(line: &[u8]) -> serde_json::Result<Option<FlowEvent>> {
    let line = line.trim_ascii_end();
    if line.is_empty() || serde_json::from_slice::<Event>(line)?.event_type != "flow" {
        return Ok(None);
    }
    serde_json::from_slice(line).map(Some)
}

/// The parser takes every line for the first.
fn locate(error: &serde_json::Error, line: u64) -> anyhow::Error {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
    anyhow!("line {line}, column {}: {cause}", error.column())
}

impl FlowEvent {
    fn record(&self) -> Result<Record> {
        let Self { src_ip, dest_ip, src_port, dest_port: dst_port, ref flow, .. } = *self;
        ensure!(src_ip.is_ipv6() == dest_ip.is_ipv6(), "src_ip and dest_ip are of different IP versions");
        let protocol = match self.proto.as_str() {
            "TCP" => ip::TCP,
            "UDP" => ip::UDP,
            _ => 0,
        };
        let tuple =
            Tuple { src: src_ip.into(), dst: dest_ip.into(), src_port, dst_port, protocol, v6: src_ip.is_ipv6() };
        let (start, end) = (time(&flow.start).context("flow.start")?, time(&flow.end).context("flow.end")?);
        ensure!(start <= end, "the flow ends before it starts");
        Ok(Record {
            features: Features { tuple, first_packet: self.weir.first_packet },
            start,
            end,
            packets: flow.pkts_toserver.saturating_add(flow.pkts_toclient),
            bytes: flow.bytes_toserver.saturating_add(flow.bytes_toclient),
        })
    }
}

fn time(text: &str) -> Result<u64> {
    let parsed = humantime::parse_rfc3339_weak(text.strip_suffix("+0000").unwrap_or(text)).ok();
    let nanos = parsed.and_then(|time| time.duration_since(UNIX_EPOCH).ok()?.as_nanos().try_into().ok());
    nanos.filter(|&nanos| nanos <= MAX_TIME).with_context(|| format!("{text:?} is not a time in UTC"))
}
