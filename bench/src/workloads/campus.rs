//! A large policy, for weir and for nftables.
//!
//! Hosts have scattered addresses, so that no group is a prefix. Each host has one of 500 roles and is in one of 50
//! departments, and some are in teams that cut across both. A rule goes from a group to a group or a host.

use std::fmt::Write;
use std::net::Ipv4Addr;

use fastrand::Rng;

const ROLE_SIZE: usize = 10;
const DEPARTMENT_SIZE: usize = 100;
const TEAMS: usize = 100;
const TEAM_SIZE: usize = 20;
const SERVICES: usize = 200;

pub struct Campus {
    groups: Vec<Vec<Ipv4Addr>>,
    rules: Vec<Rule>,
}

struct Rule {
    from: usize,
    /// A group, or a host.
    to: Result<usize, Ipv4Addr>,
    ports: Vec<u16>,
    allows: bool,
}

impl Campus {
    pub fn generate(hosts: usize, rules: usize) -> Self {
        let mut rng = Rng::with_seed(5);
        let mut all = rng.choose_multiple((0..1 << 20).map(|at| Ipv4Addr::from_bits(10 << 24 | at)), hosts);
        let mut groups = Vec::new();
        for size in [ROLE_SIZE, DEPARTMENT_SIZE] {
            rng.shuffle(&mut all);
            groups.extend(all.chunks(size).map(Vec::from));
        }
        groups.extend((0..TEAMS).map(|_| rng.choose_multiple(all.iter().copied(), TEAM_SIZE)));
        let services = rng.choose_multiple(1..20_000, SERVICES);
        let rule = |_| Rule {
            from: rng.usize(..groups.len()),
            to: if rng.u8(..4) == 0 { Err(all[rng.usize(..hosts)]) } else { Ok(rng.usize(..groups.len())) },
            ports: {
                let count = rng.usize(1..=3);
                rng.choose_multiple(services.iter().copied(), count)
            },
            allows: rng.u8(..10) != 0,
        };
        Self { rules: (0..rules).map(rule).collect(), groups }
    }

    /// Another policy over the same hosts: every rule has a new place, and every group a new member.
    pub fn revise(&mut self) {
        self.rules.rotate_left(1);
        let last: Vec<_> = self.groups.iter_mut().filter_map(Vec::pop).collect();
        self.groups.iter_mut().zip(last.iter().cycle().skip(1)).for_each(|(group, host)| group.push(*host));
    }

    /// Its last rule allows UDP to `port`, and it has a test of that.
    pub fn policy(&self, port: u16) -> String {
        self.policy_with("ports:\n  left: { interface: p1 }\n  right: { interface: p2 }\n", port)
    }

    /// The same, with other `sections` in place of its two ports.
    pub fn policy_with(&self, sections: &str, port: u16) -> String {
        let mut text = format!("version: 1\n{sections}groups:\n");
        for (at, group) in self.groups.iter().enumerate() {
            let _ = writeln!(text, "  g{at}: {{ net: [{}] }}", list(group, ""));
        }
        text += "rules:\n";
        for (at, Rule { from, to, ports, allows }) in self.rules.iter().enumerate() {
            let to = to.map_or_else(|host| host.to_string(), |group| format!("g{group}"));
            let (service, action) = (list(ports, "tcp/"), if *allows { "allow" } else { "deny" });
            let _ = writeln!(
                text,
                "  - {{ name: r{at}, from: g{from}, to: {to}, service: [{service}], action: {action} }}"
            );
        }
        let probe = format!("from: 198.18.0.1, to: 198.18.0.2, service: udp/{port}");
        text + &format!("  - {{ name: probe, {probe}, action: allow }}\nexpect:\n  - {{ {probe}, is: allow }}\n")
    }

    /// It replaces whatever is loaded, in one transaction.
    pub fn nftables(&self) -> String {
        let mut text = "flush ruleset\ntable ip campus {\n".to_owned();
        for (at, group) in self.groups.iter().enumerate() {
            let _ = writeln!(text, "set g{at} {{ type ipv4_addr; elements = {{ {} }}; }}", list(group, ""));
        }
        text += "chain forward { type filter hook forward priority 0; policy drop\nct state established accept\n";
        for Rule { from, to, ports, allows } in &self.rules {
            let to = to.map_or_else(|host| host.to_string(), |group| format!("@g{group}"));
            let verdict = if *allows { "accept" } else { "drop" };
            // A rule for each port loads faster than a set for each rule.
            for port in ports {
                let _ = writeln!(text, "ip saddr @g{from} ip daddr {to} tcp dport {port} {verdict}");
            }
        }
        text + "}\n}\n"
    }
}

fn list(items: &[impl ToString], prefix: &str) -> String {
    items.iter().map(|item| prefix.to_owned() + &item.to_string()).collect::<Vec<_>>().join(", ")
}
