//! `weir learn`: a policy that allows what captures, or the running switch, have seen to work.

mod captures;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use weir_policy::learn::Watched;

use crate::control::{Instance, LearnedPolicy, Period};
use crate::{output, paths};

#[derive(clap::Args)]
pub struct Args {
    /// Captures, read as one; - is standard input [default: ask the running switch]
    #[arg(value_name = "CAPTURE", conflicts_with_all = ["since", "name"])]
    captures: Vec<PathBuf>,
    /// Only what the switch has seen in this last stretch of time, such as 12h or 7d
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    since: Option<Duration>,
    #[command(flatten)]
    instance: Instance,
    /// Print one JSON object, with the policy and what it leaves out
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let learn = |source: String| {
        anyhow::Ok(LearnedPolicy::from(captures::watch(&args.captures)?.finish(Watched::Captures(&source))?))
    };
    let learned = match &args.captures[..] {
        [] => args.instance.get("/v1/learn", Period { since: args.since.map(|time| time.as_secs()) })?,
        [only] => learn(paths::name(only.file_name().map_or(only.as_path(), |name| name.as_ref())))?,
        all => learn(output::counted(all.len(), "capture"))?,
    };
    output::report(args.json, &learned, |out| out.write_all(learned.policy.as_bytes()))
}
