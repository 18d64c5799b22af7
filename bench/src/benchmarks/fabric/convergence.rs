//! The time from `weir reload` until the last of 200 emulated switches has the new policy.
//!
//! They make a leaf-spine network, and every other one is a weir switch. The controller finds the links by LLDP and the
//! hosts by their first frames. Each change moves every rule, gives every group another member, and changes `non_ip`,
//! which stock switches have in their tables too.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use weir_controller::tables::SOURCES;
use weir_lab::controller::call;
use weir_lab::{Network, output_of};
use weir_wire::build;

use super::emulator::Switch;
use crate::benchmarks::load::timed;
use crate::report::{Figure, Series, Target};
use crate::rig::Rig;
use crate::workloads::campus::Campus;

const SWITCHES: usize = 200;
const SPINES: usize = 4;
const LEAVES: usize = SWITCHES - SPINES;
const HOSTS: usize = 10_000;
const RULES: usize = 1_000;
/// After so long without a change, no more is to come.
const QUIET: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(300);

struct Site<'a> {
    rig: &'a Rig,
    network: &'a Network,
    switches: &'a [Switch],
    threads: &'a [ScopedJoinHandle<'a, Result<()>>],
}

pub fn run(rig: &Rig) -> Result<Figure> {
    let (network, switches, mut campus) = (Network::new(&rig.weir.path)?, switches(), Campus::generate(HOSTS, RULES));
    network.lab.write("weir.yaml", policy(&campus, 0))?;
    let _controller = network.controller(1, "weir.yaml")?;
    let streams: Vec<_> = switches.iter().map(|_| call(&network.lab.switch, 6653)).collect::<Result<_>>()?;
    switches.iter().zip(&streams).try_for_each(|(switch, stream)| switch.plug_in(stream))?;
    let [ours, alone] = thread::scope(|scope| {
        let all = &switches;
        let threads =
            Vec::from_iter(all.iter().zip(streams).map(|(one, stream)| scope.spawn(move || one.serve(stream, all))));
        let (site, mut edition) = (Site { rig, network: &network, switches: all, threads: &threads }, 0);
        let mut change = || {
            campus.revise();
            edition += 1;
            site.change(&policy(&campus, edition))
        };
        let mut compile = || timed(|| output_of(&mut network.command("compile weir.yaml")).map(drop));
        let samples = site.populate().and_then(|()| rig.interleave([&mut change, &mut compile]));
        let ended = threads.iter().position(ScopedJoinHandle::is_finished);
        all.iter().for_each(Switch::hang_up);
        match ended.and_then(|at| threads.into_iter().nth(at)?.join().ok()?.err()) {
            Some(cause) => Err(cause),
            None => samples,
        }
    })?;
    let title = format!("A change of {RULES} rules reaches {SWITCHES} switches with {HOSTS} hosts");
    Ok(Figure::new(title, "s", ours, Series::new("`weir compile` alone", alone), Target::AtMost(5.0)))
}

fn hosts_at(leaf: usize) -> usize {
    (leaf..HOSTS).step_by(LEAVES).count()
}

/// The leaves come first. Their first ports lead to the spines.
fn switches() -> Vec<Switch> {
    let switch = |at: usize| {
        let (peers, own, hosts) =
            if at < LEAVES { (LEAVES..SWITCHES, at, hosts_at(at)) } else { (0..LEAVES, at - LEAVES, 0) };
        let links: BTreeMap<_, _> = (1..).zip(peers.map(|peer| (peer, own as u32 + 1))).collect();
        let ports = links.keys().map(|port| format!("link{port}")).chain((0..hosts).map(|nth| format!("host{nth}")));
        Switch::new(at as u64 + 1, at.is_multiple_of(2), ports.collect(), links)
    };
    (0..SWITCHES).map(switch).collect()
}

fn policy(campus: &Campus, edition: usize) -> String {
    let members: String = (1..=SWITCHES).map(|dpid| format!("    s{dpid}: {{ dpid: '{dpid:x}' }}\n")).collect();
    let ports = "ports:\n  hosts: { interface: 'host*', vlan: 10 }\n";
    campus.policy_with(&format!("non_ip: {}\nfabric:\n  switches:\n{members}{ports}", 0x88b5 + edition % 2), 9)
}

