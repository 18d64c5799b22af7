//! The `weir` binary: its commands and their exit codes.

mod commands;
mod engine_args;
mod events;
mod load;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: weir_datapath::HugePages = weir_datapath::HugePages;

/// A software switch with security built into its flow table.
#[derive(Parser)]
#[command(name = "weir", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Validate a flow file
    Check(commands::check::Args),
}

/// The exit code for input that cannot be used. A finding, such as a failed demo step, is 1.
const UNUSABLE: u8 = 2;

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Check(args) => commands::check::run(args),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("weir: {error:#}");
        ExitCode::from(UNUSABLE)
    })
}
