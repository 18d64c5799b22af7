//! `weir chain profile`: what a function really does to packets, and how fast.
//!
//! [Conversations](traffic), made up or [from a capture](recorded), are played through the function on a [rig](rig)
//! that treats it as a switch would. What comes out is [paired](observe) with what went in and [summed up](findings).
//! Packets that passed then serve to [measure](measure) it.

mod findings;
mod measure;
mod observe;
mod recorded;
mod report;
mod rig;
mod traffic;

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use weir_chain::{Body, Function};
use weir_datapath::Interface;
use weir_wire::build::Mac;

use self::findings::Findings;
pub use self::report::Report;
use self::rig::Rig;
use crate::demo::Interrupt;
use crate::load::{Loader, shown};

const TIMEOUT: Duration = Duration::from_millis(200);
const LONGEST: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// A policy, whose profile of the function is checked
    #[arg(value_name = "POLICY", requires = "function", required_unless_present = "ports")]
    policy: Option<PathBuf>,
    /// The function's name in it
    #[arg(value_name = "FUNCTION")]
    function: Option<String>,
    /// The interfaces by which clients' packets and replies go in [default: those of the function's first instance]
    #[arg(long, value_name = "A,B", value_parser = |text: &str| two(text, interface))]
    ports: Option<[Interface; 2]>,
    /// The function's own MAC addresses on those links, if it routes
    #[arg(long, value_name = "A,B", requires = "ports", value_parser = |text: &str| two(text, mac))]
    macs: Option<[Mac; 2]>,
    /// Send traffic between these addresses; may be repeated [default: an IPv4 and an IPv6 pair for benchmarks]
    #[arg(long, value_name = "CLIENT,SERVER", value_parser = ends)]
    between: Vec<[IpAddr; 2]>,
    /// Send this capture's packets instead
    #[arg(long, value_name = "CAPTURE", conflicts_with = "between")]
    capture: Option<PathBuf>,
    /// The silence after which a packet counts as dropped [default: 200ms, or the function's `timeout` if longer]
    #[arg(long, value_name = "TIME", value_parser = time)]
    timeout: Option<Duration>,
    /// How long each measurement lasts, in each direction
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = time)]
    duration: Duration,
    /// Print one JSON object instead of the report
    #[arg(long)]
    json: bool,
}

/// The function that is looked at.
struct Subject {
    interfaces: [Interface; 2],
    macs: Option<[Mac; 2]>,
    declared: Option<Function>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let subject = Subject::of(&args)?;
    let [near, far] = &subject.interfaces;
    ensure!(near.name != far.name, "a function needs two interfaces, and both are {}", near.name);
    let recorded = args.capture.as_deref().map(recorded::read).transpose()?;
    ensure!(weir_lab::is_root(), "this needs root, to send and receive whole frames");

    let interrupt = Interrupt::catch()?;
    let report = examine(&args, &subject, recorded, &interrupt);
    interrupt.obey()?;
    let report = report?;
    crate::output::report(args.json, &report, |out| report.write(out))?;
    Ok(if report.violations.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn examine(args: &Args, subject: &Subject, recorded: Option<traffic::Script>, interrupt: &Interrupt) -> Result<Report> {
    let own_timeout = subject.declared.as_ref().and_then(|function| function.timeout).map(Duration::from_nanos);
    let timeout = args.timeout.unwrap_or(own_timeout.unwrap_or_default().clamp(TIMEOUT, LONGEST));
    let mut rig = Rig::open(subject, timeout, interrupt.clone())?;

    let declared = subject.declared.as_ref().map(|function| &function.profile);
    let scope = declared.map(|profile| profile.scope.clone()).unwrap_or_default();
    let script = recorded.unwrap_or_else(|| traffic::make_up(&args.between, &scope));
    let log = observe::play(&mut rig, script)?;
    ensure!(
        !log.probes.is_empty(),
        "there is no packet to send: they must be whole TCP, UDP or ICMP with right checksums, and fit the MTU"
    );
    if log.added == 0 && log.probes.iter().all(|probe| probe.result.is_none()) {
        let hint = if subject.macs.is_some() { "routes for the packets' addresses" } else { "`macs` if it routes" };
        bail!("none of {} packets came through the function within {timeout:?}: it needs {hint}", log.probes.len());
    }
    let mut speeds = [None, None];
    for (side, speed) in speeds.iter_mut().enumerate() {
        *speed = measure::speed(&mut rig, side, &log.samples(side, &scope), args.duration)?;
    }
    Ok(Report::new(subject, Findings::of(&log, &scope), speeds))
}

impl Subject {
    fn of(args: &Args) -> Result<Self> {
        let named = args.policy.as_deref().zip(args.function.as_deref());
        let declared = named.map(|(path, name)| declared(path, name)).transpose()?;
        let mut instances = Vec::new();
        for instance in declared.iter().flat_map(Function::instances) {
            let [near, far] = &instance.interfaces;
            instances.push(([near.parse()?, far.parse()?], instance.macs));
        }
        let known = instances.into_iter().find(|(own, _)| args.ports.as_ref().is_none_or(|ports| ports == own));
        let (interfaces, macs) = known
            .or(args.ports.clone().map(|ports| (ports, None)))
            .context("the function has no `ports`: give them there, or with --ports")?;
        Ok(Self { interfaces, macs: args.macs.or(macs), declared })
    }
}

fn declared(path: &Path, name: &str) -> Result<Function> {
    let file = Loader::default().policy(path)?;
    let outside = || file.policy.catalog.functions.iter().filter(|function| matches!(function.body, Body::Outside(_)));
    outside().find(|function| *function.name == *name).cloned().with_context(|| {
        let names: Vec<_> = outside().map(|function| &*function.name).collect();
        format!("{} has no function {name:?}; its functions are {names:?}", shown(path))
    })
}

fn two<T>(text: &str, one: fn(&str) -> Result<T, String>) -> Result<[T; 2], String> {
    match text.split(',').collect::<Vec<_>>()[..] {
        [first, second] => Ok([one(first)?, one(second)?]),
        _ => Err("write two, with a comma between them".into()),
    }
}

fn interface(text: &str) -> Result<Interface, String> {
    text.parse().map_err(|error| format!("{error}"))
}

fn mac(text: &str) -> Result<Mac, String> {
    let byte = |part: &str| u8::from_str_radix(part, 16).ok().filter(|_| part.len() == 2 && !part.starts_with('+'));
    let mac = text.split(':').map(byte).collect::<Option<Vec<_>>>().and_then(|bytes| Mac::try_from(bytes).ok());
    mac.filter(|&mac| weir_wire::mac::is_unicast(mac))
        .ok_or(format!("{text:?} is not a unicast MAC address, such as 02:00:00:00:00:01"))
}

fn ends(text: &str) -> Result<[IpAddr; 2], String> {
    let ends: [IpAddr; 2] = two(text, |text| text.parse().map_err(|_| format!("{text:?} is not an IP address")))?;
    (ends[0].is_ipv4() == ends[1].is_ipv4()).then_some(ends).ok_or("both must be IPv4, or both IPv6".into())
}

fn time(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    (Duration::from_millis(1)..=LONGEST).contains(&time).then_some(time).ok_or("it must be between 1ms and 30s".into())
}
