//! `weir reload`: has a running switch read its flow file again.

use std::process::ExitCode;

use anyhow::Result;

use crate::control::{Instance, Reloaded, Request};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    instance: Instance,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let reloaded: Reloaded = args.instance.ask(Request::Reload)?;
    crate::output::report(args.json, &reloaded, |out| writeln!(out, "{reloaded}"))
}
