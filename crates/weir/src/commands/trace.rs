//! `weir trace`: what would become of one packet, in a flow file or in a running switch.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use weir_engine::{Assumed, Settings, Switch, Worker};
use weir_openflow::{Sample, parse_ct_state, parse_packet};

use crate::control::{Instance, Request};
use crate::explanation::Explanation;
use crate::load::{FactArgs, Loader};
use crate::output;

/// Fits in a request to a running switch.
const MAX_FRAME_BYTES: usize = 60_000;

#[derive(clap::Args)]
pub struct Args {
    /// The packet in flow syntax, such as in_port=1,tcp,nw_dst=10.0.0.2,tp_dst=80, or a frame in hexadecimal. Words
    /// such as app=tls,host=example.org say what is known of its connection
    #[arg(required = true)]
    packet: Vec<String>,
    /// Trace through this flow file, and not through the running switch
    #[arg(long, value_name = "FILE", conflicts_with = "name")]
    flows: Option<PathBuf>,
    /// The data that the packet carries
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    payload: Option<OsString>,
    /// Assume that every ct() finds this state, such as est or est,rpl
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    ct_state: Option<String>,
    #[command(flatten)]
    instance: Instance,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    facts: FactArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let payload = args.payload.unwrap_or_default();
    let Sample { in_port, frame, facts } = parse_packet(&args.packet.join(" "), payload.as_encoded_bytes())?;
    ensure!(frame.len() <= MAX_FRAME_BYTES, "the frame is longer than {MAX_FRAME_BYTES} bytes");
    let ct_state = args.ct_state.as_deref().map(parse_ct_state).transpose()?;
    let explanation = match &args.flows {
        Some(path) => {
            let switch = Switch::new(Settings { max_connections: 1, seed: 0, ..Settings::default() });
            let pipeline = Loader { facts: args.facts, ..Loader::default() }.flows(path)?.build(None)?;
            let assumed = Assumed { state: ct_state, facts };
            Explanation::new(&Worker::new(&switch, 0, pipeline).trace(&frame, in_port, Some(assumed)))
        }
        None => {
            ensure!(
                args.facts == FactArgs::default(),
                "a running switch learns facts by its own options: give --flows"
            );
            let facts = facts.iter().map(|fact| (fact.subject.name().into(), fact.pattern.as_str().into())).collect();
            let request = Request::Trace { frame, in_port, ct_state, facts };
            args.instance.ask(request).context("without --flows, a running switch is asked")?
        }
    };
    output::report(args.json, &explanation, |out| writeln!(out, "{explanation}"))
}
