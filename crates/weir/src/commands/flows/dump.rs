//! `weir flows dump`.

use std::cmp::Reverse;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use serde::Serialize;
use utoipa::ToSchema;
use weir_engine::{Life, Rule};
use weir_openflow::error::Refusal;
use weir_openflow::flow::Instruction;
use weir_openflow::message::FlowStats;
use weir_openflow::{Vocabulary, parse_selection, printable, show_actions, show_match, show_rule};

use super::session::Session;
use crate::control::Instance;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Only flows that ask at least this. It may have table=N, priority=N and cookie=VALUE[/MASK]
    #[arg(value_name = "MATCH")]
    matches: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Dump {
    flows: Vec<Flow>,
}

#[derive(Serialize, ToSchema)]
struct Flow {
    table: u8,
    priority: u16,
    cookie: u64,
    idle_timeout: u16,
    hard_timeout: u16,
    r#match: String,
    actions: String,
    /// The whole rule.
    text: String,
    seconds: f64,
    packets: u64,
    bytes: u64,
}

pub fn run(args: &Args, instance: &Instance, json: bool) -> Result<ExitCode> {
    let mut session = Session::open(instance)?;
    let mut vocabulary = session.vocabulary()?;
    let selection = parse_selection(args.matches.as_deref().unwrap_or_default(), &mut vocabulary)?;
    let mut found = session.flows(super::filter(&selection))?;
    drop(session);
    found.retain(|flow| selection.priority.is_none_or(|priority| flow.priority == priority));
    found.sort_by_key(|flow| (flow.table, Reverse(flow.priority)));
    let flows = found.into_iter().map(|flow| {
        let unreadable = |why: Refusal| {
            let why = printable(&why.to_string());
            anyhow!("a flow of table {} and priority {} cannot be read: {why}", flow.table, flow.priority)
        };
        describe(&flow, &mut vocabulary).map_err(unreadable)
    });
    let dump = Dump { flows: flows.collect::<Result<_>>()? };
    output::report(json, &dump, |out| {
        dump.flows.iter().try_for_each(|Flow { text, seconds, packets, bytes, .. }| {
            writeln!(out, "duration={seconds:.3}s, n_packets={packets}, n_bytes={bytes}, {}", printable(text))
        })
    })
}

fn describe(flow: &FlowStats, vocabulary: &mut Vocabulary) -> Result<Flow, Refusal> {
    let &FlowStats { table, priority, cookie, idle_timeout, hard_timeout, flags, age, traffic, .. } = flow;
    let (matches, label) = flow.matches.lower(vocabulary)?;
    let actions = Instruction::lower_all(&flow.instructions, table, &matches, vocabulary)?;
    let life = Life { idle_timeout, hard_timeout, flags, ..Life::default() };
    let rule = Rule { table, priority, cookie, matches, label, actions, life, ..Rule::default() };
    Ok(Flow {
        table,
        priority,
        cookie,
        idle_timeout,
        hard_timeout,
        r#match: show_match(&rule),
        actions: show_actions(&rule),
        text: show_rule(&rule),
        seconds: f64::from(age.seconds) + f64::from(age.nanoseconds / 1_000_000) / 1000.0,
        packets: traffic.packets,
        bytes: traffic.bytes,
    })
}
