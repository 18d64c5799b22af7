//! A lab of many switches, for `weir controller`.
//!
//! The switches and the controllers share one namespace, and reach each other on its loopback. Each host has its own.
//!
//! ```no_run
//! # fn main() -> anyhow::Result<()> {
//! let mut network = weir_lab::Network::new("target/release/weir")?;
//! network.weir("left", 1, "").stock("right", 2).link("left", "right")?;
//! let (client, server) = (network.host(1, "left")?, network.host(2, "right")?);
//! let _controller = network.controller(1, "weir.yaml")?;
//! network.start(1)?;
//! # Ok(()) }
//! ```

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{Host, Lab, Ovs, Process, READY, output_of};

const FIRST_CONTROLLER_PORT: u16 = 6653;

pub struct Network {
    /// The weir switches that have been started, by their names.
    pub weirs: BTreeMap<String, Process>,
    ovs: Option<Ovs>,
    pub lab: Lab,
    binary: PathBuf,
    switches: BTreeMap<String, Switch>,
    controllers: u16,
}

struct Switch {
    dpid: u64,
    /// Further ones of `weir run`. None for Open vSwitch.
    options: Option<String>,
    /// Its ports, which are numbered from 1.
    interfaces: Vec<String>,
}

impl Network {
    pub fn new(binary: impl AsRef<Path>) -> Result<Self> {
        let lab = Lab::new()?;
        // The namespace's own stack would speak on every link.
        lab.switch.sysctl("net.ipv6.conf.default.disable_ipv6", "1")?;
        let (weirs, switches) = Default::default();
        Ok(Self { weirs, ovs: None, lab, binary: std::path::absolute(binary)?, switches, controllers: 0 })
    }

    /// A weir switch, or an engine. A name has at most six letters.
    pub fn weir(&mut self, name: &str, dpid: u64, options: &str) -> &mut Self {
        self.switches.insert(name.into(), Switch { dpid, options: Some(options.into()), interfaces: Vec::new() });
        self
    }

    /// A bridge of Open vSwitch.
    pub fn stock(&mut self, name: &str, dpid: u64) -> &mut Self {
        self.switches.insert(name.into(), Switch { dpid, options: None, interfaces: Vec::new() });
        self
    }

    /// Its ends are the interfaces `ONE-OTHER` and `OTHER-ONE`, and those of a second link end in `+`.
    pub fn link(&mut self, one: &str, other: &str) -> Result<&mut Self> {
        let mut ends = [format!("{one}-{other}"), format!("{other}-{one}")];
        while self.switch(one)?.interfaces.contains(&ends[0]) {
            ends.iter_mut().for_each(|end| end.push('+'));
        }
        self.lab.switch.connect(&ends[0], &self.lab.switch, &ends[1])?;
        for (own, far, end) in [(one, other, &ends[0]), (other, one, &ends[1])] {
            if self.is_stock(far)? {
                self.lab.switch.run(&finishing(end))?;
            }
            self.switch(own)?.interfaces.push(end.clone());
        }
        Ok(self)
    }

    /// Host N, as [`Lab::host`] makes it, at the switch's interface `pN`.
    pub fn host(&mut self, number: u8, switch: &str) -> Result<Host> {
        let host = self.lab.host(number)?;
        if self.is_stock(switch)? {
            host.run(&finishing("eth0"))?;
        }
        self.switch(switch)?.interfaces.push(format!("p{number}"));
        Ok(host)
    }

    /// Starts controller N, from 1, under the name `cN`, and waits until it is ready.
    pub fn controller(&self, number: u16, arguments: &str) -> Result<Process> {
        let port = FIRST_CONTROLLER_PORT + number - 1;
        let line = format!("controller {arguments} --name c{number} --listen ptcp:{port}");
        Process::start(self.command(&line), READY)
    }

