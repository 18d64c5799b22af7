//! The soak: mixed traffic and denied probes cross weir for a long time, while faults strike at random.
//!
//! Four [sites](site::Kind) run side by side, each in namespaces of its own. `kill -9` resets a process's memory, so
//! each role also has a daemon that suffers everything else and is never restarted. A site has these threads:
//!
//! | Thread | Fails the run if |
//! |---|---|
//! | [`faults`] | a fault leaves no trace, traffic does not recover from it, or a daemon ends by itself |
//! | [`traffic`], one for each flow | a byte is wrong, or something is lost that the fault in progress does not excuse |
//! | [`probes`] | a denied packet arrives |
//! | [`visitors`] | the API gives a wrong answer |
//!
//! At the end, [`gauges`] judges what has grown. The seed fixes the faults, their order and their lengths.

mod bpf;
mod daemon;
mod faults;
mod gauges;
mod plan;
mod probes;
mod site;
mod traffic;
mod trial;
mod visitors;
mod weather;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use self::faults::Fault;
use self::site::Kind;
use self::trial::Trial;
use crate::rig::{Rig, side_by_side};

#[derive(clap::Args)]
pub struct Args {
    /// How long faults go on. Growth is judged only from 10m on
    #[arg(long, value_name = "TIME", default_value = "20m", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Repeats the faults of an earlier run [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Run only this site. It may be repeated
    #[arg(long, value_name = "NAME")]
    site: Vec<Kind>,
    /// Strike only with this fault. It may be repeated
    #[arg(long, value_name = "NAME")]
    fault: Vec<Fault>,
    /// Where each site leaves its journal, its gauges and what its daemons printed
    #[arg(long, value_name = "DIR", default_value = "target/soak")]
    logs: PathBuf,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    ensure!(weir_lab::is_root(), "the soak needs root");
    let rig = Rig::new(1)?;
    let seed = args.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let logs = args.logs.join(format!("seed-{seed}"));
    println!(
        "soak of {} for {}, with --seed {seed}",
        rig.weir.path.display(),
        humantime::format_duration(args.duration)
    );

    let kinds = Kind::value_variants().iter().filter(|kind| args.site.is_empty() || args.site.contains(kind));
    let trials = kinds.map(|&kind| {
        let mut faults = Fault::of(kind);
        faults.retain(|fault| args.fault.is_empty() || args.fault.contains(fault));
        Trial { rig: &rig, kind, faults, seed, duration: args.duration, logs: logs.join(kind.to_string()) }
    });
    let trials = Vec::from_iter(trials.filter(|trial| !trial.faults.is_empty()));
    ensure!(!trials.is_empty(), "those sites have none of those faults");
    let reports =
        side_by_side(trials.iter(), |trial| trial.run().with_context(|| format!("cannot run {}", trial.kind)));
    let mut failures = 0;
    for report in reports {
        let report = report?;
        println!("\n{}", report.text.trim_end());
        report.failures.iter().for_each(|failure| println!("  FAILED    {failure}"));
        failures += report.failures.len();
    }
    println!("\n{}; the logs are in {}", if failures == 0 { "passed" } else { "FAILED" }, logs.display());
    Ok(ExitCode::from(u8::from(failures > 0)))
}
