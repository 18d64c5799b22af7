//! `weir run`: the live switch, from its start to its last event.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, bail};
use clap::builder::RangedU64ValueParser;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use weir_datapath::MAX_SLOTS;
use weir_engine::Settings;
use weir_offload::Strategy;

use super::stop;
use crate::api::Server;
use crate::control::{Assignment, Instance, Outage};
use crate::daemon::{self, Daemon, Plan};
use crate::engine_args::EngineArgs;
use crate::events::{EventArgs, Mode};
use crate::load::{Loaded, Loader};
use crate::paths;
use crate::state::StateDir;

/// Each install takes a worker some microseconds.
const INSTALLS_PER_SECOND: f64 = 10_000.0;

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
    /// Have the NICs of xdp ports steer balanced connections to queues. This adds rules to the NICs
    #[arg(long)]
    nic_assist: bool,
    #[command(flatten)]
    unsupported: Unsupported,
    #[command(flatten)]
    loader: Loader,
    #[command(flatten)]
    kernel: KernelArgs,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    events: EventArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Kernel path and restarts")]
struct KernelArgs {
    /// Send every packet through the engine
    #[arg(long)]
    no_offload: bool,
    /// The most connections that the kernel holds
    #[arg(long, value_name = "N", default_value_t = 32_768, conflicts_with = "no_offload", value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_SLOTS as u64))]
    offload_slots: usize,
    /// Which connections get a slot: default, threshold, sample, sample+ or predict
    #[arg(long, value_name = "NAME", default_value_t, conflicts_with = "no_offload")]
    offload_strategy: Strategy,
    /// Keep every connection over a clean restart, in this directory
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// What the ports do while no daemon runs
    #[arg(long, value_name = "MODE", default_value = "closed")]
    on_failure: OnFailure,
    /// Give the interfaces back to the host when this process ends, however it does
    #[arg(long, conflicts_with = "on_failure")]
    ephemeral: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum OnFailure {
    /// Pass the connections that the kernel holds, and nothing else
    Closed,
    /// Pass everything, unfiltered
    Open,
}

impl KernelArgs {
    fn outage(&self) -> Outage {
        match self.on_failure {
            _ if self.ephemeral => Outage::Detached,
            OnFailure::Closed => Outage::Closed,
            OnFailure::Open => Outage::Open,
        }
    }

    fn offload(&self, settings: &Settings) -> Result<Option<weir_offload::Config>> {
        let (strategy, slots, &Settings { workers, seed, .. }) = (self.offload_strategy, self.offload_slots, settings);
        anyhow::ensure!(slots >= workers, "--offload-slots {slots} is less than one for each of {workers} workers");
        // An idle connection stays in the kernel while there is room, because there it survives a crash.
        let config = weir_offload::Config {
            strategy,
            slots,
            rate: INSTALLS_PER_SECOND,
            keep_idle: true,
            model: Default::default(),
            seed,
        };
        Ok((!self.no_offload).then_some(config))
    }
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
    let (name, offload, outage) = (args.instance.name()?, args.kernel.offload(&settings)?, args.kernel.outage());
    // Before anything is attached, so that a signal during the start is handled like any other.
    let (mut endings, reloads) = (Signals::new([SIGINT, SIGTERM])?, Signals::new([SIGHUP])?);
    let state = args.kernel.state_dir.as_deref().map(StateDir::open).transpose()?;
    let (listener, _socket_file) = args.instance.listen()?;
    let mut server = Server::new(listener)?;
    let mut loader = args.loader.clone();
    loader.cache_dir = loader.cache_dir.or(state.as_ref().map(StateDir::cache));
    loader.facts.records = args.events.records();
    let mut loaded = first_rules(&args, &loader)?;
    let pipeline = loaded.build(None)?;
    let _janitor = args.kernel.ephemeral.then(|| stop::arrange_for_death(&name)).transpose()?;
    let log = args.events.open(Mode::Live)?;
    let plan = Plan { name, flows: args.flows, loader, pipeline, loaded, settings, offload, outage, state, log };
    let daemon = Arc::new(Daemon::start(plan)?);
    let opened =
        daemon.open_ports(args.ports).and_then(|()| if args.nic_assist { daemon.assist_nics() } else { Ok(()) });
    // `weir stop` closes the signals, and so ends the wait without one.
    let signal = opened.and_then(|()| server.start(&daemon, endings.handle())).and_then(|()| serve(&daemon, reloads));
    let signal = signal.map(|()| endings.forever().next());
    // A start that fails leaves the ports as it found them.
    let stays = outage != Outage::Detached && signal.as_ref().map_or(daemon.is_heir, Option::is_some);
    let ended = if stays { daemon.leave() } else { daemon.stop() };
    server.close();
    signal.and(ended).map(|()| ExitCode::SUCCESS)
}

fn first_rules(args: &Args, loader: &Loader) -> Result<Loaded> {
    let loaded =
        args.flows.as_ref().map_or_else(|| loader.only(daemon::learning_switch()), |path| loader.flows(path))?;
    paths::refuse_overwriting(loaded.inputs.iter(), [("--events", args.events.path().filter(|&path| path != "-"))])?;
    Ok(loaded)
}

fn serve(daemon: &Arc<Daemon>, mut reloads: Signals) -> Result<()> {
    let reloaded = Arc::clone(daemon);
    // A reload reports its own outcome. It has a thread of its own, so that a slow one does not delay the exit.
    let reload = move || reloads.forever().for_each(|_| drop(reloaded.reload(false)));
    thread::Builder::new().name("weir-reload".into()).spawn(reload).context("cannot start a thread")?;
    // The switch works whether or not anyone is reading.
    let _ = writeln!(io::stdout(), "weir: ready");
    Ok(())
}
