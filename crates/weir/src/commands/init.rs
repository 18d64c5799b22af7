//! `weir init`: a first policy, from the machine's interfaces.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use ipnet::IpNet;
use serde::Serialize;
use utoipa::ToSchema;
use weir_datapath::{Found, Interface};
use weir_openflow::printable;

use crate::daemon::is_plumbing;
use crate::load::shown;
use crate::output::{counted, report};

/// Behind systemd's stub, the second has the servers that the first hides.
const RESOLVER_FILES: [&str; 2] = ["/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"];
/// How the bridges begin that have only guests on them, from which nobody manages the machine.
const GUEST_BRIDGES: [&str; 7] = ["docker", "br-", "virbr", "lxcbr", "lxdbr", "podman", "cni"];
const SSH: u16 = 22;
const PROXMOX: u16 = 8006;
const MEMBERS_SHOWN: usize = 6;

const HEAD: &str = "\
# A first policy, which `weir init` wrote from this machine's interfaces. Read it before you run it.
version: 1

# Everything passes, and what the rules would drop is reported. Take this line out to enforce the rules.
mode: audit
";

const RULES: &str = "
# The first rule that matches decides. The rest is denied, and replies pass. `weir learn` proposes rules from real traffic.
rules:
  # - { name: names, service: [udp/53, tcp/53], action: allow }
  # - { name: web, from: 192.0.2.0/24, service: [tcp/80, tcp/443], action: allow }
";

#[derive(clap::Args)]
pub struct Args {
    /// Where to write it, or - for standard output. It must not exist
    #[arg(default_value = "weir.yaml")]
    file: PathBuf,
    /// Print one JSON object, with the policy
    #[arg(long)]
    json: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Drafted {
    /// Null if none was written.
    file: Option<String>,
    ports: usize,
    policy: String,
}

struct Machine {
    interfaces: Vec<Found>,
}

pub fn run(Args { file, json }: Args) -> Result<ExitCode> {
    let machine = Machine { interfaces: weir_datapath::survey().context("cannot list the interfaces")? };
    let name = shown(&file);
    let text = [HEAD, &resolvers(), &machine.ports(), &machine.host(), RULES].concat();
    let ports = weir_policy::parse(&name, &text)?.ports.len();
    if name == "-" {
        let drafted = Drafted { file: None, ports, policy: text };
        return report(json, &drafted, |out| out.write_all(drafted.policy.as_bytes()));
    }
    create(&file, &text)?;
    report(json, &Drafted { file: Some(name.clone()), ports, policy: text }, |out| {
        writeln!(out, "wrote {name}, with {}, in audit mode", counted(ports, "port"))?;
        if ports == 0 {
            return writeln!(out, "it found no Ethernet interface that is free to take: name some under `ports`");
        }
        writeln!(out, "read it, and then try: sudo weir run {name} --confirm 60s")
    })
}

fn create(file: &Path, text: &str) -> Result<()> {
    let name = shown(file);
    let mut out = match File::create_new(file) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => bail!("{name} exists already, and is left as it is"),
        out => out.with_context(|| format!("cannot create {name}"))?,
    };
    let written = out.write_all(text.as_bytes()).inspect_err(|_| drop(fs::remove_file(file)));
    written.with_context(|| format!("cannot write {name}"))
}

impl Machine {
    /// The bridges, and the interfaces that are in none.
    fn candidates(&self) -> impl Iterator<Item = &Found> {
        self.interfaces.iter().filter(|one| one.is_ethernet && one.master.is_none() && !is_plumbing(one))
    }

    /// Interfaces that are in no bridge are switched together, so one that is in use is taken only if it is alone.
    fn ports(&self) -> String {
        let is_stacked =
            |one: &Found| one.lower.is_some() || self.interfaces.iter().any(|upper| upper.lower == Some(one.index));
        let loose = self.candidates().filter(|one| !one.is_bridge()).count();
        let (mut text, mut names) = (String::new(), BTreeSet::from(["host".to_owned()]));
        for one in self.candidates() {
            let (interface, addresses) = (printable(&one.name), addresses_of(one));
            if !can_be_named(&one.name) {
                text += &format!("  # Left out, since a policy cannot name it: {interface}\n");
                continue;
            }
            let mut about = match one.is_bridge() {
                true => self.members(one),
                false if addresses.is_empty() && !is_stacked(one) => "It has no address.".into(),
                false => "In use.".into(),
            };
            if !addresses.is_empty() {
                about += &format!(" The machine has {} here.", joined(&addresses));
            }
            if !one.is_up {
                about += " It is down, and weir does not bring it up.";
            }
            let is_left_out = !one.is_bridge() && (is_stacked(one) || !addresses.is_empty() && loose > 1);
            if is_left_out {
                about += if is_stacked(one) {
                    " Left out, since it shares its link with another interface."
                } else {
                    " Left out, since it would be switched together with the others."
                };
            }
            let (key, off) =
                (if one.is_bridge() { "bridge" } else { "interface" }, if is_left_out { "# " } else { "" });
            let (name, value) = (port_name(&one.name, &mut names), serde_json::Value::from(&*one.name));
            text += &format!("  # {about}\n  {off}{name}: {{ {key}: {value} }}\n");
        }
        format!(
            "\n# Each bridge stays a network of its own, with the guests that it has and gets. All the other ports become ONE\n\
             # switch without spanning tree, so remove any that must stay apart, or that lead to the same switch.\n\
             ports:\n{text}"
        )
    }

