//! Keeps the workers and the functions where they should be.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use weir_chain::cpu::{Demand, Grant, Ids, Topology, assign};
use weir_chain::{Body, Catalog, Server};
use weir_datapath::Interface;
use weir_datapath::cpu::{Cgroup, Sysfs, task};
use weir_openflow::printable;

use super::confinement::Target;
use super::journal::Journal;
use super::partition::{Partition, Party, Who};
use super::status::{CpuStatus, Pinned, PinnedBy};
use super::{Choice, Nics};
use crate::output::note;

const ROUND: Duration = Duration::from_secs(1);

/// A switch as it is just now.
pub struct Scene {
    pub ports: Vec<Interface>,
    pub catalog: Arc<Catalog>,
    /// Each one's thread and load.
    pub workers: Vec<(u32, f64)>,
}

/// The instances that have one cgroup, which one program with several pairs of ports may make more than one.
struct Tenant {
    name: String,
    cgroup: String,
    cpus: f64,
    found: Result<Cgroup>,
}

/// A worker's number, or a function's cgroup.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Holder {
    Worker(usize),
    Function(PathBuf),
}

pub struct Placer {
    sysfs: Sysfs,
    topology: Topology,
    choice: Choice,
    /// They are chosen once, since the ports' rings cannot be moved.
    home: u32,
    memory_node: Option<u32>,
    memory_error: Option<String>,
    nics: Nics,
    /// What those were found for.
    surveyed: (Vec<Interface>, Vec<Server>),
    /// What the grants were made for.
    asked: (Ids, Vec<(Holder, Demand)>),
    grants: BTreeMap<Holder, Grant>,
    partition: Option<Partition>,
    journal: Journal,
    /// The remarks that still hold, and are not made again.
    said: BTreeSet<String>,
}

impl Placer {
    /// Chooses the node, and moves this process's memory there.
    pub(super) fn new(
        sysfs: Sysfs,
        topology: Topology,
        choice: Choice,
        nics: Nics,
        partition: Option<Partition>,
        journal: PathBuf,
    ) -> Self {
        let home = home(&topology, &choice.usable(&topology), &nics).unwrap_or(0);
        let all: Ids = topology.nodes.keys().copied().collect();
        let nearest = topology.memory_near(home, &task::memory_allowed().unwrap_or_else(|| all.clone()));
        let preferred = nearest.map(|node| task::prefer_memory(node).map(|()| node)).transpose();
        let memory_node = preferred.as_ref().ok().copied().flatten();
        // Signatures and other files have been loaded already.
        let migrate =
            |node| task::migrate_memory(0, &all.iter().copied().filter(|&it| it != node).collect(), &one(node));
        let moved = preferred.and_then(|node| node.map_or(Ok(()), migrate));
        let memory_error = moved.err().map(|error| format!("cannot place the workers' memory: {error}"));
        let (journal, (surveyed, asked, grants, said)) = (Journal::new(journal), Default::default());
        Self {
            sysfs,
            topology,
            choice,
            home,
            memory_node,
            memory_error,
            nics,
            surveyed,
            asked,
            grants,
            partition,
            journal,
            said,
        }
    }

    /// The time from one call of `follow` to the next.
    pub fn round(&self) -> Duration {
        self.partition.as_ref().map_or(ROUND, |partition| ROUND.min(partition.step / 3))
    }

    /// What goes wrong is in the status, and is tried again the next time.
    pub fn follow(&mut self, scene: &Scene) -> CpuStatus {
        let mut remarks = Vec::from_iter(self.memory_error.clone());
        remarks.extend(self.look_around(scene).err().map(|error| format!("{error:#}")));
        let (usable, tenants) = (self.choice.usable(&self.topology), self.tenants(&scene.catalog));
        self.grant(&usable, scene.workers.len(), &tenants);
        let mut parties = BTreeMap::new();
        let workers = scene.workers.iter().enumerate().map(|(at, &worker)| self.pin_worker(at, worker, &mut parties));
        let mut rows: Vec<_> = workers.collect();
        rows.extend(tenants.into_iter().map(|tenant| self.pin_function(tenant, &mut parties)));
        if let Some(partition) = &mut self.partition {
            remarks.extend(partition.follow(parties, &mut self.journal).err().map(|error| format!("{error:#}")));
            remarks.extend(partition.remarks.iter().cloned());
            rows.iter_mut().for_each(|(row, who)| row.cache = who.as_ref().and_then(|who| partition.share(who)));
        }
        let nearest = home(&self.topology, &usable, &self.nics).filter(|_| self.nics.values().any(Option::is_some));
        let moved = nearest.filter(|&node| node != self.home);
        remarks.extend(moved.map(|node| format!("node {node} is now nearer to the NICs; a restart moves the workers")));
        let (functions, workers) = rows.into_iter().map(|(row, _)| row).partition(|row| row.cgroup.is_some());
        let is_searching = self.partition.as_ref().map(|partition| !partition.is_resting());
        let (node, memory_node, nics) = (self.home, self.memory_node, self.nics.clone());
        let status = CpuStatus { node, memory_node, nics, workers, functions, is_searching, remarks };
        let said: BTreeSet<_> = status.complaints().collect();
        said.difference(&self.said).for_each(|remark| note(printable(remark)));
        self.said = said;
        status
    }

