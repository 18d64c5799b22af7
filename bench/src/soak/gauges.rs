//! What a leak would make grow, read between faults.
//!
//! Tables fill during the warm-up, which is longer than the timeouts of all that the traffic leaves in them. The rest of
//! the run is cut in three, and the last third is held against the first.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use super::bpf;
use super::daemon::Daemon;
use super::site::{LOG_DISK, Site};
use crate::machine::field;

const WARM_UP: Duration = Duration::from_secs(5 * 60);
const SHORTEST_RUN: Duration = Duration::from_secs(10 * 60);
/// A large block grows by a huge page of 2 MB at once, and the heap's holes come and go.
const MEMORY_SLACK_KB: u64 = 2 << 10;
const MEMORY_SLACK_PERCENT: u64 = 5;

#[derive(Clone, Copy, PartialEq)]
enum Rule {
    /// It may rise by both kinds of slack.
    Memory,
    /// It may not rise.
    Count,
    /// It only helps to explain the others.
    Unjudged,
}

struct Gauge {
    rule: Rule,
    readings: Vec<(Duration, u64)>,
}

#[derive(Default)]
pub struct Gauges {
    pub bpf: bpf::Objects,
    all: BTreeMap<String, Gauge>,
}

impl Gauges {
    pub fn read(&mut self, time: Duration, site: &Site, daemons: &[Daemon]) -> Result<()> {
        daemons.iter().filter_map(Daemon::id).for_each(|process| self.bpf.note_those_of(process));
        let objects = self.bpf.count_alive();
        let mut note = |name: String, rule, value| {
            self.all.entry(name).or_insert(Gauge { rule, readings: Vec::new() }).readings.push((time, value));
        };
        note("eBPF objects".into(), Rule::Count, objects);
        note("tc filters".into(), Rule::Count, count_filters(site)?);
        note("interfaces".into(), Rule::Count, site.switch().run("ip -oneline link")?.lines().count() as u64);
        note("files".into(), Rule::Count, count_files(&site.path("")));
        for daemon in daemons.iter().filter(|daemon| daemon.is_steady) {
            let (name, process) = (daemon.name, daemon.id().context("a steady daemon is not running")?);
            let status = fs::read_to_string(format!("/proc/{process}/status"))?;
            let number =
                |name| field(&status, name).and_then(|value| value.trim_end_matches(" kB").parse::<u64>().ok());
            // The rest of what is resident is the program's file and the rings, which have a fixed size.
            let memory = number("RssAnon").context("no RssAnon")? + number("VmSwap").unwrap_or(0);
            note(format!("{name} kB"), Rule::Memory, memory);
            note(format!("{name} threads"), Rule::Count, count_threads(process)?);
            note(
                format!("{name} descriptors"),
                Rule::Count,
                fs::read_dir(format!("/proc/{process}/fd"))?.count() as u64,
            );
            if let Some(open) = daemon.status()?["connections"]["open"].as_u64() {
                note(format!("{name} connections"), Rule::Unjudged, open);
            }
        }
        Ok(())
    }

    /// A line for the report, and the failures.
    pub fn judge(&self, length: Duration) -> (String, Vec<String>) {
        if length < SHORTEST_RUN {
            return (format!("not judged in less than {}", humantime::format_duration(SHORTEST_RUN)), Vec::new());
        }
        let (mut parts, mut failures) = (Vec::new(), Vec::new());
        for (name, gauge) in &self.all {
            let Some([early, late]) = gauge.levels(length) else {
                failures.push(format!("{name} was not read often enough"));
                continue;
            };
            parts.push(if early == late { format!("{name} {late}") } else { format!("{name} {early} to {late}") });
            if gauge.rule.is_broken_by(early, late) {
                failures.push(format!("{name} grew from {early} to {late} after the warm-up"));
            }
        }
        (parts.join(", "), failures)
    }

    pub fn to_csv(&self) -> String {
        let mut text = String::from("gauge,seconds,value\n");
        for (name, gauge) in &self.all {
            gauge.readings.iter().for_each(|(time, value)| _ = writeln!(text, "{name},{},{value}", time.as_secs()));
        }
        text
    }
}

impl Gauge {
    /// The least in the first and in the last third after the warm-up. Faults and clients add to it only for a while.
    fn levels(&self, length: Duration) -> Option<[u64; 2]> {
        let third = (length - WARM_UP) / 3;
        let level = |from: Duration| {
            let within = self.readings.iter().filter(|(time, _)| (from..=from + third).contains(time));
            within.map(|&(_, value)| value).min()
        };
        Some([level(WARM_UP)?, level(length - third)?])
    }
}

impl Rule {
    fn is_broken_by(self, early: u64, late: u64) -> bool {
        match self {
            Self::Memory => late > early + MEMORY_SLACK_KB + early * MEMORY_SLACK_PERCENT / 100,
            Self::Count => late > early,
            Self::Unjudged => false,
        }
    }
}

pub fn count_filters(site: &Site) -> Result<u64> {
    let mut script = String::new();
    for port in site.ports() {
        let _ = writeln!(script, "filter show dev {port} ingress\nfilter show dev {port} egress");
    }
    site.write("filters.tc", &script)?;
    let listed = site.switch().run(&format!("tc -batch {}", site.path("filters.tc").display()))?;
    Ok(listed.matches(" handle ").count() as u64)
}

/// But for the API's pool, whose size follows its clients. A call that never ends also keeps a descriptor.
fn count_threads(process: u32) -> Result<u64> {
    let threads = fs::read_dir(format!("/proc/{process}/task"))?.flatten();
    let names = threads.filter_map(|thread| fs::read_to_string(thread.path().join("comm")).ok());
    Ok(names.filter(|name| name != "weir-call\n").count() as u64)
}

/// But for the logs, which rotation bounds and a full disk holds back.
fn count_files(directory: &Path) -> u64 {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten().filter(|entry| entry.file_name() != LOG_DISK);
    entries.map(|entry| 1 + count_files(&entry.path())).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failures(rule: Rule, value: impl Fn(u64) -> u64) -> usize {
        let readings = (0..1200).step_by(10).map(|second| (Duration::from_secs(second), value(second))).collect();
        let gauges = Gauges { all: [("it".into(), Gauge { rule, readings })].into(), ..Gauges::default() };
        gauges.judge(Duration::from_secs(1200)).1.len()
    }

    #[test]
    fn a_slow_leak_fails_and_a_table_that_fills_does_not() {
        assert_eq!(failures(Rule::Memory, |second| 50_000 + 9 * second), 1);
        assert_eq!(failures(Rule::Memory, |second| 50_000 + 100 * second.min(280)), 0);
        assert_eq!(failures(Rule::Count, |second| 40 + second / 600), 1);
        assert_eq!(failures(Rule::Count, |second| 40 + second % 30), 0);
    }
}
