//! One site's run, from its first packet to its report.

use std::fmt::Write;
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use super::faults::{Conductor, Fault};
use super::probes::Probes;
use super::site::{Kind, LOG_DISK, Site};
use super::traffic::Flow;
use super::visitors;
use super::weather::Weather;
use crate::rig::Rig;

pub struct Trial<'a> {
    pub rig: &'a Rig,
    pub kind: Kind,
    pub faults: Vec<Fault>,
    pub seed: u64,
    pub duration: Duration,
    pub logs: PathBuf,
}

/// What a site's threads share.
pub struct Scene {
    pub site: Site,
    pub weather: Weather,
    pub flows: Vec<Flow>,
    pub probes: Probes,
    pub api_answers: AtomicU64,
}

pub struct Report {
    pub text: String,
    pub failures: Vec<String>,
}

impl Trial<'_> {
    pub fn run(&self) -> Result<Report> {
        fs::create_dir_all(&self.logs)?;
        let scene = Scene {
            site: Site::new(self.kind, &self.rig.weir.path)?,
            weather: Weather::default(),
            flows: Flow::all(!self.kind.is_fabric()),
            probes: Probes::new(),
            api_answers: AtomicU64::new(0),
        };
        let Scene { site, weather, flows, probes, api_answers } = &scene;
        let seed = self.seed ^ (self.kind as u64) << 32;
        let journal = File::create(self.logs.join("journal"))?;
        let mut conductor = Conductor::new(&scene, self.rig, self.faults.clone(), seed, journal);
        let sockets = Vec::from_iter(conductor.daemons.iter().map(|it| (it.socket.clone(), it.name != "controller")));
        let judge = |outcome: Result<()>| outcome.unwrap_or_else(|error| weather.fail(&error));

        thread::scope(|scope| {
            scope.spawn(|| judge(probes.run(site, weather, seed)));
            judge(conductor.begin().and_then(|()| {
                flows.iter().for_each(|flow| _ = scope.spawn(|| judge(flow.run(site, weather))));
                scope.spawn(|| judge(visitors::run(&sockets, api_answers, weather, seed)));
                conductor.strike_for(self.duration)
            }));
            weather.end();
        });
        match weather.failure() {
            Some(failure) => {
                eprintln!("{}: {failure}", self.kind);
                self.keep_evidence(&conductor, site)?;
            }
            None => judge(conductor.finish()),
        }
        for daemon in &conductor.daemons {
            let printed = daemon.printed();
            if let Some(line) = printed.lines().find(|line| line.contains("panicked")) {
                weather.fail(&anyhow::anyhow!("{}: {line}", daemon.name));
            }
            fs::write(self.logs.join(format!("{}.log", daemon.name)), printed)?;
        }
        fs::write(self.logs.join("gauges.csv"), conductor.gauges.to_csv())?;
        Ok(self.report(&scene, &conductor))
    }

    fn keep_evidence(&self, conductor: &Conductor, site: &Site) -> Result<()> {
        for daemon in &conductor.daemons {
            let name = daemon.name;
            // A daemon may be dead, and is not asked twice if it hangs.
            let _ =
                fs::copy(site.path(LOG_DISK).join(format!("{name}.json")), self.logs.join(format!("{name}.events")));
            let Ok(status) = daemon.get("/v1/status") else { continue };
            fs::write(self.logs.join(format!("{name}.status")), status)?;
            if let Ok(connections) = site.network.ask(name, "connections") {
                fs::write(self.logs.join(format!("{name}.connections")), connections.to_string())?;
            }
        }
        Ok(())
    }

    fn report(&self, scene: &Scene, conductor: &Conductor) -> Report {
        let sum =
            |counter: fn(&Flow) -> &AtomicU64| scene.flows.iter().map(|it| counter(it).load(Relaxed)).sum::<u64>();
        let counts = scene.probes.counts();
        let denied = counts.iter().filter(|(probe, _)| !probe.is_control() && !probe.is_revocable());
        let faults = conductor.struck.iter().map(|(fault, times)| format!("{fault:?} {times}"));
        let (growth, mut failures) = conductor.gauges.judge(conductor.lasted);
        failures.splice(..0, scene.weather.failure().cloned());

        let mut text = format!("{}, {} s\n", self.kind, conductor.lasted.as_secs());
        let mut line = |name: &str, value: String| _ = writeln!(text, "  {name:10}{value}");
        line("faults", Vec::from_iter(faults).join(", "));
        line("probes", format!("{} denied ones sent", denied.map(|(_, count)| count.sent).sum::<u64>()));
        let (exchanges, megabytes) = (sum(|flow| &flow.exchanges), sum(|flow| &flow.bytes) / 1_000_000);
        let (excused, answers) = (sum(|flow| &flow.excused), scene.api_answers.load(Relaxed));
        line(
            "traffic",
            format!("{exchanges} exchanges, {megabytes} MB, {excused} lost to outages; {answers} API answers"),
        );
        line("growth", growth);
        Report { text, failures }
    }
}
