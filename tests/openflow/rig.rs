//! A switch with hosts, and the ways to speak OpenFlow to it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use weir_lab::controller::{self, Controller};
use weir_lab::{Host, Lab, Process, Weir, eventually, output_of};

use crate::switch::BINARY;

pub const LISTEN: &str = "--listen ptcp:6653";

pub struct Rig<const HOSTS: usize> {
    pub weir: Weir,
    /// The first is on port 1.
    pub hosts: [Host; HOSTS],
    pub lab: Lab,
}

impl<const HOSTS: usize> Rig<HOSTS> {
    /// With empty tables, listening on port 6653.
    pub fn new() -> Result<Self> {
        Self::start(Lab::new()?, LISTEN)
    }

    /// For a lab in which files or controllers have been made ready.
    pub fn start(lab: Lab, arguments: &str) -> Result<Self> {
        let hosts = (1..=HOSTS as u8).map(|number| lab.host(number)).collect::<Result<Vec<_>>>()?;
        let ports: String = (1..=HOSTS).map(|number| format!(" --port {number}=p{number}")).collect();
        let weir = Weir::start(&lab, BINARY, &format!("{arguments}{ports}"))?;
        Ok(Self { weir, hosts: hosts.try_into().ok().context("the hosts")?, lab })
    }

    /// `ovs-ofctl VERB SWITCH ARGUMENT`, on the switch's own socket. The verb may have options before it.
    pub fn ofctl(&self, verb: &str, argument: &str) -> Result<String> {
        let mut command = self.lab.switch.command("ovs-ofctl");
        command.args(["-O", "OpenFlow13", "--no-names", "--timeout=20"]).args(verb.split(' '));
        let name = self.lab.switch.enter(|| std::fs::metadata("/proc/thread-self/ns/net"))??.ino();
        command.arg(format!("unix:netns-{name}.openflow")).args(Some(argument).filter(|argument| !argument.is_empty()));
        output_of(command.current_dir(self.lab.directory()).env("OVS_RUNDIR", self.lab.directory()))
    }

    pub fn add_flows(&self, flows: &str) -> Result<()> {
        self.lab.write("added.flows", flows)?;
        self.ofctl("add-flows", "added.flows").map(drop)
    }

    /// A further connection to port 6653.
    pub fn connect(&self) -> Result<Controller> {
        Controller::greet(controller::call(&self.lab.switch, 6653)?)
    }
}

/// A path in the repository.
pub fn source(path: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "../..", path].iter().collect()
}

/// A program of the Python environment that `scripts/python-tools` makes, or of the one that `WEIR_PYTHON` is in.
pub fn python_tool(name: &str) -> Result<PathBuf> {
    let python = std::env::var_os("WEIR_PYTHON").map_or_else(|| source("target/python/bin/python"), PathBuf::from);
    let tool = python.with_file_name(name);
    ensure!(tool.exists(), "{} is missing: run scripts/python-tools", tool.display());
    Ok(tool)
}

/// os-ken with an application, once it listens. `modules` is a directory that the application imports from.
pub fn os_ken(lab: &Lab, application: &Path, modules: Option<&Path>) -> Result<Process> {
    let mut manager = lab.switch.command(python_tool("osken-manager")?);
    manager.args(["--ofp-listen-host", "127.0.0.1"]).arg(application).envs(modules.map(|path| ("PYTHONPATH", path)));
    let controller = Process::spawn(manager)?;
    wait_for_controller(lab).with_context(|| controller.output())?;
    Ok(controller)
}

pub fn wait_for_controller(lab: &Lab) -> Result<()> {
    eventually("the controller listens", || Ok(lab.switch.run("ss -Hltn")?.contains(":6653")))
}
