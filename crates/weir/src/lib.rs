//! The `weir` program: its commands and their exit codes. It is a library so that the fuzzer can reach its parsers.

// These panic if they cannot write. `output` has what does not.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod api;
mod balancer;
mod capture;
mod commands;
mod control;
mod controller;
mod cpus;
mod daemon;
mod demo;
mod engine_args;
mod events;
mod explanation;
mod files;
pub mod fuzz;
mod history;
mod known;
mod load;
mod model_file;
mod openflow;
mod output;
mod paths;
mod pem;
mod retraining;
mod size;
mod state;
#[cfg(test)]
mod surface;
mod why;

// The fuzzer's targets are tested here, which spares linking one more test program.
#[cfg(test)]
extern crate self as weir;
#[cfg(test)]
#[path = "../../../fuzz/src/targets/mod.rs"]
mod fuzz_targets;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// A software switch with security built into its flow table.
#[derive(Parser)]
#[command(name = "weir", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// See weir at work in a throwaway lab, in a quarter of a minute
    Demo(commands::demo::Args),
    /// Write a first policy, in audit mode, from this machine's interfaces
    Init(commands::init::Args),
    /// Validate and test a policy, or validate a flow file, signatures or classes
    Check(commands::check::Args),
    /// Show which traffic a change to a policy would allow, and which it would break
    Diff(commands::diff::Args),
    /// Print a policy that allows what captures, or a running switch, have seen to work
    Learn(commands::learn::Args),
    /// Print the JSON Schema of a policy, for editors
    Schema,
    /// Print the flow tables that a policy becomes
    Compile(commands::compile::Args),
    /// Show every table and rule that a packet meets, and what becomes of it
    Trace(commands::trace::Args),
    /// Run captures through the engine, on their own clock
    Replay(Box<commands::replay::Args>),
    /// Switch live traffic between interfaces
    Run(Box<commands::run::Args>),
    /// Enforce one policy on many switches
    Controller(Box<commands::controller::Args>),
    /// End a switch, running or not, and give its interfaces back to the host
    Stop(commands::stop::Args),
    /// Show the ports, workers and counters of a running switch
    Status(commands::status::Args),
    /// Show the links of a running gateway
    Wan(commands::wan::Args),
    /// Say what became of the traffic between two addresses, by which rule, and how to change that
    Why(commands::why::Args),
    /// List the connections that a running switch tracks
    Connections(commands::connections::Args),
    /// Follow the events of a running switch
    Events(commands::events::Args),
    /// Write the packets of a running switch as pcapng, with their verdicts as comments
    Capture(commands::capture::Args),
    /// List the devices that a running switch knows, and the names that they have resolved
    Identities(commands::identities::Args),
    /// List the hosts that a running switch has cut off, or release one
    Quarantine(commands::quarantine::Args),
    /// Have a running switch read its policy or flow file again
    Reload(commands::reload::Args),
    /// Keep a start or a reload that was made with --confirm
    Confirm(commands::confirm::Args),
    /// Add or remove a port of a running switch
    Port(commands::port::Args),
    /// Add, delete or list the flows of a running switch
    Flows(commands::flows::Args),
    /// Compare the ways of choosing connections for the fast path, or train a model for one
    Offload(commands::offload::Args),
    /// Plan service chains, or measure a function
    Chain(commands::chain::Args),
    /// Group the Multipath TCP subflows of a capture into sessions
    Mptcp(commands::mptcp::Args),
    /// Print a script that completes weir's commands and flags in a shell
    Completions(commands::completions::Args),
    /// Write a man page for each command
    Manual(commands::manual::Args),
}

/// The exit code for input that cannot be used. A finding, such as a failed demo step, is 1.
const UNUSABLE: u8 = 2;

pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Demo(args) => commands::demo::run(args),
        Command::Init(args) => commands::init::run(args),
        Command::Check(args) => commands::check::run(args),
        Command::Diff(args) => commands::diff::run(args),
        Command::Learn(args) => commands::learn::run(args),
        Command::Schema => commands::schema::run(),
        Command::Compile(args) => commands::compile::run(args),
        Command::Trace(args) => commands::trace::run(args),
        Command::Replay(args) => commands::replay::run(*args),
        Command::Run(args) => commands::run::run(*args),
        Command::Controller(args) => commands::controller::run(*args),
        Command::Stop(args) => commands::stop::run(args),
        Command::Status(args) => commands::status::run(args),
        Command::Wan(args) => commands::wan::run(args),
        Command::Why(args) => commands::why::run(args),
        Command::Connections(args) => commands::connections::run(args),
        Command::Events(args) => commands::events::run(args),
        Command::Capture(args) => commands::capture::run(args),
        Command::Identities(args) => commands::identities::run(args),
        Command::Quarantine(args) => commands::quarantine::run(args),
        Command::Reload(args) => commands::reload::run(args),
        Command::Confirm(args) => commands::confirm::run(args),
        Command::Port(args) => commands::port::run(args),
        Command::Flows(args) => commands::flows::run(args),
        Command::Offload(args) => commands::offload::run(args),
        Command::Chain(args) => commands::chain::run(args),
        Command::Mptcp(args) => commands::mptcp::run(args),
        Command::Completions(args) => commands::completions::run(args, Cli::command()),
        Command::Manual(args) => commands::manual::run(args, Cli::command()),
    };
    outcome.unwrap_or_else(|error| {
        output::note(format_args!("{error:#}"));
        if error.is::<load::Unmet>() { ExitCode::FAILURE } else { ExitCode::from(UNUSABLE) }
    })
}
