//! A private Open vSwitch.
//!
//! Its database, sockets and logs are in a lab's directory and its daemons in that lab's namespace, so it never
//! meets an Open vSwitch that the machine may run.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{Lab, Namespace, Process, output_of, wait_until};

pub struct Ovs {
    pub switch: Process,
    _database: Process,
    place: Place,
}

struct Place {
    namespace: Namespace,
    directory: PathBuf,
}

impl Ovs {
    /// It has no bridge yet. `daemon` is the command line of its `ovs-vswitchd`, which may begin with `env`. `settings` are
    /// `key=value` pairs of `other_config`.
    pub fn start(lab: &Lab, daemon: &str, settings: &[&str]) -> Result<Self> {
        let place = Place { namespace: lab.switch.clone(), directory: lab.directory().into() };
        for leftover in ["conf.db", "db.sock"] {
            // An earlier switch in this lab may have left it.
            let _ = std::fs::remove_file(lab.directory().join(leftover));
        }
        output_of(&mut place.command("ovsdb-tool create conf.db"))?;
        let database = Process::spawn(place.command("ovsdb-server conf.db --remote=punix:db.sock"))?;
        let mut configure = place.command("ovs-vsctl --no-wait init");
        for setting in settings {
            configure.args(["--", "set", "Open_vSwitch", "."]).arg(format!("other_config:{setting}"));
        }
        wait_until("the database listens", || output_of(&mut place.command("ovs-vsctl --no-wait init")).is_ok())?;
        output_of(&mut configure)?;
        let switch = Process::spawn(place.command(&format!("{daemon} --pidfile -vsyslog:off")))?;
        Ok(Self { switch, _database: database, place })
    }

    /// On the userspace datapath, with no ports and no rules.
    pub fn add_bridge(&self, name: &str, columns: &str) -> Result<()> {
        self.vsctl(&format!("add-br {name} -- set Bridge {name} datapath_type=netdev fail_mode=secure {columns}"))
            .map(drop)
    }

    /// `columns` are those of the port's `Interface` record.
    pub fn add_port(&self, bridge: &str, number: u32, name: &str, columns: &str) -> Result<()> {
        self.vsctl(&format!("add-port {bridge} {name} -- set Interface {name} ofport_request={number} {columns}"))?;
        let error = self.vsctl(&format!("get Interface {name} error"))?;
        ensure!(error.trim() == "[]", "Open vSwitch cannot open its port {name}: {error}{}", self.last_words());
        Ok(())
    }

    pub fn ofctl(&self, arguments: &str) -> Result<String> {
        self.tool("ovs-ofctl", arguments)
    }

    pub fn vsctl(&self, arguments: &str) -> Result<String> {
        self.tool("ovs-vsctl", arguments)
    }

    pub fn appctl(&self, arguments: &str) -> Result<String> {
        self.tool("ovs-appctl", arguments)
    }

    /// A command line, split at white space, that finds this switch.
    pub fn command(&self, line: &str) -> Command {
        self.place.command(line)
    }

    fn tool(&self, tool: &str, arguments: &str) -> Result<String> {
        output_of(&mut self.command(&format!("{tool} --timeout=60 {arguments}")))
            .with_context(|| format!("Open vSwitch does not obey{}", self.last_words()))
    }

    fn last_words(&self) -> String {
        let log = self.switch.output();
        let complaints = log.lines().filter(|line| ["|ERR|", "|EMER|"].iter().any(|level| line.contains(level)));
        complaints.take(5).flat_map(|line| ["\n  ", line]).collect()
    }
}

impl Place {
    fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = self.namespace.command(words.next().unwrap_or_default());
        let places = ["OVS_RUNDIR", "OVS_LOGDIR", "OVS_DBDIR", "OVS_SYSCONFDIR", "RUNTIME_DIRECTORY"];
        command.args(words).current_dir(&self.directory).envs(places.map(|place| (place, &self.directory)));
        command
    }
}