    pub fn undo(self) {
        self.journal.undo();
    }

    fn look_around(&mut self, scene: &Scene) -> Result<()> {
        if !self.sysfs.online()?.iter().eq(self.topology.cpus.keys()) {
            self.topology = self.sysfs.topology()?;
        }
        if self.surveyed.0 != scene.ports || self.surveyed.1 != scene.catalog.servers {
            self.nics =
                super::nics(&self.sysfs, &scene.ports, &scene.catalog.servers).context("cannot list the interfaces")?;
            self.surveyed = (scene.ports.clone(), scene.catalog.servers.clone());
        }
        Ok(())
    }

    /// The functions on this server that name a cgroup.
    fn tenants(&self, catalog: &Catalog) -> Vec<Tenant> {
        let own = if catalog.servers.is_empty() { Vec::new() } else { weir_datapath::addresses().unwrap_or_default() };
        let is_here =
            |server: usize| own.iter().any(|own| catalog.servers[server].address.map(IpAddr::V4) == Some(own.ip));
        let mut tenants: Vec<Tenant> = Vec::new();
        for function in &catalog.functions {
            let Body::Outside(instances) = &function.body else { continue };
            let here = instances.iter().filter(|instance| instance.server.is_none_or(is_here));
            for cgroup in here.filter_map(|instance| Some(instance.cgroup.as_ref()?.trim_matches('/'))) {
                if let Some(tenant) = tenants.iter_mut().find(|tenant| tenant.cgroup == cgroup) {
                    tenant.cpus += function.cpus;
                } else {
                    let (name, found) = (function.name.to_string(), self.find(cgroup, &tenants));
                    tenants.push(Tenant { name, cgroup: cgroup.into(), cpus: function.cpus, found });
                }
            }
        }
        tenants
    }

    fn find(&self, name: &str, others: &[Tenant]) -> Result<Cgroup> {
        let cgroup = Cgroup::find(&self.sysfs, name)?;
        ensure!(!cgroup.processes().contains(&std::process::id()), "the switch itself is in this cgroup");
        ensure!(!cgroup.is_partition(), "this cgroup is a cpuset partition, and keeps the processors that it has");
        let overlaps = |other: &Cgroup| other.0.starts_with(&cgroup.0) || cgroup.0.starts_with(&other.0);
        match others.iter().find(|other| other.found.as_ref().is_ok_and(overlaps)) {
            Some(other) => bail!("this cgroup and that of {} lie one inside the other", other.name),
            None => Ok(cgroup),
        }
    }

    /// Shares out the processors if anything has changed, and releases the functions that have gone.
    fn grant(&mut self, usable: &Ids, workers: usize, tenants: &[Tenant]) {
        let workers =
            (0..workers).map(|at| (Holder::Worker(at), Demand { cpus: 1.0, is_worker: true, ..Demand::default() }));
        let functions = tenants.iter().filter_map(|Tenant { cpus, found, .. }| {
            let cgroup = found.as_ref().ok()?;
            let demand = Demand { cpus: *cpus, within: cgroup.ceiling("cpus"), ..Demand::default() };
            Some((Holder::Function(cgroup.0.clone()), demand))
        });
        let asked = (usable.clone(), workers.chain(functions).collect::<Vec<_>>());
        if asked == self.asked {
            return;
        }
        let with_present = |(holder, demand): &(_, Demand)| Demand { present: self.of(holder).cpus, ..demand.clone() };
        let grants = assign(&self.topology, usable, self.home, &asked.1.iter().map(with_present).collect::<Vec<_>>());
        self.grants = asked.1.iter().map(|(holder, _)| holder.clone()).zip(grants).collect();
        self.asked = asked;
        for directory in self.journal.cgroups.keys().cloned().collect::<Vec<_>>() {
            if self.of(&Holder::Function(directory.clone())).cpus.is_empty() {
                self.journal.release(&Cgroup(directory));
                // An entry that stays on disk undoes nothing twice.
                let _ = self.journal.save();
            }
        }
    }

