//! The thread that starts a site's daemons, deals the faults, and sees that traffic recovers from each.
//!
//! Faults come from a shuffled deck that has each kind once. A full disk stays full through the next fault.

mod kinds;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail, ensure};
use weir_lab::output_of;

pub use self::kinds::Fault;
use super::daemon::Daemon;
use super::gauges::{Gauges, count_filters};
use super::plan::{self, POLICY_FILE, SIGNATURE_FILE};
use super::probes::Probe;
use super::site::TRUNKS;
use super::traffic::Flow;
use super::trial::Scene;
use super::weather::{GLANCE, Harm, PATIENCE};
use crate::rig::Rig;

const BETWEEN_READINGS: Duration = Duration::from_secs(5);

pub struct Conductor<'a> {
    pub daemons: Vec<Daemon>,
    pub gauges: Gauges,
    pub struck: BTreeMap<Fault, u32>,
    pub lasted: Duration,
    scene: &'a Scene,
    rig: &'a Rig,
    random: fastrand::Rng,
    journal: File,
    kinds: Vec<Fault>,
    deck: Vec<Fault>,
    /// Of the policy's file.
    revision: u32,
    full_disks: Vec<&'static str>,
}

impl<'a> Conductor<'a> {
    pub fn new(scene: &'a Scene, rig: &'a Rig, kinds: Vec<Fault>, seed: u64, journal: File) -> Self {
        let (daemons, random) = (scene.site.daemons(), fastrand::Rng::with_seed(seed));
        let (gauges, struck, lasted, deck, revision, full_disks) = Default::default();
        Self { daemons, gauges, struck, lasted, scene, rig, random, journal, kinds, deck, revision, full_disks }
    }

    /// Shows that every probe is seen when nothing stops it, and then puts the real policy in force.
    pub fn begin(&mut self) -> Result<()> {
        let Scene { site, weather, probes, .. } = self.scene;
        weather.excuse(Harm::AllConnections);
        self.await_probes("before weir runs", Probe::is_for_machine)?;
        site.write(POLICY_FILE, &plan::open_policy(self.is_fabric()))?;
        site.write(SIGNATURE_FILE, &plan::signatures(0))?;
        self.daemons.iter_mut().try_for_each(|daemon| daemon.start(&site.network))?;
        // A fabric locates a host by what it sends.
        site.server.run("ip link set eth0 down")?;
        site.server.run("ip link set eth0 up")?;
        self.await_probes("under a policy that allows everything", |probe| !probe.is_for_machine())?;
        site.write(POLICY_FILE, &plan::policy(self.is_fabric(), 0))?;
        self.command("reload", 0)?;
        probes.deny(true);
        Ok(())
    }

    /// Goes on past the time until each kind of fault has struck.
    pub fn strike_for(&mut self, duration: Duration) -> Result<()> {
        let (began, mut next_reading) = (Instant::now(), Duration::ZERO);
        self.recover()?;
        while self.lasted < duration || self.struck.len() < self.kinds.len() {
            self.strike_next()?;
            self.lasted = began.elapsed();
            if self.lasted >= next_reading {
                self.gauges.read(self.lasted, &self.scene.site, &self.daemons)?;
                next_reading = self.lasted + BETWEEN_READINGS;
            }
        }
        self.confirm_work()
    }

    /// Stops the daemons, which must leave nothing in the kernel.
    pub fn finish(&mut self) -> Result<()> {
        ensure!(self.gauges.bpf.count_alive() > 0 && count_filters(&self.scene.site)? > 0, "the gauges see no eBPF");
        for index in 0..self.daemons.len() {
            self.command("stop", index)?;
            self.daemons[index].await_exit(false)?;
        }
        ensure!(count_filters(&self.scene.site)? == 0, "tc filters are left after `weir stop`");
        weir_lab::wait_until("the eBPF objects are gone", || self.gauges.bpf.count_alive() == 0)
    }

    fn strike_next(&mut self) -> Result<()> {
        self.pause(200..2000)?;
        // So that a loss in the calm is not put down to the coming fault.
        self.await_flows(|_| true)?;
        if self.deck.is_empty() {
            self.deck.clone_from(&self.kinds);
            self.random.shuffle(&mut self.deck);
        }
        let Some(fault) = self.deck.pop() else { bail!("the site has no faults") };
        self.note(format_args!("{fault:?}"));
        self.strike(fault).and_then(|()| self.recover()).map_err(|error| error.context(format!("{fault:?}")))?;
        *self.struck.entry(fault).or_default() += 1;
        Ok(())
    }

