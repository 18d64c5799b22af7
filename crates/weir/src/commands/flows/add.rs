//! `weir flows add`: everything goes into one bundle.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use serde::Serialize;
use utoipa::ToSchema;
use weir_engine::Entries;
use weir_openflow::message::numbers::bundle;
use weir_openflow::message::{Body, BundleAdd, BundleControl, Extension, Message};
use weir_openflow::{Vocabulary, parse_flows, printable, quoted};

use super::session::{OWN_XID, Refused, Session};
use crate::control::Instance;
use crate::load;
use crate::output::{self, counted};

const FLAGS: u16 = bundle::ATOMIC | bundle::ORDERED;

#[derive(clap::Args)]
pub struct Args {
    /// A line of a flow file, such as priority=5,tcp,tp_dst=23,actions=drop
    #[arg(value_name = "FLOW", required_unless_present = "file")]
    flows: Vec<String>,
    /// Take them from this flow file; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "flows")]
    file: Option<PathBuf>,
}

#[derive(Serialize, ToSchema)]
pub struct Added {
    flows: usize,
    groups: usize,
    meters: usize,
}

pub fn run(args: &Args, instance: &Instance, json: bool) -> Result<ExitCode> {
    let (name, text) = match &args.file {
        None => ("FLOW".into(), args.flows.join("\n")),
        Some(path) if path == "-" => ("(standard input)".into(), load::read_input()?),
        Some(path) => (load::shown(path), load::read_text(path)?),
    };
    let mut session = Session::open(instance)?;
    let Vocabulary { kinds, mut files, learning } = session.vocabulary()?;
    let entries = parse_flows(&name, &text, kinds, &mut files, &learning)?;
    let (flows, groups, meters) = (entries.rules.len(), entries.groups.len(), entries.meters.len());
    ensure!(args.file.is_some() || flows + groups + meters > 0, "there is no flow to add");
    commit(&mut session, &entries).map_err(|error| match error.downcast_ref() {
        Some(refused) => anyhow!("{}\nnothing was added", explain(refused, &entries)),
        None => error,
    })?;
    output::report(json, &Added { flows, groups, meters }, |out| {
        let others = [(groups, "group"), (meters, "meter")].into_iter().filter(|&(count, _)| count > 0);
        let others: String = others.map(|(count, noun)| format!(", {}", counted(count, noun))).collect();
        writeln!(out, "added {}{others}", counted(flows, "flow"))
    })
}

/// The entries have the transaction ids from 1 on: meters, groups, and then the rules that may use them.
fn commit(session: &mut Session, Entries { rules, groups, meters }: &Entries) -> Result<()> {
    let control = |command| Extension::BundleControl(BundleControl { command, flags: FLAGS, ..Default::default() });
    let meters = meters.iter().map(|meter| Body::MeterMod(meter.into()));
    let groups = groups.iter().map(|group| Body::GroupMod(group.into()));
    session.send(OWN_XID, control(bundle::OPEN))?;
    for (body, xid) in meters.chain(groups).chain(rules.iter().map(|rule| Body::FlowMod(rule.into()))).zip(1..) {
        let mut message = Vec::new();
        Message::new(xid, body).encode(&mut message).map_err(|refusal| Refused { xid, refusal })?;
        session.send(xid, Extension::BundleAdd(BundleAdd { flags: FLAGS, message, ..Default::default() }))?;
    }
    session.send(OWN_XID, control(bundle::COMMIT))?;
    session.settle()
}

/// Names the entry that is at fault, if one is.
fn explain(refused: &Refused, Entries { rules, groups, meters }: &Entries) -> String {
    let meters = meters.iter().map(|meter| format!("meter {}", meter.id));
    let groups = groups.iter().map(|group| format!("group {}", group.id));
    let rules = rules.iter().map(|rule| format!("{}: {}", rule.origin, quoted(&rule.text)));
    match refused.xid.checked_sub(1).and_then(|at| meters.chain(groups).chain(rules).nth(at as usize)) {
        Some(entry) => format!("{}: {refused}", printable(&entry)),
        None => refused.to_string(),
    }
}
