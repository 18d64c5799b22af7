//! `weir replay`: runs captures through the engine on their own clock.
//!
//! Records come from the [`files`], get a time from the [`timeline`] and a worker from the [`intake`], and gather in a
//! [`store`]. The [`crew`] plays a store through its [`lane`]s, one for each worker, and what comes out goes to the
//! [`results`]. Streaming fills and plays a small store over and over; `--loop` fills it once.

mod crew;
pub(super) mod files;
mod intake;
mod keeper;
mod lane;
mod pair;
mod report;
mod results;
mod sharing;
mod store;
mod talkers;
mod timeline;
mod walk;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use clap::value_parser;
use indicatif::ProgressStyle;
use signal_hook::consts::SIGINT;
use weir_capture::{Filter, MAX_TIME};
use weir_engine::{Action, Pipeline, Rule, Switch, port};
use weir_policy::{PortId, Site};

use crate::engine_args::EngineArgs;
use crate::events::{EventArgs, Mode};
use crate::load::{Loaded, Loader, PolicyFile, PortArgs};
use crate::output::{self, note};
use crew::Crew;
use files::{Captures, Progress};
use intake::Intake;
pub(super) use pair::side_by_side;
use report::Report;
pub use report::Summary;
use results::Results;
use store::{Shift, Store};
pub(super) use walk::walk;

/// Any fixed number: the same captures give the same results.
pub(super) const SEED: u64 = 0x7765_6972;

#[derive(clap::Args)]
pub struct Args {
    /// pcap or pcapng files, plain or gzipped, played one after another; - is standard input
    #[arg(required = true, value_name = "CAPTURE")]
    captures: Vec<PathBuf>,
    /// The flow file [default: forward everything]
    #[arg(long, value_name = "FILE")]
    flows: Option<PathBuf>,
    #[command(flatten)]
    ports: PortArgs,
    /// The policy
    #[arg(long, value_name = "FILE", conflicts_with_all = ["flows", "rules"])]
    policy: Option<PathBuf>,
    /// Forward everything, and alert by these Suricata or Snort 2 signatures: a file, a directory or a quoted pattern
    #[arg(long, value_name = "FILE", conflicts_with = "flows")]
    rules: Option<PathBuf>,
    /// For --rules: a site's variables, and what it disables and suppresses
    #[arg(long, value_name = "FILE", requires = "rules")]
    tuning: Option<PathBuf>,
    /// Play only the packets that match this expression, in tcpdump's syntax
    #[arg(long, value_name = "EXPR")]
    filter: Option<String>,
    /// Save the forwarded packets: as pcap if the name ends in .pcap, or else as pcapng
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// The port that every packet comes in on. With --policy: the entry of `ports`, from 1, that clients are behind
    /// [default: 1, and unknown to a policy]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=0xfeff))]
    in_port: Option<u32>,
    /// Load the captures into memory, and play them N times with time running on
    #[arg(long = "loop", value_name = "N", value_parser = value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// Print one JSON object instead of the report
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    loader: Loader,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    events: EventArgs,
}

impl Args {
    /// The user says what passes.
    fn has_rules(&self) -> bool {
        self.flows.is_some() || self.policy.is_some()
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut replay = Replay::new(&args)?;
    let interrupted = replay.interrupted.clone();
    // The first Ctrl-C ends the replay with its files whole and a report. A second one does not wait for that.
    signal_hook::flag::register_conditional_default(SIGINT, interrupted.clone())?;
    signal_hook::flag::register(SIGINT, interrupted.clone())?;
    let rounds = match args.rounds {
        Some(rounds) => replay.repeat(rounds)?,
        None => replay.stream().map(|()| 1)?,
    };
    let report = replay.finish(rounds)?;
    let code = output::report(args.json, &report.summary(), |out| report.write(out, args.has_rules()))?;
    if interrupted.load(Ordering::Relaxed) {
        note("interrupted: the report covers what was played until then");
        signal_hook::low_level::emulate_default_handler(SIGINT)?;
    }
    Ok(code)
}

fn policy_rules(file: &Arc<PolicyFile>, in_port: Option<u32>) -> anyhow::Result<Loaded> {
    let (policy, port) = (&file.policy, PortId(in_port.unwrap_or(0) as u16));
    let entries = output::counted(policy.ports.len(), "port");
    ensure!(policy.ports.len().max(1) >= port.0.into(), "--in-port {}: the policy has {entries}", port.0);
    if policy.asks_about_ports() {
        let unknown = if in_port.is_some() { "the server's port" } else { "ports" };
        note(format_args!(
            "note: a capture does not show {unknown}. A group with `port` goes by its other keys; one with no other \
             key matches in rules that allow, and not in rules that deny. Spoofed sources are not looked for."
        ));
    }
    file.load(&Site::Capture(port))
}

/// The names of those in the chains that rules use.
fn outside_functions(catalog: &weir_chain::Catalog) -> Vec<String> {
    let used = catalog.chains.iter().filter(|chain| chain.is_used).flat_map(|chain| catalog.functions_of(chain));
    let names: BTreeSet<_> = used.filter(|function| !function.is_built_in()).map(|one| one.name.to_string()).collect();
    names.into_iter().collect()
}

struct Replay {
    captures: Captures,
    pipeline: Arc<Pipeline>,
    intake: Intake,
    store: Arc<Store>,
    crew: Crew,
    functions_not_run: Vec<String>,
    results: Results,
    playing: Duration,
    interrupted: Arc<AtomicBool>,
}

impl Replay {
    /// Everything that can be refused is, before any output file is touched.
    fn new(args: &Args) -> anyhow::Result<Self> {
        let mut settings = args.engine.settings()?;
        settings.seed = SEED;
        (settings.study, settings.meter) = (args.events.has_lines(), args.events.has_ipfix());
        settings.flow_events = settings.study || settings.meter;
        settings.ignore_checksums = !args.has_rules();
        settings.track |= settings.study || !args.has_rules();
        ensure!(args.flows.is_some() || args.ports.is_empty(), "--port names the ports of a flow file: give --flows");
        let mut loader = Loader { ports: args.ports.names(), ..args.loader.clone() };
        loader.facts.records = args.events.records();
        let mut loaded = match (&args.flows, &args.policy, &args.rules) {
            (Some(path), ..) => loader.flows(path)?,
            (_, Some(path), _) => policy_rules(&loader.policy(path)?, args.in_port)?,
            (.., Some(signatures)) => loader.watching(signatures, args.tuning.as_deref())?,
            (None, None, None) => {
                loader.only(Rule { actions: vec![Action::Output(port::FLOOD)], ..Rule::default() })?
            }
        };
        for set in loaded.signatures.iter().filter(|set| set.refused > 0 || set.loaded == 0) {
            ensure!(set.loaded > 0, "no signature is usable in {set}; `weir check` says why");
            note(format_args!("warning: signatures {set}; `weir check` says why"));
        }
        let pipeline = loaded.build(None)?;
        settings.decisions = settings.flow_events && pipeline.has_verdicts();
        let compile = |text: &str| Filter::new(text).with_context(|| format!("--filter {text:?}"));
        let filter = args.filter.as_deref().map(compile).transpose()?;
        let outputs = [("--out", args.out.as_deref()), ("--events", args.events.path())];
        crate::paths::refuse_overwriting(args.captures.iter().chain(&loaded.inputs), outputs)?;
        let captures = Captures::open(&args.captures)?;

        let results = Results::new(args.out.as_deref(), args.events.open(Mode::Replay)?)?;
        if settings.workers > 1
            && let Some(why) =
                sharing::needs_one_worker(&pipeline, settings.track || settings.meter, args.rounds.is_some())
        {
            note(format_args!("using one worker: {why}"));
            settings.workers = 1;
        }
        let switch = Switch::new(settings);
        Ok(Self {
            captures,
            store: Arc::new(Store::new(switch.settings().workers, sharing::max_skew(&pipeline))),
            crew: Crew::new(&switch, &pipeline, args.in_port.unwrap_or(1), args.out.is_some())?,
            intake: Intake::new(switch, filter, !args.json),
            pipeline,
            functions_not_run: loaded.policy.map(|file| outside_functions(&file.policy.catalog)).unwrap_or_default(),
            results,
            playing: Duration::ZERO,
            interrupted: Arc::default(),
        })
    }