    /// Waits until all is as it was. From then on nothing may be lost.
    fn recover(&mut self) -> Result<()> {
        self.await_fabric()?;
        // In a fabric the machine is cut off from its ports, even for control probes.
        let is_fabric = self.is_fabric();
        self.await_probes("as a control", |probe| probe.is_control() && !(is_fabric && probe.is_for_machine()))?;
        self.await_flows(|_| true)?;
        self.scene.weather.calm();
        self.note(format_args!("recovered"));
        Ok(())
    }

    /// The traffic has reached the parts that it is meant for.
    fn confirm_work(&self) -> Result<()> {
        ensure!(self.scene.api_answers.load(Relaxed) > 0, "no client of the API got an answer");
        // The forged probes copy these.
        self.await_kernel(plan::port::NUMBERED)?;
        self.wait("each signature and detector has raised an alert", || {
            let alerts = self.daemons[0].get("/v1/alerts")?;
            Ok(plan::ALERTS.iter().all(|alert| alerts.contains(alert)))
        })?;
        self.switches().try_for_each(|index| {
            self.wait("the kernel and both workers have forwarded", || {
                let status = self.daemons[index].status()?;
                let counters = ["/kernel/forwarded", "/workers/0/packets", "/workers/1/packets"];
                Ok(counters.iter().all(|counter| status.pointer(counter).and_then(|count| count.as_u64()) > Some(0)))
            })
        })
    }

    fn await_fabric(&self) -> Result<()> {
        self.wait("the fabric is in step, with all its links", || {
            let is_whole = |status: serde_json::Value| status["in_step"] == true && status["links"] == TRUNKS.len();
            Ok(!self.is_fabric() || is_whole(self.daemons[0].status()?))
        })
    }

    /// Two exchanges, since the first may have begun earlier.
    fn await_flows(&self, is_wanted: impl Fn(&Flow) -> bool) -> Result<()> {
        let flows = self.scene.flows.iter().filter(|flow| is_wanted(flow));
        let goals = Vec::from_iter(flows.map(|flow| (flow, flow.exchanges.load(Relaxed) + 2)));
        goals.iter().try_for_each(|(flow, goal)| {
            self.wait(&format!("{flow} makes progress"), || Ok(flow.exchanges.load(Relaxed) >= *goal))
        })
    }

    fn await_probes(&self, when: &str, is_wanted: impl Fn(&Probe) -> bool) -> Result<()> {
        let probes = &self.scene.probes;
        let mut wanted = probes.counts().into_iter().enumerate().filter(|(_, (probe, _))| is_wanted(probe));
        wanted.try_for_each(|(index, (probe, before))| {
            self.wait(&format!("{probe} is seen {when}"), || Ok(probes.counts()[index].1.arrived > before.arrived))
        })
    }

    fn wait(&self, what: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
        let began = Instant::now();
        loop {
            self.check()?;
            if condition()? {
                return Ok(());
            }
            // Longer than a flow waits, which can say more of what is missing.
            ensure!(began.elapsed() < PATIENCE + 10 * GLANCE, "gave up waiting until {what}");
            thread::sleep(GLANCE);
        }
    }

    fn pause(&mut self, milliseconds: Range<u64>) -> Result<()> {
        thread::sleep(Duration::from_millis(self.random.u64(milliseconds)));
        self.check()
    }

    fn check(&self) -> Result<()> {
        ensure!(!self.rig.interrupted(), "interrupted");
        ensure!(!self.scene.weather.is_over(), "another thread has failed");
        self.daemons.iter().try_for_each(Daemon::check)
    }

    fn command(&self, verb: &str, daemon: usize) -> Result<String> {
        output_of(&mut self.scene.site.network.command(&format!("{verb} --name {}", self.daemons[daemon].name)))
    }

    fn is_fabric(&self) -> bool {
        self.scene.site.kind.is_fabric()
    }

    /// Their places among the daemons.
    fn switches(&self) -> Range<usize> {
        usize::from(self.is_fabric())..self.daemons.len()
    }

    fn note(&self, what: std::fmt::Arguments) {
        let _ = writeln!(&self.journal, "{} {what}", humantime::format_rfc3339_millis(SystemTime::now()));
    }
}
