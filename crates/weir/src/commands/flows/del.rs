//! `weir flows del`.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Serialize;
use utoipa::ToSchema;
use weir_openflow::message::numbers::flow;
use weir_openflow::message::{Body, FlowFilter, FlowMod, FlowStats, Reply, Request};
use weir_openflow::parse_selection;

use super::session::{OWN_XID, Session};
use crate::control::Instance;
use crate::output::{self, counted};

#[derive(clap::Args)]
pub struct Args {
    /// Conditions, and perhaps table=N and cookie=VALUE[/MASK]. Every flow that asks at least as much goes
    #[arg(value_name = "MATCH", required_unless_present = "all")]
    matches: Option<String>,
    /// Delete only flows with exactly this match, and with its priority=N [default: 32768]
    #[arg(long)]
    strict: bool,
    /// Delete every flow
    #[arg(long, conflicts_with_all = ["matches", "strict"])]
    all: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Deleted {
    flows: usize,
}

pub fn run(args: &Args, instance: &Instance, json: bool) -> Result<ExitCode> {
    let mut session = Session::open(instance)?;
    let mut vocabulary = session.vocabulary()?;
    let selection = parse_selection(args.matches.as_deref().unwrap_or_default(), &mut vocabulary)?;
    let (filter, like) = (super::filter(&selection), &selection.like);
    ensure!(
        args.strict || selection.priority.is_none(),
        "a priority counts only with --strict; without it, flows of every priority would go"
    );
    let is_everything = selection.table.is_none() && filter.cookie_mask == 0 && like.matches.terms().is_empty();
    ensure!(args.all || args.strict || !is_everything, "every flow fits that; --all deletes them all");

    // A delete has no reply, so those that it will meet are counted first.
    let count = if args.strict {
        let is_it = |found: &&FlowStats| {
            found.priority == like.priority
                && found.matches.lower(&vocabulary).is_ok_and(|(matches, _)| matches == like.matches)
        };
        session.flows(filter.clone())?.iter().filter(is_it).count()
    } else {
        let flows = |reply: &Reply| if let Reply::Aggregate(sum) = reply { sum.flows as usize } else { 0 };
        session.ask(Request::Aggregate(filter.clone()))?.iter().map(flows).sum()
    };
    let FlowFilter { table, cookie, cookie_mask, matches, .. } = filter;
    let plain = FlowMod::new(if args.strict { flow::DELETE_STRICT } else { flow::DELETE });
    let change = FlowMod { table, cookie, cookie_mask, matches, priority: like.priority, ..plain };
    session.send(OWN_XID, Body::FlowMod(change))?;
    session.settle()?;
    output::report(json, &Deleted { flows: count }, |out| writeln!(out, "deleted {}", counted(count, "flow")))
}
