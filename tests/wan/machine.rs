//! A host with the files of `packaging/wan` installed.
//!
//! Its programs get a `/run`, an `/etc/dhcp` and a host name of their own, so that they change nothing on this machine.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use anyhow::Result;
use weir_lab::{Lab, Namespace};

pub const PACKAGING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../packaging/wan");
pub const HOOK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../packaging/wan/weir-multipath");
const ENTER: &str = r#"mount --bind run /run && mount --bind dhcp /etc/dhcp && exec "$@""#;

pub struct Machine(pub Lab);

impl Machine {
    pub fn new(namespace: &Namespace) -> Result<Self> {
        let lab = Lab::around(namespace.clone())?;
        let hooks = lab.directory().join("dhcp/dhclient-exit-hooks.d");
        fs::create_dir(lab.directory().join("run"))?;
        fs::create_dir_all(&hooks)?;
        symlink(HOOK, hooks.join("weir-multipath"))?;
        lab.write("dhcp/dhclient.conf", fs::read(format!("{PACKAGING}/dhclient.conf"))?)?;
        lab.write("dhcp/dhclient-enter-hooks", "make_resolv_conf() { :; }\nlogger() { echo \"$@\"; }\n")?;
        Ok(Self(lab))
    }

    /// The line is split at white space.
    pub fn command(&self, program: &str, arguments: &str) -> Command {
        let mut command = self.0.switch.command("unshare");
        command.args(["--mount", "--uts", "sh", "-c", ENTER, "sh", program]).args(arguments.split_whitespace());
        command.current_dir(self.0.directory());
        command
    }

    /// dnsmasq with the shipped configuration. Its check that an address is free would take 3 seconds.
    pub fn dnsmasq(&self) -> Result<weir_lab::Process> {
        let mut command = self.command("dnsmasq", "--no-daemon --no-ping --dhcp-leasefile=/run/leases --conf-file=-");
        command.stdin(fs::File::open(format!("{PACKAGING}/dnsmasq.conf"))?);
        weir_lab::Process::start(command, "IP range")
    }

    /// The IPv4 addresses of `eth0`, in order.
    pub fn addresses(&self) -> Result<Vec<String>> {
        self.column("ip -4 -o address show dev eth0", 3)
    }

    /// The addresses of its MPTCP endpoints, in order.
    pub fn endpoints(&self) -> Result<Vec<String>> {
        self.column("ip mptcp endpoint show", 0)
    }

    pub fn subflow_limit(&self) -> Result<String> {
        let limits = self.0.switch.run("ip mptcp limits show")?;
        Ok(limits.split_whitespace().skip_while(|&word| word != "subflows").nth(1).unwrap_or_default().into())
    }

    fn column(&self, line: &str, column: usize) -> Result<Vec<String>> {
        let listing = self.0.switch.run(line)?;
        let mut words: Vec<String> =
            listing.lines().filter_map(|line| Some(line.split_whitespace().nth(column)?.into())).collect();
        words.sort();
        Ok(words)
    }
}
