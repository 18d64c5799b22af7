//! `weir controller`: one policy on many switches.

mod findings;
mod portal;
mod run;
pub mod status;
mod tune;

use std::process::ExitCode;

pub use self::tune::Report as Tuned;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Args {
    #[command(subcommand)]
    task: Option<Task>,
    #[command(flatten)]
    run: run::Args,
}

#[derive(clap::Subcommand)]
enum Task {
    /// Add, remove or list the portal's users
    User(portal::UserArgs),
    /// List the portal's grants, or end one
    Grants(portal::GrantArgs),
    /// Print the portal's audit log
    Audit(portal::AuditArgs),
    /// Give the flood guard's error rates for a threshold, or pick one
    Tune(tune::Args),
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.task {
        None => run::run(args.run),
        Some(Task::User(args)) => portal::user(args),
        Some(Task::Grants(args)) => portal::grants(args),
        Some(Task::Audit(args)) => portal::audit(args),
        Some(Task::Tune(args)) => tune::run(args),
    }
}
