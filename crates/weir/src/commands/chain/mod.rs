//! `weir chain`: service chains and their functions.

mod plan;
mod profile;

use std::process::ExitCode;

pub use self::plan::Report as Plans;
pub use self::profile::Report as Profiled;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    task: Task,
}

#[derive(clap::Subcommand)]
enum Task {
    /// Show which functions of each chain run side by side, and why
    Plan(plan::Args),
    /// Measure a function's delay and rate, and see what it changes
    Profile(profile::Args),
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.task {
        Task::Plan(args) => plan::run(args),
        Task::Profile(args) => profile::run(args),
    }
}