    fn of(&self, holder: &Holder) -> Grant {
        self.grants.get(holder).cloned().unwrap_or_default()
    }

    fn pin_worker(&self, at: usize, (thread, load): (u32, f64), parties: &mut BTreeMap<Who, Party>) -> Row {
        let grant = self.of(&Holder::Worker(at));
        let is_there = task::affinity(thread).is_ok_and(|cpus| cpus == grant.cpus);
        let outcome = if is_there { Ok(()) } else { task::set_affinity(thread, &grant.cpus).context("cannot pin it") };
        let caches = self.topology.caches_of(&grant.cpus);
        let who = Who::Workers { cache: caches.first().copied() };
        let party = parties.entry(who.clone()).or_insert(Party { caches, ..Party::default() });
        party.cpus = party.cpus.union(&grant.cpus).copied().collect();
        party.load = Some(load.max(party.load.unwrap_or(0.0)));
        party.threads.insert(thread);
        (self.row(format!("worker {at}"), &grant, outcome.map(|()| PinnedBy::Affinity)), Some(who))
    }

    fn pin_function(&mut self, tenant: Tenant, parties: &mut BTreeMap<Who, Party>) -> Row {
        let (mut grant, mut who) = (Grant::default(), None);
        let outcome = tenant.found.and_then(|cgroup| {
            grant = self.of(&Holder::Function(cgroup.0.clone()));
            let cpus = &grant.cpus;
            ensure!(!cpus.is_empty(), "its parent cgroup allows none of the processors of --cpus");
            if self.partition.is_some() {
                let (caches, threads) = (self.topology.caches_of(cpus), cgroup.threads());
                let who = who.insert(Who::Function { cgroup: cgroup.0.clone() });
                parties.insert(who.clone(), Party { cpus: cpus.clone(), caches, threads, load: None });
            }
            let all: Ids = self.topology.nodes.keys().copied().collect();
            let (allowed, nodes) =
                (cgroup.ceiling("mems").unwrap_or_else(|| all.clone()), self.topology.nodes_of(cpus));
            let memory: Ids = nodes.iter().filter_map(|&node| self.topology.memory_near(node, &allowed)).collect();
            let elsewhere = all.difference(&memory).copied().filter(|_| !memory.is_empty()).collect();
            Target { cgroup: &cgroup, cpus, memory, elsewhere }.enforce(&mut self.journal)
        });
        (Pinned { cgroup: Some(tenant.cgroup), ..self.row(tenant.name, &grant, outcome) }, who)
    }

    fn row(&self, name: String, Grant { cpus, is_short }: &Grant, outcome: Result<PinnedBy>) -> Pinned {
        let nodes = self.topology.nodes_of(cpus);
        let is_isolated = |id| self.topology.cpus.get(id).is_some_and(|cpu| cpu.is_isolated);
        let remark = match &outcome {
            Err(error) => Some(format!("{error:#}")),
            Ok(_) if *is_short => Some("too few processors are left for it".into()),
            Ok(_) if nodes != one(self.home) => Some(format!("node {} has no room for it", self.home)),
            Ok(_) if cpus.len() > 1 && cpus.iter().any(is_isolated) => {
                Some("the kernel does not spread threads over isolated processors".into())
            }
            Ok(_) => None,
        };
        Pinned { name, cgroup: None, cpus: cpus.clone(), nodes, by: outcome.ok(), cache: None, remark }
    }
}

/// With the party whose share of the cache belongs in it.
type Row = (Pinned, Option<Who>);

fn home(topology: &Topology, usable: &Ids, nics: &Nics) -> Option<u32> {
    topology.home(usable, &nics.values().flatten().copied().collect::<Vec<_>>())
}

fn one(id: u32) -> Ids {
    Ids::from_iter([id])
}
