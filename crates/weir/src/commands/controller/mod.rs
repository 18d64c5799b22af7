//! `weir controller`: one policy on many switches.

mod run;
pub mod status;

use std::process::ExitCode;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Args {
    #[command(subcommand)]
    task: Option<Task>,
    #[command(flatten)]
    run: run::Args,
}

#[derive(clap::Subcommand)]
enum Task {}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.task {
        None => run::run(args.run),
    }
}
