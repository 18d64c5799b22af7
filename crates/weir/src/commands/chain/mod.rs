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

/// In quotes, unless YAML is sure to read it as this text.
fn scalar(text: &str) -> String {
    let is_word = text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.chars().all(|char| char.is_ascii_alphanumeric() || "-_./".contains(char));
    let is_keyword =
        ["null", "true", "false", "yes", "no", "on", "off", "y", "n"].contains(&&*text.to_ascii_lowercase());
    if is_word && !is_keyword { text.into() } else { serde_json::Value::from(text).to_string() }
}
