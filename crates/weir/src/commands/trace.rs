//! `weir trace`: what would become of one packet, in a flow file or in a running switch.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use weir_engine::{Outbox, Ports, Settings, Switch, Worker};
use weir_policy::Site;

use crate::control::Instance;
use crate::explanation::{Explanation, Question};
use crate::load::{FactArgs, Loader, PortArgs, PortNames};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The packet in flow syntax, such as in_port=1,tcp,nw_dst=10.0.0.2,tp_dst=80, or a frame in hexadecimal. Words
    /// such as app=tls,host=example.org say what is known of its connection
    #[arg(required = true)]
    packet: Vec<String>,
    /// Trace through this flow file, and not through the running switch
    #[arg(long, value_name = "FILE", conflicts_with = "name")]
    flows: Option<PathBuf>,
    /// Trace through this policy, whose ports are numbered from 1 in the order in which it names them
    #[arg(long, value_name = "FILE", conflicts_with_all = ["name", "flows"])]
    policy: Option<PathBuf>,
    /// The data that the packet carries
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    payload: Option<OsString>,
    /// Assume that every ct() finds this state, such as est or est,rpl
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    ct_state: Option<String>,
    #[command(flatten)]
    ports: PortArgs,
    #[command(flatten)]
    instance: Instance,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    facts: FactArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let payload = BASE64_STANDARD.encode(args.payload.unwrap_or_default().as_encoded_bytes());
    let question = Question { packet: args.packet.join(" "), payload, ct_state: args.ct_state };
    ensure!(args.flows.is_some() || args.ports.is_empty(), "--port names the ports of a flow file: give --flows");
    let is_live = args.flows.is_none() && args.policy.is_none();
    // A running switch looks up the names itself.
    let ports = if is_live { PortNames::any() } else { args.ports.names() };
    let (frame, in_port, assumed) = question.parse(&ports)?;
    let loader = Loader { facts: args.facts.clone(), ports, ..Loader::default() };
    let policy = args.policy.map(|path| loader.policy(&path)).transpose()?;
    let compiled = policy.map(|file| file.load(&Site::as_written(&file.policy)));
    let explanation = match args.flows.map(|path| loader.flows(&path)).or(compiled).transpose()? {
        Some(mut loaded) => {
            let switch = Switch::new(Settings { max_connections: 1, seed: 0, ..Settings::default() });
            let mut worker = Worker::new(&switch, 0, loaded.build(None)?);
            let attachments = if let Some(Site::Switch(attachments)) = &loaded.site { Some(attachments) } else { None };
            if let Some(attachments) = attachments {
                worker.set_ports(Ports::Only(attachments.iter().map(|one| one.number).collect()));
            }
            worker.advance(jiff::Timestamp::now().as_nanosecond() as u64, &mut Outbox::default());
            let file = loaded.policy.as_deref();
            Explanation::new(&worker.trace(&frame, in_port, Some(assumed)), file)
                .with_link_names(|port| attachments?.iter().find(|one| one.number == port)?.link_name(&file?.policy))
        }
        None => {
            ensure!(
                args.facts == FactArgs::default(),
                "a running switch learns facts by its own options: give --flows"
            );
            args.instance.post("/v1/trace", question).context("without --flows, a running switch is asked")?
        }
    };
    output::report(args.json, &explanation, |out| writeln!(out, "{explanation}"))
}
