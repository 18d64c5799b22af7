//! The level 3 cache in Linux's resctrl file system (`Documentation/filesystems/resctrl.rst`).
//!
//! A group is a directory, and the default group, whose name here is empty, is the root.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use super::{names, read, task, write};
use crate::kernel::During;

/// The ways that a group may fill, by the id of a cache.
pub type Masks = BTreeMap<u32, u64>;

pub struct Resctrl {
    pub root: PathBuf,
    /// With code and data apart there are two, and they get the same masks.
    resources: &'static [&'static str],
}

impl Resctrl {
    pub fn open(root: PathBuf) -> io::Result<Self> {
        let kinds: [&[_]; 2] = [&["L3"], &["L3DATA", "L3CODE"]];
        let why = match kinds.into_iter().find(|resources| root.join("info").join(resources[0]).exists()) {
            Some(resources) => return Ok(Self { root, resources }),
            None if root.join("info").exists() => "this processor cannot allocate its level 3 cache".into(),
            None if root.exists() => {
                format!("resctrl is not mounted; run `mount -t resctrl resctrl {}`", root.display())
            }
            None => format!("this processor or kernel has no resctrl: {} is missing", root.display()),
        };
        Err(io::Error::other(why))
    }

    /// The lock that all users of resctrl are asked to hold while they read and then write.
    pub fn lock(&self) -> io::Result<File> {
        File::open(&self.root).and_then(|root| root.lock().map(|()| root)).during("lock resctrl")
    }

    /// The fewest ways in a mask.
    pub fn least_ways(&self) -> io::Result<u32> {
        read(&self.info("min_cbm_bits"))
    }

    /// The ways that devices also fill. If the hardware names them all, that says nothing of where to stay away from.
    pub fn device_ways(&self) -> io::Result<u64> {
        let mask = |name| u64::from_str_radix(&read::<String>(&self.info(name))?, 16).map_err(io::Error::other);
        let (all, shareable) = (mask("cbm_mask")?, mask("shareable_bits")?);
        Ok(if shareable == all { 0 } else { shareable })
    }

    /// How many groups there can be, the default one among them. The scarcest resource decides, also one that is unused.
    pub fn classes(&self) -> usize {
        let info = self.root.join("info");
        names(&info, "").iter().filter_map(|it| read(&info.join(it).join("num_closids")).ok()).min().unwrap_or(1)
    }

    /// All but the default one.
    pub fn groups(&self) -> Vec<String> {
        let mut groups = names(&self.root, "");
        groups.retain(|name| !["info", "mon_groups", "mon_data"].contains(&&**name) && self.root.join(name).is_dir());
        groups
    }

    /// One for each resource. A group that is being set up for pseudo-locking has none yet.
    pub fn masks(&self, group: &str) -> io::Result<Vec<Masks>> {
        self.table(group, "schemata", 16)
    }

    /// The bytes that the default group may fill, by the id of a cache.
    pub fn sizes(&self) -> BTreeMap<u32, u64> {
        self.table("", "size", 10).ok().and_then(|mut sizes| sizes.pop()).unwrap_or_default()
    }

    /// Takes one for each resource, or one for all. Caches that have gone offline are left out, as the kernel wants.
    pub fn set_masks(&self, group: &str, masks: &[Masks]) -> io::Result<()> {
        let online = self.masks("")?;
        let line = |((resource, masks), online): ((_, &Masks), &Masks)| {
            let pairs = online.iter().map(|(id, default)| format!("{id}={:x}", masks.get(id).unwrap_or(default)));
            format!("{resource}:{}", pairs.collect::<Vec<_>>().join(";"))
        };
        let lines: Vec<_> = self.resources.iter().zip(masks.iter().cycle()).zip(&online).map(line).collect();
        self.explain(write(&self.root.join(group).join("schemata"), &lines.join("\n")))
    }

    pub fn create(&self, group: &str) -> io::Result<()> {
        self.explain(fs::create_dir(self.root.join(group)).during(&format!("make the resctrl group {group}")))
    }

    /// Its tasks go back to the default group.
    pub fn remove(&self, group: &str) -> io::Result<()> {
        let path = self.root.join(group);
        // The kernel removes a group's files with it. A copy of the tree on another file system does not.
        let removed = fs::remove_dir(&path).or_else(|error| match error.kind() {
            ErrorKind::DirectoryNotEmpty => fs::remove_dir_all(&path),
            ErrorKind::NotFound => Ok(()),
            _ => Err(error),
        });
        self.explain(removed.during(&format!("remove the resctrl group {group}")))
    }

    /// One thread at a time: older kernels take no list, and newer ones give up on it at the first that has ended.
    pub fn enrol(&self, group: &str, thread: u32) -> io::Result<()> {
        let tasks = File::options().append(true).create(true).open(self.root.join(group).join("tasks"));
        match tasks.and_then(|mut tasks| tasks.write_all(format!("{thread}\n").as_bytes())) {
            Err(error) if task::has_ended(&error) => Ok(()),
            outcome => self.explain(outcome.during(&format!("add a thread to the resctrl group {group}"))),
        }
    }

    /// In bytes. None without monitoring, and while the counter reads `Unavailable` or `Error`.
    pub fn occupancy(&self, group: &str, cache: u32) -> Option<u64> {
        read(&self.root.join(group).join(format!("mon_data/mon_L3_{cache:02}/llc_occupancy"))).ok()
    }

    /// Names and values are padded with spaces.
    fn table(&self, group: &str, file: &str, radix: u32) -> io::Result<Vec<Masks>> {
        let text: String = read(&self.root.join(group).join(file))?;
        let pair = |pair: &str| {
            let (id, value) = pair.split_once('=')?;
            Some((id.trim().parse().ok()?, u64::from_str_radix(value.trim(), radix).ok()?))
        };
        let row = |resource: &&str| {
            let line = text.lines().find_map(|line| line.trim().strip_prefix(resource)?.strip_prefix(':'));
            line.unwrap_or_default().split(';').filter_map(pair).collect()
        };
        Ok(self.resources.iter().map(row).collect())
    }

    fn info(&self, name: &str) -> PathBuf {
        self.root.join("info").join(self.resources[0]).join(name)
    }

    /// Nearly every refusal is `EINVAL`, and the reason is in a file.
    fn explain(&self, outcome: io::Result<()>) -> io::Result<()> {
        outcome.map_err(|error| match read::<String>(&self.root.join("info/last_cmd_status")) {
            Ok(reason) if reason != "ok" => io::Error::new(error.kind(), format!("{error}: {reason}")),
            _ => error,
        })
    }
}
