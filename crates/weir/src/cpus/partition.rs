//! Runs a [`Scheduler`] for each level 3 cache, over resctrl.
//!
//! Each party gets a group, so that its occupancy can be read. While it has no ways of its own, its group has the same
//! mask as the default group. Ways become a party's own by leaving that mask, and so the whole machine does without them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use weir_chain::cpu::{Ids, Reading, Scheduler, Topology, Ways};
use weir_datapath::cpu::{Masks, Resctrl, Sysfs};

use super::journal::Journal;
use super::meter::Meter;
use super::status::CacheShare;

/// Groups are `weir.SWITCH.N`. No switch has a dot in its name.
const PREFIX: &str = "weir.";

/// What it takes to give the cache back.
#[derive(Clone, Serialize, Deserialize)]
pub struct Claim {
    root: PathBuf,
    switch: String,
    /// The default group's, for each resource.
    masks: Vec<Masks>,
}

/// A function, or the workers that share a cache.
#[derive(Default)]
pub struct Party {
    pub cpus: Ids,
    pub caches: Ids,
    pub threads: BTreeSet<u32>,
    /// Workers poll, so their processor time says less than they can themselves.
    pub load: Option<f64>,
}

/// Workers come first, also when the classes run out.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Who {
    Workers { cache: Option<u32> },
    Function { cgroup: PathBuf },
}

#[derive(Default)]
struct Member {
    party: Party,
    group: Option<String>,
    enrolled: BTreeSet<u32>,
    meter: Meter,
    load: Option<f64>,
}

struct Cache {
    ways: Ways,
    /// With whether each has a group.
    users: Vec<(Who, bool)>,
    scheduler: Scheduler,
}

pub struct Partition {
    resctrl: Resctrl,
    claim: Claim,
    /// The bytes in the default group's masks, as they were.
    sizes: BTreeMap<u32, u64>,
    pub step: Duration,
    began: Instant,
    members: BTreeMap<Who, Member>,
    caches: BTreeMap<u32, Cache>,
    /// By group.
    written: BTreeMap<String, Masks>,
    /// What keeps a party or a cache out of it.
    pub remarks: Vec<String>,
}

impl Claim {
    fn prefix(&self) -> String {
        format!("{PREFIX}{}.", self.switch)
    }

    pub fn undo(&self) -> Result<()> {
        // Unmounting it has undone everything.
        let Ok(resctrl) = Resctrl::open(self.root.clone()) else { return Ok(()) };
        let _turn = resctrl.lock()?;
        let own = resctrl.groups().into_iter().filter(|group| group.starts_with(&self.prefix()));
        let removed = own.map(|group| resctrl.remove(&group)).fold(Ok(()), Result::and);
        Ok(resctrl.set_masks("", &self.masks).and(removed)?)
    }
}

impl Partition {
    /// Changes nothing yet.
    pub fn open(sysfs: &Sysfs, switch: &str, step: Duration, topology: &Topology, usable: &Ids) -> Result<Self> {
        let resctrl = Resctrl::open(sysfs.0.join("fs/resctrl"))?;
        let _turn = resctrl.lock()?;
        let claim = Claim { root: resctrl.root.clone(), switch: switch.into(), masks: resctrl.masks("")? };
        let (members, caches, written, remarks) = Default::default();
        let (sizes, began) = (resctrl.sizes(), Instant::now());
        let partition = Self { resctrl, claim, sizes, step, began, members, caches, written, remarks };
        partition.ensure_alone()?;
        let classes = partition.resctrl.classes();
        ensure!(partition.resctrl.groups().len() + 1 < classes, "all {classes} of resctrl's classes are in use");
        let all: Vec<_> = topology.caches_of(usable).iter().map(|&cache| partition.ways(cache)).collect();
        ensure!(!all.is_empty(), "sysfs does not say which level 3 cache the processors {usable} have");
        all.into_iter().reduce(Result::or).transpose()?;
        Ok(partition)
    }

