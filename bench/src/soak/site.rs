//! One network under test: its hosts, links, disks and daemons.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::{fmt, iter};

use anyhow::{Result, bail};
use clap::ValueEnum;
use weir_lab::{Host, Namespace, Network, SmallDisk};

use super::daemon::Daemon;
use super::plan::{CLIENT, CONTROL, Family, MACHINE, POLICY_FILE, SERVER, SIGNATURE_FILE, VAULT, WEBSITE};

/// The names of the directories that have a disk each.
pub const LOG_DISK: &str = "log";
pub const STATE_DISK: &str = "state";
const DISK_BYTES: usize = 32 << 20;
/// The two ends of each link between a fabric's switches.
pub const TRUNKS: [[&str; 2]; 2] = [["left-a", "right-a"], ["left-b", "right-b"]];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Kind {
    /// A switch under a policy, which is never restarted
    SteadySwitch,
    /// The same, killed and restarted
    KilledSwitch,
    /// Two switches that are never restarted, under a controller that is
    KilledController,
    /// Two switches that are killed and restarted, under a controller that never is
    SteadyController,
}

impl Kind {
    pub fn is_fabric(self) -> bool {
        matches!(self, Self::KilledController | Self::SteadyController)
    }

    pub fn kills_switches(self) -> bool {
        matches!(self, Self::KilledSwitch | Self::SteadyController)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| out.write_str(value.get_name()))
    }
}

pub struct Site {
    pub kind: Kind,
    pub client: Host,
    pub server: Host,
    pub vault: Host,
    /// Ahead of the network, whose directory can be removed only without them.
    _disks: [SmallDisk; 2],
    pub network: Network,
}

impl Site {
    /// Only the calling thread, and those that it starts, see the disks.
    pub fn new(kind: Kind, binary: &Path) -> Result<Self> {
        let network = Network::new(binary)?;
        let lab = &network.lab;
        let mount = |name| SmallDisk::mount(&lab.directory().join(name), DISK_BYTES);
        let _disks = [mount(LOG_DISK)?, mount(STATE_DISK)?];
        let (client, server, vault) = (lab.host(CLIENT)?, lab.host(SERVER)?, lab.host(VAULT)?);
        for host in [&client, &server, &vault] {
            host.sysctl("net.ipv6.conf.eth0.keep_addr_on_down", "1")?;
        }
        add_addresses(&client, "eth0", CONTROL, "preferred_lft 0")?;
        add_addresses(&server, "eth0", WEBSITE, "preferred_lft 0")?;

        let port = format!("p{CLIENT}");
        lab.switch.run(&format!("ip link set {port} address 02:00:00:00:00:{MACHINE:02x}"))?;
        lab.switch.sysctl(&format!("net.ipv6.conf.{port}.disable_ipv6"), "0")?;
        lab.switch.sysctl(&format!("net.ipv6.conf.{port}.keep_addr_on_down"), "1")?;
        add_addresses(&lab.switch, &port, MACHINE, "")?;
        if kind.is_fabric() {
            TRUNKS.iter().try_for_each(|[left, right]| lab.switch.connect(left, &lab.switch, right))?;
        }
        Ok(Self { kind, client, server, vault, _disks, network })
    }

    /// The first is the one that reads the policy.
    pub fn daemons(&self) -> Vec<Daemon> {
        let switch = |name, arguments: &str| {
            let arguments = format!("run --workers 2 --records dns,http {arguments}");
            Daemon::new(&self.network, name, !self.kind.kills_switches(), &arguments)
        };
        if !self.kind.is_fabric() {
            return vec![switch("switch", POLICY_FILE)];
        }
        let edge = |name, side: usize, hosts: &[u8]| {
            let trunks = TRUNKS.iter().map(|ends| ends[side].to_string());
            let interfaces = trunks.chain(hosts.iter().map(|host| format!("p{host}")));
            let ports =
                String::from_iter(iter::zip(1.., interfaces).map(|(nth, name)| format!(" --port {nth}={name}")));
            switch(name, &format!("--dpid {} --controller tcp:127.0.0.1 --set ips={SIGNATURE_FILE}{ports}", side + 1))
        };
        let is_steady = self.kind == Kind::SteadyController;
        let controller = Daemon::new(&self.network, "controller", is_steady, &format!("controller {POLICY_FILE}"));
        vec![controller, edge("left", 0, &[CLIENT]), edge("right", 1, &[SERVER, VAULT])]
    }

    pub fn switch(&self) -> &Namespace {
        &self.network.lab.switch
    }

    /// The switches' interfaces.
    pub fn ports(&self) -> Vec<String> {
        let trunks = TRUNKS.as_flattened().iter().filter(|_| self.kind.is_fabric()).map(|end| end.to_string());
        [CLIENT, SERVER, VAULT].map(|host| format!("p{host}")).into_iter().chain(trunks).collect()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.network.lab.directory().join(name)
    }

    /// Replaces a file at one instant, as a daemon may be reading it.
    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        Ok(fs::rename(self.network.lab.write("new", text)?, self.path(name))?)
    }

    /// Takes all the room that the disk has now.
    pub fn fill(&self, disk: &str) -> Result<()> {
        let mut ballast = File::options().create(true).append(true).open(self.path(disk).join("ballast"))?;
        match io::copy(&mut io::repeat(0).take(2 * DISK_BYTES as u64), &mut ballast) {
            Err(error) if error.kind() == ErrorKind::StorageFull => Ok(()),
            outcome => bail!("the {disk} disk did not fill: {outcome:?}"),
        }
    }

    pub fn free(&self, disk: &str) -> Result<()> {
        Ok(fs::remove_file(self.path(disk).join("ballast"))?)
    }
}

/// `ipv6_options` can keep an address from being chosen as a source. In IPv4 a second address never is.
fn add_addresses(namespace: &Namespace, interface: &str, station: u8, ipv6_options: &str) -> Result<()> {
    let [ipv4, ipv6] = Family::BOTH.map(|family| family.address(station));
    namespace.run(&format!("ip address add {ipv4}/24 dev {interface}"))?;
    namespace.run(&format!("ip address add {ipv6}/64 dev {interface} nodad {ipv6_options}")).map(drop)
}
