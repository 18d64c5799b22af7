//! `weir stop`: ends a switch, and gives its interfaces back to the host.

use std::io::{self, Read, Write};
use std::os::unix::process::{CommandExt, parent_id};
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use utoipa::ToSchema;
use weir_datapath::privileges::{self, Capabilities};
use weir_datapath::{Fence, Leftover, Tunnels};

use crate::control::{Either, Instance, Status};
use crate::state::StateDir;

/// Long enough to write an event for each of the most connections that a switch can have.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    instance: Instance,
    /// Also forget the connections that a switch has saved here
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Wait for the death of this process, which is the parent, and only detach
    #[arg(long, hide = true)]
    after: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub struct Stopped {
    was_running: bool,
    interfaces: Vec<String>,
    #[serde(skip)]
    had_tables: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut stopped = Stopped { was_running: false, interfaces: Vec::new(), had_tables: false };
    if let Some(parent) = args.after {
        crate::daemon::give_up_all_but(privileges::CLEARING);
        if io::stdin().read(&mut [0]).is_ok_and(|dismissals| dismissals > 0) {
            return Ok(ExitCode::SUCCESS);
        }
        // The pipe closes before the parent's other files do, and whichever thread ends last closes those.
        let threads = || std::fs::read_dir(format!("/proc/{parent}/task")).map_or(0, Iterator::count);
        wait_until(|| parent_id() != parent && threads() <= 1)?;
    } else if args.instance.is_running()? {
        let ports = match args.instance.get::<Either<Status, serde::de::IgnoredAny>>("/v1/status", ())? {
            Either::Switch(status) => status.ports,
            Either::Controller(_) => Vec::new(),
        };
        stopped = Stopped {
            was_running: true,
            interfaces: ports.into_iter().map(|port| port.link.interface).collect(),
            had_tables: false,
        };
        // It may be gone before it has answered.
        let _ = args.instance.post::<()>("/v1/stop", ());
        wait_until(|| args.instance.is_running().is_ok_and(|is_running| !is_running))?;
    }
    let name = args.instance.name()?;
    args.instance.clear_away(|| {
        crate::cpus::undo_leftovers(&args.instance)?;
        let leftovers = Leftover::find(&name).context("cannot list the interfaces")?;
        if let Some(lack) = privileges::lack_of(Capabilities::NET_ADMIN).filter(|_| !leftovers.is_empty()) {
            bail!("detaching {name} {lack}");
        }
        stopped.interfaces.extend(leftovers.into_iter().map(|leftover| leftover.detach().name));
        stopped.had_tables = Fence::of(&name).remove()? | Tunnels::of(&name).remove()?;
        weir_datapath::release_host(&name).context("cannot give the machine its interfaces back")
    })?;
    if let Some(directory) = args.state_dir.filter(|directory| directory.exists()) {
        StateDir::open(&directory)?.forget_last_run()?;
    }
    crate::output::report(args.json, &stopped, |out| {
        let interfaces = weir_openflow::printable(&stopped.interfaces.join(", "));
        match (stopped.was_running || stopped.had_tables, interfaces.is_empty()) {
            (false, true) => {
                let others = Instance::alternatives();
                writeln!(out, "{name} is not running, and has left nothing in this network namespace{others}")
            }
            (true, true) => writeln!(out, "stopped {name}"),
            (_, false) => writeln!(out, "stopped {name}, and detached it from {interfaces}"),
        }
    })
}

fn wait_until(condition: impl Fn() -> bool) -> Result<()> {
    let began = Instant::now();
    while !condition() {
        ensure!(began.elapsed() < PATIENCE, "the switch has not stopped after {} seconds", PATIENCE.as_secs());
        thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

/// A process that detaches the switch once this one has died, however that happens. It waits on a pipe.
pub struct Janitor(Child);

impl Janitor {
    pub fn hire(name: &str) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["stop", &format!("--name={name}"), &format!("--after={}", std::process::id())]);
        // In a group of its own, it is spared a signal that is meant for the switch.
        let child = command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).spawn();
        Ok(Self(child.context("cannot start the process that cleans up after this one")?))
    }

    pub fn dismiss(mut self) {
        // If this fails, it is gone already.
        let _ = self.0.stdin.take().map(|mut pipe| pipe.write_all(b"\n"));
        let _ = self.0.wait();
    }
}
