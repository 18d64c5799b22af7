//! `weir reload`: has a running switch read its policy or flow file again.

use std::process::ExitCode;

use anyhow::Result;

use crate::control::{Either, FabricReloaded, Instance, Reload, Reloaded, Window};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    instance: Instance,
    /// Take a set of signatures that has become much smaller
    #[arg(long)]
    allow_shrink: bool,
    /// Go back to the rules that are in force now, unless `weir confirm` is run in this time, such as 60s
    #[arg(long, value_name = "TIME")]
    confirm: Option<Window>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let reload = Reload { allow_shrink: args.allow_shrink, confirm: args.confirm };
    let reloaded = match args.instance.post::<Either<Reloaded, FabricReloaded>>("/v1/reload", reload)? {
        Either::Switch(reloaded) => reloaded,
        Either::Controller(reloaded) => {
            crate::output::report(args.json, &reloaded, |out| writeln!(out, "{reloaded}"))?;
            return Ok(ExitCode::from(u8::from(!reloaded.behind.is_empty())));
        }
    };
    crate::output::report(args.json, &reloaded, |out| {
        reloaded.signatures.iter().flat_map(|set| set.warnings()).for_each(crate::output::remark);
        writeln!(out, "{reloaded}")
    })
}
