//! Measures the `weir` binary from outside, against a peer in the same run. docs/benchmarks.md has the methods.

mod benchmarks;
mod link;
mod machine;
mod ovs;
mod report;
mod rig;
mod soak;
mod weir;
mod workloads;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, Subcommand, ValueEnum};

use crate::benchmarks::{Benchmark, RealData, WanOptions};
use crate::report::{Report, Verdict};
use crate::rig::Rig;

/// Measures weir against its peers. Exits with 1 if a figure is short of its target, and 2 if one could not be taken.
///
/// The binary under test is the `weir` beside this program, or the one that WEIR names.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// The benchmarks to run [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<Benchmark>,
    /// How often each contender takes its turn
    #[arg(long, value_name = "N", default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..=99))]
    rounds: u16,
    #[command(flatten)]
    data: RealData,
    #[command(flatten)]
    wan: WanOptions,
    /// Print one JSON object, with every sample
    #[arg(long)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run traffic and denied probes through weir while faults strike at random. Exits with 1 if anything goes wrong
    Soak(soak::Args),
}

/// How long one contender's turn lasts, where it has no natural length.
const TURN: Duration = Duration::from_secs(1);

fn main() -> ExitCode {
    run(&Args::parse()).unwrap_or_else(|error| {
        eprintln!("weir-bench: {error:#}");
        ExitCode::from(2)
    })
}

fn run(args: &Args) -> Result<ExitCode> {
    if let Some(Command::Soak(args)) = &args.command {
        return soak::run(args);
    }
    let rig = Rig::new(args.rounds.into())?;
    let mut report = Report::new(machine::describe(&rig.cores)?, args.rounds);
    let chosen = if args.names.is_empty() { Benchmark::value_variants() } else { &args.names };
    for &benchmark in chosen.iter().take_while(|_| !rig.interrupted()) {
        if matches!(benchmark, Benchmark::Signatures) && args.names.is_empty() && args.data.rules.is_none() {
            eprintln!("{benchmark}: skipped: it needs --rules and --capture");
            continue;
        }
        eprintln!("{benchmark}: running");
        match benchmark.run(&rig, &args.data, &args.wan) {
            Ok(figures) => report.add(benchmark, figures),
            Err(error) => {
                eprintln!("{benchmark}: failed: {error:#}");
                report.fail(benchmark, &error);
            }
        }
    }
    let text = if args.json { serde_json::to_string(&report)? + "\n" } else { report.to_string() };
    io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::from(match () {
        () if report.has_failures() || rig.interrupted() => 2,
        () if report.verdicts().any(|verdict| verdict == Verdict::Short) => 1,
        () => 0,
    }))
}
