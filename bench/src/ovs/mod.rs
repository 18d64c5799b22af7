//! A private Open vSwitch, with one bridge on the userspace datapath.
//!
//! Its database, sockets and logs are in a lab's directory and its daemons in that lab's namespace, so it never
//! meets an Open vSwitch that the machine may run.

mod dpdk;
mod tuning;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use weir_lab::{Lab, Process, output_of};

pub use dpdk::Dpdk;
pub use tuning::Tuned;

const SWITCH_DAEMON: &str = "/usr/lib/openvswitch-switch-dpdk/ovs-vswitchd-dpdk";
const SCHEMA: &str = "/usr/share/openvswitch/vswitch.ovsschema";

/// The pages that the switch's heap is made of.
#[derive(Clone, Copy)]
pub enum Heap {
    /// Transparent huge pages, as weir has them: its best for speed.
    Fast,
    /// Ordinary pages: its best for size.
    Small,
}

pub struct Ovs<'a> {
    lab: &'a Lab,
    switch: Process,
    _database: Process,
}

impl<'a> Ovs<'a> {
    /// `settings` are `key=value` pairs of `other_config`. The bridge is `br0`, and has no ports and no rules.
    pub fn start(lab: &'a Lab, heap: Heap, settings: &[&str]) -> Result<Self> {
        ensure!(Path::new(SWITCH_DAEMON).exists(), "{SWITCH_DAEMON} is missing: install openvswitch-switch-dpdk");
        for leftover in ["conf.db", "db.sock", "source.pcap"] {
            // An earlier switch in this lab may have left it.
            let _ = fs::remove_file(lab.directory().join(leftover));
        }
        output_of(&mut command(lab, &format!("ovsdb-tool create conf.db {SCHEMA}")))?;
        let database = Process::spawn(command(lab, "ovsdb-server conf.db --remote=punix:db.sock"))?;
        weir_lab::wait_until("the database listens", || lab.directory().join("db.sock").exists())?;
        let mut configure = command(lab, "ovs-vsctl --retry --timeout=20 --no-wait init");
        for setting in settings {
            configure.args(["--", "set", "Open_vSwitch", "."]).arg(format!("other_config:{setting}"));
        }
        output_of(&mut configure)?;

        let mut daemon = command(lab, &format!("{SWITCH_DAEMON} --unixctl=./control -vsyslog:off"));
        if let Heap::Fast = heap {
            daemon.env("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1");
        }
        let ovs = Self { lab, switch: Process::spawn(daemon)?, _database: database };
        ovs.vsctl("add-br br0 -- set Bridge br0 datapath_type=netdev fail_mode=secure")?;
        Ok(ovs)
    }

    /// `columns` are those of the port's `Interface` record.
    pub fn add_port(&self, number: u32, name: &str, columns: &str) -> Result<()> {
        self.vsctl(&format!("add-port br0 {name} -- set Interface {name} ofport_request={number} {columns}"))?;
        let error = self.vsctl(&format!("get Interface {name} error"))?;
        ensure!(error.trim() == "[]", "Open vSwitch cannot open its port {name}: {error}{}", self.last_words());
        Ok(())
    }

    /// Adds a file's rules in one transaction.
    pub fn add_flows(&self, flows: &Path) -> Result<()> {
        output_of(command(self.lab, "ovs-ofctl --timeout=120 --bundle add-flows br0").arg(flows)).map(drop)
    }

    /// Fails unless the bridge has one rule for each line of the file.
    pub fn expect_flows(&self, flows: &Path) -> Result<()> {
        let wanted = fs::read_to_string(flows)?.lines().count() as u64;
        let loaded = number_after(&self.ofctl("dump-aggregate br0")?, "flow_count=")?;
        ensure!(loaded == wanted, "Open vSwitch has {loaded} rules instead of {wanted}");
        Ok(())
    }

    pub fn ofctl(&self, arguments: &str) -> Result<String> {
        self.tool("ovs-ofctl", arguments)
    }

    pub fn vsctl(&self, arguments: &str) -> Result<String> {
        self.tool("ovs-vsctl", arguments)
    }

    fn appctl(&self, arguments: &str) -> Result<String> {
        self.tool("ovs-appctl", &format!("--target={} {arguments}", self.lab.directory().join("control").display()))
    }

    fn tool(&self, tool: &str, arguments: &str) -> Result<String> {
        output_of(&mut command(self.lab, &format!("{tool} --timeout=30 {arguments}")))
            .with_context(|| format!("Open vSwitch does not obey{}", self.last_words()))
    }

    fn last_words(&self) -> String {
        let log = self.switch.output();
        let complaints = log.lines().filter(|line| ["|ERR|", "|EMER|"].iter().any(|level| line.contains(level)));
        complaints.take(5).flat_map(|line| ["\n  ", line]).collect()
    }
}

/// A command line, split at white space, that finds all of its files in the lab's directory.
fn command(lab: &Lab, line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = lab.switch.command(words.next().unwrap_or_default());
    let places = ["OVS_RUNDIR", "OVS_LOGDIR", "OVS_DBDIR", "OVS_SYSCONFDIR", "RUNTIME_DIRECTORY"];
    command.args(words).current_dir(lab.directory()).envs(places.map(|place| (place, lab.directory())));
    command
}

fn number_after(text: &str, label: &str) -> Result<u64> {
    let number = |(_, rest): (_, &str)| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    text.split_once(label).and_then(number).with_context(|| format!("no number after {label:?} in {text:?}"))
}