    /// Two would each take the other's masks for the machine's own.
    fn ensure_alone(&self) -> Result<()> {
        match self.resctrl.groups().iter().find_map(|group| group.strip_prefix(PREFIX)?.split('.').next()) {
            Some(other) => bail!("resctrl has groups of the switch {other}; `weir stop --name {other}` removes them"),
            None => Ok(()),
        }
    }

    fn ways(&self, cache: u32) -> Result<Ways> {
        let of_cache = |masks: &Masks| masks.get(&cache).copied().unwrap_or(0);
        let all = self.claim.masks.iter().map(of_cache).fold(u64::MAX, |all, mask| all & mask);
        let (mut contested, mut rivals) = (self.resctrl.device_ways()?, String::new());
        for group in self.resctrl.groups().iter().filter(|group| !group.starts_with(&self.claim.prefix())) {
            let mask = self.resctrl.masks(group)?.iter().map(of_cache).fold(0, |all, mask| all | mask);
            contested |= mask;
            rivals += &format!(", the group {group} has {mask:x}");
        }
        match Ways::new(all, contested, self.resctrl.least_ways()?) {
            Some(ways) => Ok(ways),
            None => bail!("cache {cache} has no ways to spare at either end: the default group has {all:x}{rivals}"),
        }
    }

    /// To be called at least three times in a step.
    pub fn follow(&mut self, parties: BTreeMap<Who, Party>, journal: &mut Journal) -> Result<()> {
        let _turn = self.resctrl.lock()?;
        if journal.cache.is_none() {
            self.ensure_alone()?;
            journal.cache = Some(self.claim.clone());
            journal.save().inspect_err(|_| journal.cache = None)?;
        }
        let had = self.members.iter().map(|(who, member)| (who, &member.party.cpus));
        let has_changed = !had.eq(parties.iter().map(|(who, party)| (who, &party.cpus)));
        let gone: Vec<_> = self.members.extract_if(.., |who, _| !parties.contains_key(who)).collect();
        parties.into_iter().for_each(|(who, party)| self.members.entry(who).or_default().party = party);
        // The cache takes seconds to fill anew, so the first third of a step does not count.
        if self.began.elapsed() >= self.step / 3 {
            self.members.values_mut().for_each(|one| one.meter.record(&one.party.threads, one.party.load));
        }
        let is_due = self.began.elapsed() >= self.step;
        if is_due && !has_changed {
            self.take_step();
        }
        if is_due || has_changed {
            self.remarks.clear();
            for group in gone.into_iter().filter_map(|(_, member)| member.group) {
                self.written.remove(&group);
                self.remarks.extend(self.resctrl.remove(&group).err().map(|error| error.to_string()));
            }
            self.make_groups();
            self.make_schedulers();
            self.members.values_mut().for_each(|member| member.meter = Meter::default());
            self.began = Instant::now();
        }
        self.write_masks()?;
        self.enrol()
    }

    fn take_step(&mut self) {
        for Member { party, meter, load, .. } in self.members.values_mut() {
            *load = Some(meter.load(&party.threads, party.cpus.len()));
        }
        for (&id, Cache { ways, users, scheduler }) in &mut self.caches {
            let way = self.sizes.get(&id).filter(|&&size| size > 0).map(|&size| size as f64 / ways.limits.ways as f64);
            let read = |Member { group, load, .. }: &Member| {
                let bytes = group.as_ref().and_then(|group| self.resctrl.occupancy(group, id));
                Reading { load: load.unwrap_or(0.0), occupancy: bytes.zip(way).map(|(bytes, way)| bytes as f64 / way) }
            };
            scheduler.step(&users.iter().filter_map(|(who, _)| self.members.get(who)).map(read).collect::<Vec<_>>());
        }
    }

