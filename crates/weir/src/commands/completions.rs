//! `weir completions`: a script that completes commands and flags in a shell.

use std::process::ExitCode;

use anyhow::Result;
use clap_complete::Shell;

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The shell that will read it
    shell: Dialect,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Dialect {
    Bash,
    Zsh,
    Fish,
}

pub fn run(args: Args, mut weir: clap::Command) -> Result<ExitCode> {
    let shell = match args.shell {
        Dialect::Bash => Shell::Bash,
        Dialect::Zsh => Shell::Zsh,
        Dialect::Fish => Shell::Fish,
    };
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut weir, "weir", &mut script);
    output::stream(|out| Ok(out.write_all(&script)?))
}