    /// Starts the switches, each of which calls that many controllers.
    pub fn start(&mut self, controllers: u16) -> Result<()> {
        self.controllers = controllers;
        let (weirs, stock): (Vec<_>, Vec<_>) = self.switches.iter().partition(|(_, switch)| switch.options.is_some());
        let weirs = weirs.into_iter().map(|(name, _)| Ok((name.clone(), self.spawn(name)?)));
        self.weirs = weirs.collect::<Result<_>>()?;
        if !stock.is_empty() {
            let ovs = Ovs::start(&self.lab, "ovs-vswitchd --disable-system", &[])?;
            ovs.vsctl(&stock.iter().map(|(name, switch)| self.bridge(name, switch)).collect::<String>())?;
            self.ovs = Some(ovs);
        }
        self.weirs.values().try_for_each(|process| process.wait_for_output(READY))
    }

    /// Starts a weir switch again, once its process has ended.
    pub fn restart(&mut self, name: &str) -> Result<()> {
        let process = self.spawn(name)?;
        process.wait_for_output(READY)?;
        self.weirs.insert(name.into(), process);
        Ok(())
    }

    pub fn ovs(&self) -> Result<&Ovs> {
        self.ovs.as_ref().context("no Open vSwitch has been started")
    }

    /// Takes a link away, or gives it back. Both switches notice.
    pub fn set_link(&self, one: &str, other: &str, is_up: bool) -> Result<()> {
        self.lab.switch.run(&format!("ip link set {one}-{other} {}", if is_up { "up" } else { "down" })).map(drop)
    }

    /// `weir` with these arguments, split at white space, in the lab's directory. `--name` chooses a switch or a controller.
    pub fn command(&self, arguments: &str) -> Command {
        self.command_in(&self.lab.switch, arguments)
    }

    /// The same on a host.
    pub fn command_in(&self, namespace: &crate::Namespace, arguments: &str) -> Command {
        crate::weir::command(namespace, &self.binary, self.lab.directory(), arguments)
    }

    /// The JSON answer of a switch or a controller to a command such as `status`.
    pub fn ask(&self, name: &str, arguments: &str) -> Result<Value> {
        Ok(serde_json::from_str(&output_of(&mut self.command(&format!("{arguments} --name {name} --json")))?)?)
    }

    fn switch(&mut self, name: &str) -> Result<&mut Switch> {
        self.switches.get_mut(name).with_context(|| format!("the lab has no switch {name}"))
    }

    fn is_stock(&mut self, name: &str) -> Result<bool> {
        Ok(self.switch(name)?.options.is_none())
    }

    fn targets(&self) -> impl Iterator<Item = String> {
        (0..self.controllers).map(|nth| format!("tcp:127.0.0.1:{}", FIRST_CONTROLLER_PORT + nth))
    }

    fn spawn(&self, name: &str) -> Result<Process> {
        let Switch { dpid, options, interfaces } = self.switches.get(name).context("the lab has no such switch")?;
        let mut line = format!("run --name {name} --dpid {dpid:x} {}", options.as_deref().unwrap_or_default());
        line.extend(interfaces.iter().zip(1..).map(|(interface, number)| format!(" --port {number}={interface}")));
        line.extend(self.targets().map(|target| format!(" --controller {target}")));
        Process::spawn(self.command(&line))
    }

    /// The commands of `ovs-vsctl` that make it.
    fn bridge(&self, name: &str, Switch { dpid, interfaces, .. }: &Switch) -> String {
        let mut line = format!(
            " -- add-br {name} -- set Bridge {name} datapath_type=netdev fail_mode=secure protocols=OpenFlow13 \
             other_config:datapath-id={dpid:016x} other_config:disable-in-band=true"
        );
        for (port, number) in interfaces.iter().zip(1..) {
            line += &format!(" -- add-port {name} {port} -- set Interface {port} ofport_request={number}");
        }
        for (nth, target) in self.targets().enumerate() {
            line += &format!(
                " -- --id=@{name}{nth} create Controller target=\"{target}\" max_backoff=1000 \
                 -- add Bridge {name} controller @{name}{nth}"
            );
        }
        line
    }
}

/// Open vSwitch's userspace datapath cannot take the large segments with unfinished checksums that a veth carries.
fn finishing(interface: &str) -> String {
    format!("ethtool -K {interface} tx off")
}
