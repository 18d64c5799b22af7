//! `weir confirm`: keeps a start or a reload that was made with `--confirm`.

use std::process::ExitCode;

use anyhow::Result;

use crate::control::{Confirmed, Instance, rules_in_force};
use crate::output::report;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    instance: Instance,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let confirmed: Confirmed = args.instance.post("/v1/confirm", ())?;
    report(args.json, &confirmed, |out| {
        writeln!(out, "confirmed {}", rules_in_force(confirmed.rules, confirmed.policy))
    })
}
