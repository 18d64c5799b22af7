//! `weir demo`: a guided tour in a throwaway lab.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::demo::{self, Interrupt};
use crate::load::Source;

#[derive(clap::Args)]
pub struct Args {
    /// `chain` shows service chains of real functions across two switches. It needs root, nftables and tcpdump.
    /// `fabric` shows one policy over weir switches and Open vSwitch, with three controllers. It needs root, Open vSwitch,
    /// ethtool and etcd. `wan` shows a gateway that uses three links as one, while they fail. It needs root
    tour: Option<String>,
    /// Put your own policy through the last five steps, such as a changed copy of examples/demo/weir.yaml; or through
    /// all the steps of another tour, such as one of examples/demo/chain.yaml, fabric.yaml or wan.yaml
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
    let tour = match args.tour.as_deref() {
        None => demo::run,
        Some("chain") if args.flows.is_some() => bail!("the chain demo takes no --flows: only a policy has chains"),
        Some("chain") => demo::chain::run,
        Some("fabric") if args.flows.is_some() => {
            bail!("the fabric demo takes no --flows: a controller needs a policy")
        }
        Some("fabric") => demo::fabric::run,
        Some("wan") if args.flows.is_some() => bail!("the wan demo takes no --flows: only a policy has links"),
        Some("wan") => demo::wan::run,
        Some(tour) => bail!("there is no demo named {tour:?}; try `weir demo`"),
    };
    let interrupt = Interrupt::catch()?;
    let passed = tour(args.policy.map(Source::Policy).or(args.flows.map(Source::Flows)), args.json, &interrupt);
    interrupt.obey()?;
    Ok(if passed? { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
