//! The lab of the fabric demo. examples/demo/fabric.yaml has the same names, ids and addresses.

use anyhow::{Context, Result};
use serde_json::Value;
use weir_lab::{Etcd, Network, Process, output_of, read_events};

use crate::demo::hosts::Hosts;
use crate::demo::network::{DB, Host, INTRUDER, LAPTOP, WEB};
use crate::demo::{Interrupt, Rules};

pub const HELPER: Host = Host(5);
pub const BACKUP: Host = Host(6);
pub const CLERK: Host = Host(7);
pub const KIOSK: Host = Host(8);

/// In the order of their numbers.
const SEATS: [(Host, &str); 8] = [
    (LAPTOP, "leaf1"),
    (WEB, "leaf2"),
    (DB, "leaf4"),
    (INTRUDER, "leaf1"),
    (HELPER, "leaf2"),
    (BACKUP, "leaf3"),
    (CLERK, "leaf4"),
    (KIOSK, "leaf4"),
];
const LEAVES: [&str; 4] = ["leaf1", "leaf2", "leaf3", "leaf4"];
const SPINES: [&str; 2] = ["spine1", "spine2"];
/// The engine has one too.
pub const LINKS: usize = LEAVES.len() * SPINES.len() + 1;
const CONTROLLERS: u16 = 3;

pub struct Campus {
    pub hosts: Hosts,
    /// Each with its name.
    pub controllers: Vec<(String, Process)>,
    _etcd: Etcd,
    pub network: Network,
}

impl Campus {
    pub fn start(rules: &Rules, interrupt: &Interrupt) -> Result<Self> {
        let mut network = Network::new(std::env::current_exe()?)?;
        network.weir("spine1", 0xa1, "").stock("spine2", 0xa2).weir("leaf1", 1, "").weir("leaf2", 2, "");
        network.stock("leaf3", 3).stock("leaf4", 4).weir("engine", 0xe1, "").link("leaf3", "engine")?;
        for (leaf, spine) in LEAVES.into_iter().flat_map(|leaf| SPINES.map(|spine| (leaf, spine))) {
            network.link(leaf, spine)?;
        }
        let hosts = SEATS.into_iter().map(|(host, leaf)| network.host(host.0, leaf)).collect::<Result<_>>()?;
        let etcd = Etcd::on_loopback(&network.lab, 3, "")?;
        // Its own path may hold blanks.
        std::os::unix::fs::symlink(rules.path(), network.lab.directory().join("weir.yaml"))?;
        let mut controllers = Vec::new();
        for number in 1..=CONTROLLERS {
            interrupt.check()?;
            let arguments = format!("weir.yaml --etcd {} --events c{number}.json", etcd.urls());
            controllers.push((format!("c{number}"), network.controller(number, &arguments)?));
        }
        network.start(CONTROLLERS)?;
        Ok(Self { hosts: Hosts::new(hosts, interrupt), controllers, _etcd: etcd, network })
    }

    /// Its name, its process and its status, if there is one.
    pub fn master(&self) -> Option<(&str, &Process, Value)> {
        self.controllers.iter().find_map(|(name, process)| {
            let status = self.network.ask(name, "status").ok()?;
            (status["role"] == "master").then_some((name.as_str(), process, status))
        })
    }

    /// A command for the master, as it is typed, and what it prints.
    pub fn listing(&self, arguments: &str) -> Result<(String, String)> {
        let arguments = format!("{arguments} --name {}", self.master().context("no controller is the master")?.0);
        Ok((format!("weir {arguments}"), output_of(&mut self.network.command(&arguments))?))
    }

    /// The first that any controller has written, among those that are wanted.
    pub fn event(&self, is_wanted: impl Fn(&Value) -> bool) -> Result<Option<Value>> {
        let mut all = Vec::new();
        for (name, _) in &self.controllers {
            all.extend(read_events(&self.network.lab.directory().join(format!("{name}.json")))?);
        }
        Ok(all.into_iter().find(is_wanted))
    }

    /// The flows of an Open vSwitch that are within this match.
    pub fn flows(&self, switch: &str, matching: &str) -> Result<String> {
        self.network.ovs()?.ofctl(&format!("-O OpenFlow13 --no-stats --no-names dump-flows {switch} {matching}"))
    }

    /// What has been sent to the engine so far, by Open vSwitch's own count.
    pub fn bytes_to_engine(&self) -> Result<u64> {
        let counters = self.network.ovs()?.ofctl("-O OpenFlow13 dump-ports leaf3 leaf3-engine")?;
        let bytes = counters.split_once("tx pkts=").and_then(|(_, sent)| sent.split_once("bytes="));
        let bytes = bytes.and_then(|(_, rest)| rest.split(',').next()?.parse().ok());
        bytes.with_context(|| format!("Open vSwitch shows no counter: {counters}"))
    }
}