    fn make_groups(&mut self) {
        let (mut groups, classes) = (self.resctrl.groups(), self.resctrl.classes());
        for member in self.members.values_mut().filter(|member| member.group.is_none()) {
            if groups.len() + 1 >= classes {
                return self
                    .remarks
                    .push(format!("all {classes} of resctrl's classes are in use, so some can only share"));
            }
            let mut names = (0..).map(|number| format!("{}{number}", self.claim.prefix()));
            let name = names.find(|name| !groups.contains(name)).unwrap_or_default();
            // It may work in the next step: a monitoring id is free only once its old lines have left the cache.
            if let Err(error) = self.resctrl.create(&name) {
                return self.remarks.push(error.to_string());
            }
            groups.push(name.clone());
            member.group = Some(name);
        }
    }

    /// A cache whose users or ways have changed starts again from plain sharing.
    fn make_schedulers(&mut self) {
        let mut before = std::mem::take(&mut self.caches);
        for id in self.members.values().flat_map(|member| member.party.caches.iter().copied()).collect::<BTreeSet<_>>()
        {
            let members = self.members.iter().filter(|(_, member)| member.party.caches.contains(&id));
            let users: Vec<_> = members.map(|(who, member)| (who.clone(), member.group.is_some())).collect();
            match (self.ways(id), before.remove(&id)) {
                (Ok(ways), Some(cache)) if cache.ways == ways && cache.users == users => {
                    self.caches.extend([(id, cache)])
                }
                (Ok(ways), _) => {
                    let scheduler = Scheduler::new(ways.limits, users.iter().map(|&(_, may_own)| may_own).collect());
                    self.caches.insert(id, Cache { ways, users, scheduler });
                }
                (Err(error), _) => self.remarks.push(error.to_string()),
            }
        }
    }

    /// For each resource. None stands for the default group.
    fn masks(&self, who: Option<&Who>) -> Vec<Masks> {
        let mut masks = self.claim.masks.clone();
        for (&id, cache) in &self.caches {
            let (shared, each) = cache.ways.masks(cache.scheduler.own());
            let mask = cache.users.iter().position(|(user, _)| Some(user) == who).map_or(shared, |at| each[at]);
            masks.iter_mut().for_each(|masks| _ = masks.insert(id, mask));
        }
        masks
    }

    fn write_masks(&mut self) -> Result<()> {
        let groups = self.members.iter().filter_map(|(who, member)| Some((member.group.as_deref()?, Some(who))));
        for (group, who) in groups.chain([("", None)]) {
            let masks = self.masks(who);
            if self.written.get(group) != masks.first() {
                self.resctrl.set_masks(group, &masks)?;
                self.written.extend(masks.into_iter().next().map(|masks| (group.into(), masks)));
            }
        }
        Ok(())
    }

    fn enrol(&mut self) -> Result<()> {
        for Member { party, group, enrolled, .. } in self.members.values_mut() {
            let Some(group) = group else { continue };
            party.threads.difference(enrolled).try_for_each(|&thread| self.resctrl.enrol(group, thread))?;
            enrolled.clone_from(&party.threads);
        }
        Ok(())
    }

    pub fn is_resting(&self) -> bool {
        self.caches.values().all(|cache| cache.scheduler.is_resting())
    }

    pub fn share(&self, who: &Who) -> Option<CacheShare> {
        let Member { party, group, load, .. } = self.members.get(who)?;
        let own = self.caches.values().flat_map(|cache| cache.users.iter().zip(cache.scheduler.own()));
        let masks = self.written.get(group.as_deref().unwrap_or_default())?.iter();
        let masks = masks.filter(|(id, _)| party.caches.contains(id)).map(|(id, mask)| format!("{id}={mask:x}"));
        Some(CacheShare {
            group: group.clone(),
            load: load.map(|load| (load * 1e4).round() / 1e4),
            own_ways: own.filter(|((user, _), _)| user == who).map(|(_, ways)| ways).sum(),
            masks: masks.collect::<Vec<_>>().join(";"),
        })
    }
}