    fn members(&self, bridge: &Found) -> String {
        let members = self.interfaces.iter().filter(|one| one.bridge.as_ref() == Some(&bridge.name));
        let names: Vec<_> = members.map(|one| printable(&one.name)).collect();
        match names.len() {
            0 => "A bridge with no members yet.".into(),
            1..=MEMBERS_SHOWN => format!("A bridge with {}.", joined(&names)),
            all => format!("A bridge with {} and {} more.", joined(&names[..MEMBERS_SHOWN]), all - MEMBERS_SHOWN),
        }
    }

    fn host(&self) -> String {
        let addressed: Vec<_> = self.candidates().filter(|one| !addresses_of(one).is_empty()).collect();
        if addressed.is_empty() {
            return String::new();
        }
        let has_only_guests =
            |one: &Found| one.is_bridge() && GUEST_BRIDGES.iter().any(|start| one.name.starts_with(start));
        let local = addressed.iter().filter(|one| !has_only_guests(one)).flat_map(|one| addresses_of(one));
        let logins = logins();
        let from: Vec<_> =
            local.map(|net| net.trunc()).chain(logins.iter().map(|&(client, _)| client.into())).collect();
        let proxmox = addressed.iter().any(|one| one.name.starts_with("vmbr")).then_some(PROXMOX);
        let services: BTreeSet<_> = logins.iter().map(|&(_, port)| port).chain([SSH]).chain(proxmox).collect();
        let from: Vec<_> = IpNet::aggregate(&from).iter().map(|net| format!("\"{net}\"")).collect();
        let services: Vec<_> = services.iter().map(|port| format!("tcp/{port}")).collect();
        let management = match from.is_empty() {
            true => "none".into(),
            false => format!("{{ from: [{}], service: [{}] }}", joined(&from), joined(&services)),
        };
        format!(
            "\n# The machine itself, which rules call `host`. What `management` names always gets through, even while weir is\n\
             # down. It has the local networks and whoever is logged in by SSH now. Add wherever else you log in from.\n\
             host:\n  management: {management}\n"
        )
    }
}

fn addresses_of(interface: &Found) -> Vec<IpNet> {
    let own = interface.addresses.iter().filter(|address| !address.is_link_local());
    own.filter_map(|address| IpNet::new(address.ip, address.prefix).ok()).collect()
}

/// A policy would take `*` and `?` for a pattern, and refuses the others.
fn can_be_named(interface: &str) -> bool {
    interface.parse::<Interface>().is_ok() && !interface.contains(['*', '?', ',', '(', ')', '#'])
}

/// One that needs no quotes, and that is not yet among `taken`.
fn port_name(interface: &str, taken: &mut BTreeSet<String>) -> String {
    let mut name = interface.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    if !name.starts_with(|letter: char| letter.is_ascii_alphabetic()) || name.eq_ignore_ascii_case("null") {
        name.insert_str(0, "port_");
    }
    while !taken.insert(name.clone()) {
        name.push('_');
    }
    name
}

fn joined(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// The SSH clients, each with the port that it came to. `sudo` hides the variable, so the kernel is asked too.
fn logins() -> Vec<(IpAddr, u16)> {
    let own = std::env::var("SSH_CONNECTION").ok().and_then(|words| {
        let words: Vec<_> = words.split_whitespace().collect();
        Some((words.first()?.parse().ok()?, words.get(3)?.parse().ok()?))
    });
    let tables = ["tcp", "tcp6"].map(|table| fs::read_to_string(format!("/proc/self/net/{table}")).unwrap_or_default());
    let others = tables.iter().flat_map(|table| table.lines().filter_map(ssh_client)).map(|client| (client, SSH));
    let all = own.into_iter().chain(others).map(|(client, port)| (client.to_canonical(), port));
    all.filter(|(client, _)| !client.is_loopback()).collect()
}

/// From a line of `/proc/net/tcp`, where an address is 32-bit words of the machine's order in hexadecimal.
fn ssh_client(line: &str) -> Option<IpAddr> {
    const ESTABLISHED: &str = "01";
    let [_, local, remote, ESTABLISHED, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    let digits = remote.split_once(':').filter(|_| local.ends_with(&format!(":{SSH:04X}")))?.0;
    let word = |at| Some(u32::from_str_radix(digits.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let bytes: Vec<_> = (0..digits.len()).step_by(8).filter_map(word).flatten().collect();
    <[u8; 4]>::try_from(&*bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(&*bytes).map(IpAddr::from)).ok()
}

fn resolvers() -> String {
    let mut lists = RESOLVER_FILES.iter().map(|path| name_servers(&fs::read_to_string(path).unwrap_or_default()));
    let line = match lists.find(|servers| !servers.is_empty()) {
        Some(servers) => format!("resolvers: [{}]", joined(&servers)),
        None => "# resolvers: [192.0.2.53]".into(),
    };
    format!("\n# The DNS servers whose answers give names to addresses. Add those that the guests use.\n{line}\n")
}

/// In quotes. What is asked on loopback never crosses the switch.
fn name_servers(text: &str) -> BTreeSet<String> {
    let server =
        |line: &str| line.strip_prefix("nameserver")?.split_whitespace().next()?.split('%').next()?.parse().ok();
    let servers =
        text.lines().filter_map(server).filter(|server: &IpAddr| !server.is_loopback() && !server.is_unspecified());
    servers.map(|server| format!("\"{server}\"")).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn name_servers_are_those_that_the_switch_could_see() {
        let text = "# nameserver 10.0.0.9\nnameserver 127.0.0.53\nnameserver\t10.0.0.1 # near\nnameserver fe80::1%eth0\nnameserver x\n";
        assert_eq!(Vec::from_iter(super::name_servers(text)), ["\"10.0.0.1\"", "\"fe80::1\""]);
    }
}
