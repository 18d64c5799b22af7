//! `weir mptcp`: the Multipath TCP sessions in a capture.

use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::value_parser;
use serde::Serialize;
use utoipa::ToSchema;
use weir_mptcp::{Basis, Grouper, MAX_PAIRS, MAX_SUBFLOWS, Member, Settings};
use weir_wire::{Frame, Headers, Meta, Packet};

use super::replay::files::{Captures, Progress};
use crate::output::note;

#[derive(clap::Args)]
pub struct Args {
    /// Captures, read as one; - is standard input
    #[arg(value_name = "CAPTURE", required = true)]
    captures: Vec<PathBuf>,
    /// The capture has one packet in N [default: estimated from TCP's sequence numbers]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    sampling: Option<u32>,
    /// The time within which subflows' sequence numbers are compared
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_window)]
    window: u64,
    /// Print one JSON object instead of the report
    #[arg(long)]
    json: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Report {
    packets: u64,
    sampling: f64,
    /// No capture was damaged, and no limit was reached.
    complete: bool,
    sessions: Vec<Session>,
}

#[derive(Serialize, ToSchema)]
struct Session {
    version: Option<u8>,
    client_token: Option<String>,
    server_token: Option<String>,
    confidence: Option<f64>,
    subflows: Vec<Subflow>,
}

#[derive(Serialize, ToSchema)]
struct Subflow {
    #[schema(value_type = String)]
    src_ip: IpAddr,
    src_port: u16,
    #[schema(value_type = String)]
    dest_ip: IpAddr,
    dest_port: u16,
    packets: u64,
    bytes: u64,
    grouped_by: Option<&'static str>,
    confidence: Option<f64>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut captures = Captures::open(&args.captures)?;
    let mut grouper = Grouper::new(Settings { window: args.window, sampling: args.sampling });
    let (mut packets, mut unreadable, mut reframed, mut storage) = (0, 0, Vec::new(), Vec::new());
    let mut add = |record: weir_capture::Record| {
        packets += 1;
        let Ok(ethernet) = record.to_ethernet(&mut reframed) else { return unreadable += 1 };
        let frame = Frame::copy_into(&mut storage, ethernet.bytes, Meta { missing: ethernet.cut, ..Meta::default() });
        let headers = Headers::of(&frame);
        let packet = Packet::new(&frame, &headers);
        if let Some((tuple, segment)) = packet.tuple().zip(packet.tcp()) {
            unreadable += u64::from(usize::from(packet.layout.payload) > packet.bytes.len());
            grouper.add(record.time, tuple, &segment);
        }
    };
    while captures.read(false, &mut add)? != Progress::Done {}
    captures.bar().finish_and_clear();

    let grouping = grouper.finish();
    if unreadable > 0 {
        note(format_args!("warning: {unreadable} packets have an unknown link type, or TCP options that are cut off"));
    }
    if !grouping.is_complete {
        note(format_args!("warning: what came after {MAX_SUBFLOWS} subflows or {MAX_PAIRS} likely pairs is left out"));
    }
    let report = Report {
        packets,
        sampling: (grouping.sampling * 10.0).round() / 10.0,
        complete: grouping.is_complete && captures.damaged() == 0 && unreadable == 0,
        sessions: grouping.sessions.into_iter().map(Session::from).collect(),
    };
    crate::output::report(args.json, &report, |out| report.write(out))
}

impl From<weir_mptcp::Session> for Session {
    fn from(session: weir_mptcp::Session) -> Self {
        let [client_token, server_token] = session.tokens.map(|token| token.map(|token| format!("{token:08x}")));
        let (version, confidence) = (session.version.map(|version| version as u8), session.confidence);
        let subflows = session.subflows.into_iter().map(Subflow::from).collect();
        Self { version, client_token, server_token, confidence, subflows }
    }
}

impl From<Member> for Subflow {
    fn from(Member { tuple, packets, bytes, basis }: Member) -> Self {
        Self {
            src_ip: tuple.src_ip(),
            src_port: tuple.src_port,
            dest_ip: tuple.dst_ip(),
            dest_port: tuple.dst_port,
            packets,
            bytes,
            grouped_by: basis.map(|basis| if basis == Basis::Token { "token" } else { "sequence" }),
            confidence: basis.map(Basis::confidence),
        }
    }
}

impl Report {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let subflows = || self.sessions.iter().flat_map(|session| &session.subflows);
        write!(out, "sessions: {}, subflows: {}, packets: {}", self.sessions.len(), subflows().count(), self.packets)?;
        if self.sampling >= 1.5 {
            write!(out, ", sampled 1 in {:.0}", self.sampling)?;
        }
        writeln!(out)?;
        let width = subflows().map(|subflow| subflow.ends().len()).max().unwrap_or(0);
        for (session, number) in self.sessions.iter().zip(1..) {
            let details = [
                session.version.map(|version| format!(", version {version}")),
                session.client_token.as_ref().map(|token| format!(", client token {token}")),
                session.server_token.as_ref().map(|token| format!(", server token {token}")),
                session.confidence.map(|confidence| format!(", confidence {confidence:.3}")),
            ];
            writeln!(out, "\nsession {number}{}", String::from_iter(details.into_iter().flatten()))?;
            for subflow @ Subflow { packets, bytes, grouped_by, .. } in &session.subflows {
                let basis = grouped_by.map_or(String::new(), |basis| format!("  by {basis}"));
                writeln!(out, "  {:width$}{packets:9} packets{bytes:12} bytes{basis}", subflow.ends())?;
            }
        }
        Ok(())
    }
}

impl Subflow {
    fn ends(&self) -> String {
        format!("{} > {}", SocketAddr::new(self.src_ip, self.src_port), SocketAddr::new(self.dest_ip, self.dest_port))
    }
}

fn parse_window(text: &str) -> Result<u64, String> {
    let window = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let is_usable = (Duration::from_millis(1)..=Duration::from_secs(3600)).contains(&window);
    is_usable.then_some(window.as_nanos() as u64).ok_or("it must be between 1ms and 1h".into())
}