    fn stream(&mut self) -> anyhow::Result<()> {
        while self.read()? {
            let began = Instant::now();
            self.play(Shift::default())?;
            self.playing += began.elapsed();
            self.results.flush()?;
            Arc::make_mut(&mut self.store).clear();
        }
        Ok(())
    }

    /// Returns how many rounds were played.
    fn repeat(&mut self, rounds: u32) -> anyhow::Result<u32> {
        while self.read()? {
            ensure!(!self.store.is_full(), "--loop holds at most {} GiB of packets", store::MAX_SIZE >> 30);
        }
        let (period, records) = (self.intake.period(), self.intake.seen.traffic.packets);
        if period.saturating_mul(rounds.into()) > MAX_TIME - self.intake.timeline.now() + period {
            bail!("--loop {rounds} would take the clock past the year 2262");
        }
        let bar = self.captures.bar();
        bar.set_style(ProgressStyle::with_template("{wide_bar} round {pos} of {len}, {eta} left")?);
        bar.set_length(rounds.into());
        bar.reset();
        let (began, mut played) = (Instant::now(), 0);
        while played == 0 || (played < rounds && !self.interrupted.load(Ordering::Relaxed)) {
            self.play(Shift { time: u64::from(played) * period, number: u64::from(played) * records })?;
            played += 1;
            self.captures.bar().inc(1);
        }
        self.playing = began.elapsed();
        Ok(played)
    }

    /// Adds some records to the store. False once there are no more.
    fn read(&mut self) -> anyhow::Result<bool> {
        let store = Arc::make_mut(&mut self.store);
        let stop = self.interrupted.load(Ordering::Relaxed);
        let progress = self.captures.read(stop, |record| self.intake.add(record, store))?;
        if progress == Progress::EndOfFile {
            self.intake.end_file(store);
        }
        Ok(progress != Progress::Done)
    }

    fn play(&mut self, shift: Shift) -> anyhow::Result<()> {
        for slice in 0..self.store.slices().len() {
            self.crew.play(&self.store, slice, shift)?;
            self.results.save_frames(self.crew.lanes(), &self.store, shift)?;
            self.results.take_events(self.crew.lanes(), &self.intake.timeline)?;
        }
        Ok(())
    }

    fn finish(mut self, rounds: u32) -> anyhow::Result<Report> {
        let mut finished = false;
        while !finished {
            finished = self.crew.finish();
            self.results.take_events(self.crew.lanes(), &self.intake.timeline)?;
        }
        self.captures.bar().finish_and_clear();
        self.intake.timeline.warn();
        if let count @ 1.. = self.crew.unlearned() {
            note(format_args!(
                "warning: the limits of `learn` were reached {}",
                output::counted(count as usize, "time")
            ));
        }
        Ok(Report {
            rounds: rounds.into(),
            playing: self.playing,
            stamps: self.intake.timeline.stamps(),
            seen: self.intake.seen,
            stats: self.crew.stats(),
            alerts: self.results.finish()?,
            damaged_files: self.captures.damaged(),
            functions_not_run: self.functions_not_run,
            inspects: sharing::has_action(&self.pipeline, |action| matches!(action, Action::Security(_))),
        })
    }
}
