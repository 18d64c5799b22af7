//! `weir check`: validates a file without running it.

mod classes;
mod flows;
mod json;
mod policy;
mod summary;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};

pub use self::json::Report;
use crate::load::{Loader, PortArgs, PortNames};
use crate::output::{self, remark};

#[derive(clap::Args)]
pub struct Args {
    /// The file to check
    file: PathBuf,
    /// What the file holds [default: by its name]
    #[arg(long = "type", value_name = "TYPE")]
    kind: Option<Kind>,
    /// For signatures: a site's variables, and what it disables, drops and suppresses
    #[arg(long, value_name = "FILE")]
    tuning: Option<PathBuf>,
    #[command(flatten)]
    ports: PortArgs,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    loader: Loader,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Flows,
    Policy,
    /// Suricata or Snort 2 signatures
    Rules,
    /// Statistical classes
    Classes,
}

impl Kind {
    fn of(path: &Path) -> Self {
        match path.extension().and_then(|extension| extension.to_str()).map(str::to_ascii_lowercase).as_deref() {
            Some("yaml" | "yml") => Kind::Policy,
            Some("rules") => Kind::Rules,
            Some("classes") => Kind::Classes,
            _ if path.is_dir() => Kind::Rules,
            _ => Kind::Flows,
        }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let outcome = match args.kind.unwrap_or_else(|| Kind::of(&args.file)) {
        Kind::Policy | Kind::Rules | Kind::Classes if !args.ports.is_empty() => {
            Err(anyhow!("--port names the ports of a flow file"))
        }
        Kind::Rules => return check_signatures(&args),
        _ if args.tuning.is_some() => {
            Err(anyhow!("--tuning is for signatures; a flow file says tuning=FILE, and a policy `tuning: FILE`"))
        }
        Kind::Classes => return classes::check(&args.file, args.json),
        Kind::Flows => {
            let ports = if args.ports.is_empty() { PortNames::any() } else { args.ports.names() };
            flows::check(&Loader { ports, ..args.loader.clone() }, &args.file)
        }
        Kind::Policy => policy::check(&args.loader, &args.file),
    };
    let print = |out: &mut dyn std::io::Write| outcome.iter().try_for_each(|summary| summary.print(out));
    output::report(args.json, &outcome.as_ref().map_or_else(Report::of_error, Report::of), print)?;
    outcome.map(|summary| if summary.failures().is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// It is valid if a switch would take it. A refused signature is a finding even then.
fn check_signatures(args: &Args) -> Result<ExitCode> {
    let loaded = args.loader.watching(&args.file, args.tuning.as_deref()).inspect_err(|error| {
        let _ = output::report(args.json, &Report::of_error(error), |_| Ok(()));
    })?;
    ensure!(loaded.signatures.len() == 1, "there are no signatures");
    let set = &loaded.signatures[0];
    output::report(args.json, &Report::of_signatures(set), |out| {
        summary::print_refusals(set);
        if set.loaded + set.refused == 0 {
            remark("warning: no signature is enabled, and a switch refuses an empty set");
        }
        writeln!(out, "{set}")
    })?;
    Ok(if set.refused == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
