//! `weir run`: the live switch, from its start to its last event.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, bail};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::control::{Assignment, Instance, server};
use crate::daemon::{Daemon, note};
use crate::engine_args::EngineArgs;
use crate::events::{EventArgs, Mode};

#[derive(clap::Args)]
pub struct Args {
    /// The rules, in the syntax of ovs-ofctl. SIGHUP and `weir reload` read them again [default: a learning switch]
    #[arg(long, value_name = "FILE")]
    flows: Option<PathBuf>,
    /// A port: N=IFACE (packet socket), N=xdp:IFACE, N=tap:NAME, or LOCAL=NAME for the host's own stack
    #[arg(long = "port", value_name = "N=IFACE")]
    ports: Vec<Assignment>,
    #[command(flatten)]
    instance: Instance,
    /// Create this directory and lock it against other switches. Nothing else is kept there yet
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Send every packet through the engine. There is no kernel path yet, so that is always so
    #[arg(long)]
    no_offload: bool,
    /// Have the NICs of xdp ports steer balanced connections to queues. This adds rules to the NICs
    #[arg(long)]
    nic_assist: bool,
    #[command(flatten)]
    unsupported: Unsupported,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    events: EventArgs,
}

/// Names that are reserved, and are parsed only to be refused with a reason.
#[derive(clap::Args)]
struct Unsupported {
    #[arg(hide = true)]
    policy: Option<PathBuf>,
    #[arg(long, hide = true)]
    controller: Vec<String>,
    #[arg(long, hide = true)]
    listen: Vec<String>,
    #[arg(long, hide = true)]
    api: Vec<String>,
}

impl Unsupported {
    fn refuse(&self) -> Result<()> {
        if let Some(policy) = &self.policy {
            bail!("policy files are not supported yet; if {policy:?} is a flow file, give it with --flows");
        }
        let flags = [
            ("--controller", &self.controller, "OpenFlow"),
            ("--listen", &self.listen, "OpenFlow"),
            ("--api", &self.api, "HTTP"),
        ];
        match flags.iter().find(|(_, values, _)| !values.is_empty()) {
            Some((flag, _, protocol)) => bail!("{flag} is not supported yet: this weir does not speak {protocol}"),
            None => Ok(()),
        }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.unsupported.refuse()?;
    let settings = args.engine.settings()?;
    // Before anything is attached, so that a signal during the start also leaves nothing behind.
    let (mut endings, reloads) = (Signals::new([SIGINT, SIGTERM])?, Signals::new([SIGHUP])?);
    let _state = args.state_dir.as_deref().map(lock_state).transpose()?;
    let (listener, _socket_file) = args.instance.listen()?;
    let daemon = Arc::new(Daemon::start(args.instance.name()?, args.flows, settings, args.events.open(Mode::Live)?)?);
    if args.nic_assist {
        daemon.assist_nics()?;
    }
    let served = open(&daemon, args.ports, listener, reloads).map(|()| endings.forever().next());
    let stopped = daemon.stop();
    served.and(stopped).map(|()| ExitCode::SUCCESS)
}

fn open(daemon: &Arc<Daemon>, ports: Vec<Assignment>, listener: UnixListener, mut reloads: Signals) -> Result<()> {
    for Assignment { port, interface } in ports {
        let link = daemon.add_port(port, interface)?;
        if link.link != weir_datapath::LinkState::Up.name() {
            note(link);
        }
    }
    let (served, reloaded) = (Arc::clone(daemon), Arc::clone(daemon));
    server::serve(listener, move |request| served.handle(request))?;
    // A reload reports its own outcome. It has a thread of its own, so that a slow one does not delay the exit.
    let reload = move || reloads.forever().for_each(|_| drop(reloaded.reload()));
    thread::Builder::new().name("weir-reload".into()).spawn(reload).context("cannot start a thread")?;
    // The switch works whether or not anyone is reading.
    let _ = writeln!(io::stdout(), "weir: ready");
    Ok(())
}

fn lock_state(directory: &Path) -> Result<File> {
    let open = || {
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        File::options().create(true).append(true).open(directory.join("lock"))
    };
    let file = open().with_context(|| format!("cannot use the state directory {directory:?}"))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("another switch is using the state directory {directory:?}"),
        locked => locked.map(|()| file).with_context(|| format!("cannot lock the state directory {directory:?}")),
    }
}
