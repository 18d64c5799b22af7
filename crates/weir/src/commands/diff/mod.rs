//! `weir diff`: what a change to a policy would allow and break.

mod capture;
mod impact;
mod report;
mod running;
mod text;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::control::Instance;
use crate::load::Loader;
use crate::output;
pub use report::Report;

#[derive(clap::Args)]
pub struct Args {
    /// The policy as it is
    old: PathBuf,
    /// The policy as it would be
    new: PathBuf,
    /// Also replay this capture through both, and list the connections that fare differently; - is standard input
    #[arg(conflicts_with_all = ["running", "name"])]
    capture: Option<PathBuf>,
    /// Also list the open and recent connections of the running switch that fare differently. --name implies it
    #[arg(long)]
    running: bool,
    /// Print one JSON object instead of the report
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    instance: Instance,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let loader = Loader::default();
    let files = [loader.policy(&args.old)?, loader.policy(&args.new)?];
    let policies = files.each_ref().map(|file| &file.policy);
    let impact = match &args.capture {
        Some(path) => Some(capture::impact(&files, path)?),
        None if args.running || args.instance.is_named() => Some(running::impact(policies, &args.instance)?),
        None => None,
    };
    let report = Report::new(policies, weir_policy::diff(policies[0], policies[1]), impact);
    output::report(args.json, &report, |out| text::write(&report, out))?;
    Ok(if report.different || !report.complete { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
