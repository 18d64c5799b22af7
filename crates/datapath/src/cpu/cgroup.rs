//! A function's control group, of either version: its tasks, and its cpuset if it has one.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use weir_chain::cpu::Ids;

use super::{Sysfs, read};

/// The most groups below one, and the most tasks in them all, that are looked at.
const MAX_GROUPS: usize = 1024;
const MAX_TASKS: usize = 16_384;

/// Its directory.
#[derive(Clone, Debug, PartialEq)]
pub struct Cgroup(pub PathBuf);

/// Its files.
pub struct Cpuset {
    pub cpus: PathBuf,
    pub mems: PathBuf,
    /// Version 1 moves pages only if this says so. Version 2 always does.
    pub migrate: Option<PathBuf>,
}

impl Cgroup {
    /// `name` is as in `/proc/PID/cgroup`, and the slash at its start may be left out.
    pub fn find(sysfs: &Sysfs, name: &str) -> io::Result<Self> {
        let path = Path::new(name.trim_start_matches('/'));
        if path.file_name().is_none() || path.components().any(|part| !matches!(part, Component::Normal(_))) {
            return Err(io::Error::other("it must be a path below the root of the cgroups"));
        }
        let root = sysfs.0.join("fs/cgroup");
        let is_unified = root.join("cgroup.controllers").exists();
        let hierarchies: &[_] = if is_unified { &[""] } else { &["cpuset", "unified", "systemd"] };
        let mut candidates = hierarchies.iter().map(|hierarchy| root.join(hierarchy).join(path));
        let found = candidates.find(|directory| directory.join("cgroup.procs").exists());
        found.map(Self).ok_or_else(|| io::Error::other(format!("{} has no such cgroup yet", root.display())))
    }

    /// In version 2, a group has one only if its parent has switched the controller on.
    pub fn cpuset(&self) -> Option<Cpuset> {
        let file = |name| Some(self.0.join(name)).filter(|path| path.exists());
        Some(Cpuset { cpus: file("cpuset.cpus")?, mems: file("cpuset.mems")?, migrate: file("cpuset.memory_migrate") })
    }

    /// Whether it has taken its processors away from its parent, to have them alone.
    pub fn is_partition(&self) -> bool {
        read::<String>(&self.0.join("cpuset.cpus.partition")).is_ok_and(|kind| kind != "member")
    }

    /// All that the groups above it allow, of `cpus` or of `mems`.
    pub fn ceiling(&self, of: &str) -> Option<Ids> {
        let files = [format!("cpuset.{of}.effective"), format!("cpuset.effective_{of}")];
        self.0.ancestors().skip(1).find_map(|above| files.iter().find_map(|file| read(&above.join(file)).ok()))
    }

    /// With those of the groups below it, as for threads.
    pub fn processes(&self) -> BTreeSet<u32> {
        self.members(&["cgroup.procs"])
    }

    pub fn threads(&self) -> BTreeSet<u32> {
        self.members(&["cgroup.threads", "tasks"])
    }

    fn members(&self, files: &[&str]) -> BTreeSet<u32> {
        let (mut members, mut waiting) = (BTreeSet::new(), vec![self.0.clone()]);
        for _ in 0..MAX_GROUPS {
            let Some(group) = waiting.pop() else { break };
            let list = files.iter().find_map(|file| fs::read_to_string(group.join(file)).ok()).unwrap_or_default();
            // A task of another PID namespace shows as 0, which to a system call means the caller.
            let ids = list.lines().filter_map(|line| line.parse::<u32>().ok()).filter(|&id| id != 0);
            members.extend(ids.take(MAX_TASKS - members.len()));
            let entries = fs::read_dir(group).into_iter().flatten().flatten();
            waiting.extend(entries.filter(|one| one.file_type().is_ok_and(|it| it.is_dir())).map(|one| one.path()));
        }
        members
    }
}
