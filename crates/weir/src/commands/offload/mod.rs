//! `weir offload`: which connections earn a slot, worked out on recorded traffic.

mod evaluate;
pub mod fuzz;
mod input;
mod records;
mod train;

use std::process::ExitCode;

pub use self::evaluate::Report as Evaluated;
pub use self::train::Report as Trained;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    task: Task,
}

#[derive(clap::Subcommand)]
enum Task {
    /// Show what share of the bytes each strategy would offload
    Evaluate(evaluate::Args),
    /// Learn a model for the strategy `predict`
    Train(train::Args),
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.task {
        Task::Evaluate(args) => evaluate::run(args),
        Task::Train(args) => train::run(args),
    }
}

fn percent(share: Option<f64>) -> String {
    share.map_or("-".into(), |share| format!("{:.1}%", share * 100.0))
}
