//! `weir demo`: a guided tour in a throwaway lab.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::demo::{self, Interrupt};
use crate::load::Source;

#[derive(clap::Args)]
pub struct Args {
    /// Reserved for other tours, and parsed only to be refused with a reason
    #[arg(hide = true)]
    tour: Option<String>,
    /// Put your own policy through the last five steps, such as a changed copy of examples/demo/weir.yaml
    #[arg(long, value_name = "FILE", conflicts_with = "flows")]
    policy: Option<PathBuf>,
    /// The same for a flow file, such as a changed copy of examples/demo/office.flows
    #[arg(long, value_name = "FILE")]
    flows: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    match args.tour.as_deref() {
        Some(tour @ ("chain" | "fabric" | "wan")) => bail!("the {tour} demo is not supported yet; try `weir demo`"),
        Some(tour) => bail!("there is no demo named {tour:?}; try `weir demo`"),
        None => {}
    }
    let interrupt = Interrupt::catch()?;
    let passed = demo::run(args.policy.map(Source::Policy).or(args.flows.map(Source::Flows)), args.json, &interrupt);
    interrupt.obey()?;
    Ok(if passed? { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
