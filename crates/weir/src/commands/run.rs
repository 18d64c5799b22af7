//! `weir run`: the live switch, from its start to its last event.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::builder::RangedU64ValueParser;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::{Handle, Signals};
use weir_datapath::MAX_SLOTS;
use weir_datapath::privileges;
use weir_engine::Settings;
use weir_offload::Strategy;
use weir_wire::Dialect;

use super::stop::Janitor;
use crate::api::{self, ApiArgs, Listeners, Server};
use crate::control::{Assignment, Instance, Outage, Queueing, Window};
use crate::cpus::CpuArgs;
use crate::daemon::{self, Daemon, Plan, Premises};
use crate::engine_args::EngineArgs;
use crate::events::{EventArgs, Mode};
use crate::history::Keeping;
use crate::load::{Loader, Source};
use crate::openflow::{OpenFlowArgs, Rules};
use crate::output::note;
use crate::state::StateDir;
use crate::{files, paths};

/// Each install takes a worker some microseconds.
const INSTALLS_PER_SECOND: f64 = 10_000.0;

#[derive(clap::Args)]
pub struct Args {
    /// The policy. SIGHUP and `weir reload` read it again
    #[arg(conflicts_with = "flows")]
    policy: Option<PathBuf>,
    /// The rules, in the syntax of ovs-ofctl. SIGHUP and `weir reload` read them again [default: a learning switch,
    /// or none with --controller or --listen]
    #[arg(long, value_name = "FILE")]
    flows: Option<PathBuf>,
    /// A port: N=IFACE (packet socket), N=xdp:IFACE, N=tap:NAME,
    /// N=vxlan:NAME,local_ip=IP,remote_ip=IP[,key=K], or LOCAL=NAME for the host's own stack
    #[arg(long = "port", value_name = "N=IFACE")]
    ports: Vec<Assignment>,
    /// A port's rate in bits per second, and its queues for set_queue: 2=10M,1:min=1M:priority=1,2:max=5M
    #[arg(long, value_name = "N=RATE,QUEUE…", conflicts_with = "policy")]
    queues: Vec<Queueing>,
    #[command(flatten)]
    instance: Instance,
    /// Have the NICs of xdp ports steer balanced connections to queues. This adds rules to the NICs
    #[arg(long)]
    nic_assist: bool,
    /// Stop and give the interfaces back, unless `weir confirm` is run in this time, such as 60s
    #[arg(long, value_name = "TIME")]
    confirm: Option<Window>,
    #[command(flatten)]
    loader: Loader,
    #[command(flatten)]
    openflow: OpenFlowArgs,
    #[command(flatten)]
    kernel: KernelArgs,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    cpus: CpuArgs,
    #[command(flatten)]
    events: EventArgs,
    #[command(flatten)]
    api: ApiArgs,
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

pub fn run(mut args: Args) -> Result<ExitCode> {
    Queueing::check(&args.queues, &args.ports)?;
    let (meter, packet_in_rate) = (args.events.has_ipfix(), args.openflow.packet_in_rate);
    let mut settings = Settings { meter, packet_in_rate, ..args.engine.settings()? };
    let (name, offload, outage) = (args.instance.name()?, args.kernel.offload(&settings)?, args.kernel.outage());
    // Before anything is attached, so that a signal during the start is handled like any other.
    let (mut endings, reloads) = (Signals::new([SIGINT, SIGTERM])?, Signals::new([SIGHUP])?);
    let state = args.kernel.state_dir.as_deref().map(StateDir::open).transpose()?;
    let (unix, _socket_file) = args.instance.listen()?;
    let token_file = state.as_ref().map_or(args.instance.token_file()?, StateDir::token_file);
    let listeners = Listeners { unix, tcp: args.api.listen(&token_file)?, annex: None };
    let mut loader = args.loader.clone();
    loader.ports = crate::load::PortNames::given(&args.ports);
    loader.cache_dir = loader.cache_dir.or(state.as_ref().map(StateDir::cache));
    loader.facts.records = args.events.records();
    let source = args.flows.take().map(Source::Flows).or(args.policy.take().map(Source::Policy));
    source.iter().for_each(|source| files::warn_if_public(source.path()));
    let mut premises = Premises::new(&name, std::mem::take(&mut args.ports), outage);
    let rules = match source {
        Some(Source::Policy(_)) => Rules::Policy,
        Some(Source::Flows(_)) => Rules::FlowFile,
        None => Rules::Neither,
    };
    let openflow = args.openflow.plan(&args.instance, rules, &loader)?;
    if openflow.expects_controller() && rules != Rules::Policy {
        settings.dialect = Dialect::OpenFlow;
    }
    let mut loaded = match &source {
        Some(source) => source.load(&loader, |policy| premises.first_site(policy))?,
        None if openflow.expects_controller() => loader.only(None)?,
        None => {
            note("no policy and no --flows: forwarding everything, as a learning switch");
            loader.only(daemon::learning_switch())?
        }
    };
    paths::refuse_overwriting(loaded.inputs.iter(), [("--events", args.events.path().filter(|&path| path != "-"))])?;
    let placer = args.cpus.prepare(&args.instance, settings.workers, &premises.interfaces(), &loaded)?;
    // Any reload of a policy may make the switch a gateway.
    let duties = privileges::PORTS | if rules == Rules::Policy { privileges::GATEWAY } else { privileges::NOTHING };
    let undoing = if placer.is_some() { privileges::PLACEMENT } else { privileges::NOTHING };
    privileges::appoint_deputy(duties).context("cannot start")?;
    let pipeline = loaded.build(None)?;
    let log = args.events.open(Mode::Live)?;
    let _janitor = args.kernel.ephemeral.then(|| Janitor::hire(&name)).transpose()?;
    let history = history_file(&args.instance, state.as_ref(), outage)?;
    let plan = Plan {
        name: name.clone(),
        source,
        loader,
        pipeline,
        loaded,
        premises,
        openflow,
        settings,
        offload,
        outage,
        state,
        log,
        history,
    };
    let daemon = Arc::new(Daemon::start(plan)?);
    let opened =
        daemon.open_ports(&args.queues).and_then(|()| if args.nic_assist { daemon.assist_nics() } else { Ok(()) });
    let tried = opened
        .and_then(|()| daemon.pin(placer))
        .and_then(|()| args.confirm.map_or(Ok(()), |window| put_on_trial(&daemon, &name, window, endings.handle())));
    daemon::give_up_all_but(duties | undoing);
    let server = tried.and_then(|()| serve(&daemon, listeners, reloads, &endings.handle()));
    // `weir stop` closes the signals, and so ends the wait without one.
    let is_signalled = server.as_ref().map(|_| endings.forever().next().is_some());
    let is_unconfirmed = daemon.end_trials();
    daemon.pinning.undo();
    // A start that fails leaves the ports as it found them.
    let stays = outage != Outage::Detached && !is_unconfirmed && is_signalled.unwrap_or(daemon.is_heir);
    let ended = if stays { daemon.leave() } else { daemon.stop() };
    server.map(|server| server.close()).and(ended)?;
    if is_unconfirmed {
        note("the start was not confirmed, so the interfaces are back with the host");
    }
    Ok(ExitCode::from(u8::from(is_unconfirmed)))
}

fn history_file(instance: &Instance, state: Option<&StateDir>, outage: Outage) -> Result<Option<(PathBuf, Keeping)>> {
    let beside_socket = instance.history_file()?;
    if state.is_none() && outage != Outage::Detached {
        return Ok(Some((beside_socket, Keeping::RunDir)));
    }
    // One from an earlier switch of this name would be taken for this one's.
    let _ = std::fs::remove_file(beside_socket);
    Ok(state.map(|state| (state.history_file(), Keeping::StateDir)))
}

fn put_on_trial(daemon: &Daemon, name: &str, window: Window, endings: Handle) -> Result<()> {
    let janitor = Janitor::hire(name)?;
    daemon.start_on_trial(window, move |is_confirmed| if is_confirmed { janitor.dismiss() } else { endings.close() });
    Ok(())
}

fn serve(daemon: &Arc<Daemon>, listeners: Listeners, reloads: Signals, endings: &Handle) -> Result<Server> {
    start_threads(daemon, reloads).context("cannot start a thread")?;
    daemon.openflow.open()?;
    let server = Server::start(listeners, api::of_switch(daemon), endings)?;
    daemon::announce_ready();
    Ok(server)
}

/// Each job has its own, so that a slow reload delays neither a rollback nor the exit.
fn start_threads(daemon: &Arc<Daemon>, mut reloads: Signals) -> std::io::Result<()> {
    let [reloaded, timed, followed, told, member, swept] = [daemon; 6].map(Arc::clone);
    // These three change the ports, and keep the main thread's capabilities.
    weir_datapath::spawn("weir-reload".into(), move || reloads.forever().for_each(|_| reloaded.reload_on_hangup()))?;
    weir_datapath::spawn("weir-confirm".into(), move || timed.keep_deadlines())?;
    weir_datapath::spawn("weir-site".into(), move || followed.follow_site())?;
    privileges::spawn("weir-notices", privileges::NOTHING, move || told.tell_notices())?;
    privileges::spawn("weir-fabric", privileges::NOTHING, move || member.serve_fabric())?;
    let Some(exporter) = daemon.events.exporter().cloned() else { return Ok(()) };
    privileges::spawn("weir-sweep", privileges::NOTHING, move || exporter.keep_sweeping(&swept.datapath))
}
