//! Keeps a function's tasks on their processors and their memory on its node, and lets them go again.
//!
//! A cpuset does that for all tasks, present and future. Without one, each thread gets an affinity and each process has
//! its pages moved. A setting is undone only while it is still the one that was made here.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use weir_chain::cpu::Ids;
use weir_datapath::cpu::{Cgroup, Cpuset, read, task, write};

use super::journal::Journal;
use super::status::PinnedBy;

#[derive(Default, Serialize, Deserialize)]
pub struct Confinement {
    cpus: Ids,
    /// A cpuset's files, with what they held and what they were given.
    files: BTreeMap<PathBuf, [String; 2]>,
    /// The affinity of the first thread that was seen, which also stands for that of threads born since.
    usual: Option<Ids>,
    /// Those of the threads that had another.
    unusual: BTreeMap<u32, Ids>,
    #[serde(skip)]
    cpuset_has_failed: bool,
    /// The processes whose pages have been moved.
    #[serde(skip)]
    moved: BTreeSet<u32>,
}

/// Where a function is to be.
pub struct Target<'a> {
    pub cgroup: &'a Cgroup,
    pub cpus: &'a Ids,
    /// The nodes that are to have its memory, and the others. Both are empty without NUMA.
    pub memory: Ids,
    pub elsewhere: Ids,
}

impl Target<'_> {
    /// Does nothing where all is as it should be.
    pub fn enforce(&self, journal: &mut Journal) -> Result<PinnedBy> {
        if self.entry(journal).cpus != *self.cpus {
            journal.release(self.cgroup);
        }
        if let Some(cpuset) = self.cgroup.cpuset().filter(|_| !self.entry(journal).cpuset_has_failed) {
            if self.by_cpuset(&cpuset, journal).is_ok() {
                return Ok(PinnedBy::Cpuset);
            }
            // Version 1 does not let a cpuset shrink below its children.
            journal.release(self.cgroup);
            self.entry(journal).cpuset_has_failed = true;
        }
        self.by_affinity(journal)?;
        self.move_pages(self.entry(journal))?;
        Ok(PinnedBy::Affinity)
    }

    fn entry<'a>(&self, journal: &'a mut Journal) -> &'a mut Confinement {
        let fresh = || Confinement { cpus: self.cpus.clone(), ..Confinement::default() };
        journal.cgroups.entry(self.cgroup.0.clone()).or_insert_with(fresh)
    }

    fn by_cpuset(&self, cpuset: &Cpuset, journal: &mut Journal) -> Result<()> {
        self.set(&cpuset.cpus, self.cpus.to_string(), journal)?;
        if !self.memory.is_empty() {
            cpuset.migrate.iter().try_for_each(|migrate| self.set(migrate, "1".into(), journal))?;
            self.set(&cpuset.mems, self.memory.to_string(), journal)?;
        }
        Ok(())
    }

    fn set(&self, path: &Path, ours: String, journal: &mut Journal) -> Result<()> {
        let present: String = read(path)?;
        if present != ours {
            let files = &mut self.entry(journal).files;
            let before = files.remove(path).filter(|[_, last]| *last == present).map_or(present, |[before, _]| before);
            files.insert(path.into(), [before, ours.clone()]);
            journal.save()?;
            write(path, &ours)?;
        }
        Ok(())
    }

    fn by_affinity(&self, journal: &mut Journal) -> Result<()> {
        let threads = self.cgroup.threads();
        let all = threads.iter().filter_map(|&thread| Some((thread, task::affinity(thread).ok()?)));
        // A function may spread its threads over its own processors as it likes.
        let strays: Vec<_> = all.filter(|(_, cpus)| !cpus.is_subset(self.cpus)).collect();
        let Some((_, first)) = strays.first() else { return Ok(()) };
        let Confinement { usual, unusual, .. } = self.entry(journal);
        let usual = usual.get_or_insert_with(|| first.clone());
        unusual.retain(|thread, _| threads.contains(thread));
        unusual.extend(strays.iter().filter(|(_, cpus)| cpus != usual).cloned());
        journal.save()?;
        each(strays.iter().map(|&(thread, _)| task::set_affinity(thread, self.cpus))).context("cannot pin a thread")
    }

    fn move_pages(&self, Confinement { moved, .. }: &mut Confinement) -> Result<()> {
        let before = std::mem::replace(moved, self.cgroup.processes());
        let migrate = |&process| task::migrate_memory(process, &self.elsewhere, &self.memory);
        let outcome = each(moved.difference(&before).map(migrate));
        outcome.inspect_err(|_| *moved = before).context("cannot move its memory")
    }
}

impl Confinement {
    pub fn undo(&self, cgroup: &Cgroup) -> Result<()> {
        let standing = self.files.iter().filter(|(path, [_, ours])| read::<String>(path).is_ok_and(|now| now == *ours));
        let files = each(standing.map(|(path, [before, _])| {
            // Most kernels do not let a cpuset with tasks become empty again, which means all that its parent has.
            write(path, before).or_else(|error| match path.extension().and_then(|of| cgroup.ceiling(of.to_str()?)) {
                Some(all) if before.is_empty() => write(path, &all.to_string()),
                _ => Err(error),
            })
        }));
        let Some(usual) = &self.usual else { return Ok(files?) };
        let mut threads = cgroup.threads();
        threads.retain(|&thread| task::affinity(thread).is_ok_and(|cpus| cpus == self.cpus));
        let free = |&thread| task::set_affinity(thread, self.unusual.get(&thread).unwrap_or(usual));
        Ok(files.and(each(threads.iter().map(free)))?)
    }
}

/// Goes through all, and gives the first error that is not about a task that has ended.
fn each(outcomes: impl Iterator<Item = std::io::Result<()>>) -> std::io::Result<()> {
    let errors = outcomes.filter_map(Result::err).filter(|error| !task::has_ended(error));
    errors.reduce(|first, _| first).map_or(Ok(()), Err)
}
