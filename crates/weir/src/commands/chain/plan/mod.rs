//! `weir chain plan`: which functions of each chain run side by side, and why.

mod layout;
mod paste;
mod placement;
mod report;
mod svg;
mod text;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use weir_openflow::printable;

use crate::load::{self, Loader};
use crate::{output, paths};
use report::ChainReport;
pub use report::Report;

#[derive(clap::Args)]
pub struct Args {
    /// The policy
    file: PathBuf,
    /// Show only this chain
    #[arg(long, value_name = "NAME")]
    chain: Option<String>,
    /// What one mirror with its merge costs, such as 10us [default: the chain's `overhead`, or else measured]
    #[arg(long, value_name = "TIME", value_parser = overhead)]
    overhead: Option<u64>,
    /// Print one JSON object instead of the report
    #[arg(long)]
    json: bool,
    /// Also draw the graphs in this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    paths::refuse_overwriting([&args.file].into_iter(), [("--svg", args.svg.as_deref())])?;
    let file = Loader::default().policy(&args.file)?;
    let (catalog, path) = (&*file.policy.catalog, load::shown(&args.file));
    ensure!(!catalog.chains.is_empty(), "{path} has no `chains`");
    let is_wanted = |name: &str| args.chain.as_deref().is_none_or(|wanted| wanted == name);
    if let Some(wanted) = args.chain.as_deref().filter(|_| !catalog.chains.iter().any(|chain| is_wanted(&chain.name))) {
        let names: Vec<&str> = catalog.chains.iter().map(|chain| &*chain.name).collect();
        bail!("{path} has no chain `{}`, only {}", printable(wanted), text::listed(&names));
    }

    let plans: Vec<_> = catalog.chains.iter().map(|chain| load::chains::plans(catalog, chain, args.overhead)).collect();
    let shown = catalog.chains.iter().zip(&plans).filter(|(chain, _)| is_wanted(&chain.name));
    let chains = shown.map(|(chain, plans)| (&*chain.name, ChainReport::of(catalog, chain, plans, args.overhead)));
    let graphs: Vec<_> = plans.iter().map(|[requests, _]| requests.graph.clone()).collect();
    let placement = placement::Report::of(catalog, &graphs).with_context(|| path.to_string())?;
    let report = Report { chains: chains.collect(), placement };
    if let Some(path) = &args.svg {
        std::fs::write(path, svg::draw(&report)).with_context(|| format!("cannot write {}", load::shown(path)))?;
    }
    output::report(args.json, &report, |out| text::write(&report, out))
}

fn overhead(text: &str) -> Result<u64, &'static str> {
    let time = humantime::parse_duration(text).ok().filter(|time| time.as_nanos() <= 1_000_000_000);
    time.map(|time| time.as_nanos() as u64).ok_or("expected a time from 0us to 1s, such as 10us")
}