impl Site<'_> {
    /// Has the hosts speak until they have been located, and every switch has its way to them.
    fn populate(&self) -> Result<()> {
        self.wait("the links have been found", || {
            Ok(self.is_quiet() && self.network.ask("c1", "status")?["links"] == LEAVES * SPINES)
        })?;
        let sources = |leaf: &Switch| leaf.tables().sums.get(&SOURCES).map_or(0, |&(count, _)| count);
        let before: Vec<_> = self.switches.iter().map(sources).collect();
        self.wait("the hosts have been located", || {
            let leaves = self.switches.iter().enumerate().take(LEAVES);
            let lacking: Vec<_> = leaves.filter(|&(at, leaf)| sources(leaf) < before[at] + hosts_at(at)).collect();
            for &(at, leaf) in lacking.iter().filter(|_| self.is_quiet()) {
                for nth in 0..hosts_at(at) as u8 {
                    let host = ([2, 0, 0, 0, at as u8, nth], Ipv4Addr::new(198, 18, at as u8, nth + 1));
                    leaf.packet_in(SOURCES, SPINES as u32 + 1 + u32::from(nth), build::arp(1, host, ([0; 6], host.1)))?;
                }
            }
            thread::sleep(QUIET / 2);
            Ok(lacking.is_empty() && self.is_quiet())
        })?;
        let least = self.switches.iter().map(|switch| switch.tables().flows()).min();
        ensure!(least >= Some(HOSTS), "a switch has only {least:?} flows");
        Ok(())
    }

    fn change(&self, policy: &str) -> Result<f64> {
        self.network.lab.write("weir.yaml", policy)?;
        let (table, count) = self.rules_table()?;
        let rules = || {
            let weirs = self.switches[..LEAVES].iter().filter(|leaf| leaf.is_weir);
            BTreeSet::from_iter(weirs.map(|leaf| leaf.tables().sums.get(&table).copied().unwrap_or_default()))
        };
        let (before, began) = (rules(), Instant::now());
        self.network.ask("c1", "reload")?;
        let has_changed = |leaf: &Switch| leaf.tables().changed > Some(began);
        self.wait("every leaf has changed", || Ok(self.switches[..LEAVES].iter().all(has_changed) && self.is_quiet()))?;
        let after = rules();
        let is_right = after.len() == 1 && after != before && after.iter().all(|&(flows, _)| flows == count);
        ensure!(is_right, "the weir switches have {after:?} in table {table}, where the policy has {count} flows");
        let status = self.network.ask("c1", "status")?;
        let is_whole = status["in_step"] == true && status["hosts"] == HOSTS && status["links"] == LEAVES * SPINES;
        ensure!(
            is_whole,
            "the controller has {} hosts and {} links, or is out of step",
            status["hosts"],
            status["links"]
        );
        Ok((self.last_change().context("nothing has changed")? - began).as_secs_f64())
    }

    /// The table that has the rules, and how many flows `weir compile` gives it.
    fn rules_table(&self) -> Result<(u8, usize)> {
        let compiled: Value = serde_json::from_str(&output_of(&mut self.network.command("compile weir.yaml --json"))?)?;
        let texts = || compiled["flows"].as_array().into_iter().flatten().filter_map(|flow| flow["text"].as_str());
        let table_of = |text: &str| text.strip_prefix("table=")?.split_once(',')?.0.parse().ok();
        let table =
            texts().find(|text| text.contains("rule=probe")).and_then(table_of).context("no flow has the probe")?;
        Ok((table, texts().filter(|text| table_of(text) == Some(table)).count()))
    }

    fn last_change(&self) -> Option<Instant> {
        self.switches.iter().filter_map(|switch| switch.tables().changed).max()
    }

    fn is_quiet(&self) -> bool {
        self.last_change().is_some_and(|last| last.elapsed() >= QUIET)
    }

    fn wait(&self, what: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
        let began = Instant::now();
        while !condition()? {
            ensure!(!self.rig.interrupted(), "interrupted");
            ensure!(!self.threads.iter().any(ScopedJoinHandle::is_finished), "a switch has lost its controller");
            ensure!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
            thread::sleep(QUIET / 20);
        }
        Ok(())
    }
}
