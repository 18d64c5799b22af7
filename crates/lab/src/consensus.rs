//! Five members of etcd, each behind its own weir switch in a full mesh, as in Zhang's section 5.3.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;

use crate::{Etcd, Host, Network, Process, READY, wait_until};

const MEMBERS: usize = 5;

/// Member N, from 0, is host N + 1 at the switch `sN`. No controller runs.
pub struct Consensus {
    pub etcd: Etcd,
    pub hosts: Vec<Host>,
    pub network: Network,
}

impl Consensus {
    /// The links that fail, between members that are numbered from the leader, to make leaders oscillate.
    pub const OSCILLATING: &[[usize; 2]] = &[[0, 2], [0, 3], [1, 4]];
    /// Those that leave no leader, if the logs of 1 and 2 are behind.
    pub const LEADERLESS: &[[usize; 2]] = &[[0, 2], [0, 3], [0, 4], [1, 3], [1, 4], [3, 4]];

    /// A controller with the embedded store lays the routes and stops, and then etcd finds its quorum over them.
    pub fn start(binary: impl AsRef<Path>, failover: bool, etcd_options: &str) -> Result<Self> {
        let (mut network, mut hosts) = (Network::new(binary)?, Vec::new());
        let (mut switches, mut members) = (String::new(), String::new());
        for (nth, number) in (0..MEMBERS).zip(1..) {
            let name = format!("s{nth}");
            network.weir(&name, number.into(), &format!("--workers 1 --state-dir {name} --controller unix:openflow"));
            (0..nth).try_for_each(|other| network.link(&name, &format!("s{other}")).map(drop))?;
            let host = network.host(number, &name)?;
            switches += &format!("{name}: {{ dpid: {number} }}, ");
            members += &format!(
                "c{number}: {{ switch: {name}, interface: p{number}, mac: '02:00:00:00:00:0{number}', address: [{}, '{}'] }}, ",
                host.ipv4, host.ipv6
            );
            hosts.push(host);
        }
        let fabric =
            format!("{{ switches: {{ {switches} }}, control: {{ failover: {failover}, members: {{ {members} }} }} }}");
        network.lab.write(
            "weir.yaml",
            format!("version: 1\nfabric: {fabric}\nports: {{ members: {{ interface: 'p*' }} }}\n"),
        )?;
        let seats = Vec::from_iter(hosts.iter().map(|host| (&**host, host.ipv4.into())));
        let etcd = Etcd::spawn(&network.lab, &seats, etcd_options)?;
        let mut lab = Self { etcd, hosts, network };
        let mut controller = lab.controller("")?;
        lab.network.start(0)?;
        (0..MEMBERS).try_for_each(|nth| lab.wait_for_trunks(nth))?;
        controller.stop()?;
        lab.etcd.wait_for_quorum()?;
        Ok(lab)
    }

    /// On the first member's machine, with further arguments.
    pub fn controller(&self, arguments: &str) -> Result<Process> {
        let line = format!("controller weir.yaml --name c1 --listen punix:openflow --state-dir c1 {arguments}");
        Process::start(self.network.command_in(&self.hosts[0], &line), READY)
    }

    /// The leader, and then the others.
    pub fn by_leader(&self) -> Result<Vec<usize>> {
        let leads = |&nth: &usize| {
            let status = self.etcd.members[nth].ask("maintenance/status", &json!({}));
            status.is_ok_and(|status| status["leader"].is_string() && status["leader"] == status["header"]["member_id"])
        };
        let mut leader = None;
        wait_until("etcd has a leader", || {
            leader = (0..MEMBERS).find(leads);
            leader.is_some()
        })?;
        Ok((0..MEMBERS).map(|nth| (nth + leader.unwrap_or(0)) % MEMBERS).collect())
    }

    /// The links' ends are positions in `order`.
    pub fn set_links(&self, order: &[usize], links: &[[usize; 2]], is_up: bool) -> Result<()> {
        let ends = links.iter().map(|link| link.map(|end| format!("s{}", order[end])));
        ends.into_iter().try_for_each(|[one, other]| self.network.set_link(&one, &other, is_up))
    }

    /// The elections that have been won so far, and the highest term, as the members have logged them.
    pub fn elections(&self) -> (usize, u64) {
        let logs = String::from_iter(self.etcd.members.iter().map(|member| member.process.output()));
        let terms = logs.lines().filter(|line| line.contains(" became "));
        let terms = terms.filter_map(|line| line.rsplit_once(" at term ")?.1.trim().parse().ok());
        (logs.matches(" became leader at term ").count(), terms.max().unwrap_or(0))
    }

    fn wait_for_trunks(&self, nth: usize) -> Result<()> {
        let name = format!("s{nth}");
        let routes = || anyhow::Ok(self.network.ask(&name, "status")?["openflow"]["control_routes"].take());
        let knows_all = || routes().is_ok_and(|routes| routes["trunks"] == MEMBERS - 1);
        let told = || format!("{name} has {:?}, and its master {:?}", routes(), self.network.ask("c1", "status"));
        wait_until("a switch knows all its trunks", knows_all).with_context(told)
    }
}
