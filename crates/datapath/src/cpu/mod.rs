//! What the kernel says of processors, memory and caches, and the ways to put tasks on them.

mod cgroup;
mod resctrl;
mod sysfs;
pub mod task;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::str::FromStr;

pub use self::cgroup::{Cgroup, Cpuset};
pub use self::resctrl::{Masks, Resctrl};
pub use self::sysfs::Sysfs;
use crate::Datapath;
use crate::kernel::During;
use crate::worker::Thread;

impl Datapath {
    /// The kernel's id of each worker.
    pub fn worker_threads(&self) -> Vec<u32> {
        self.crew.ask_each(|| |_: &mut Thread| rustix::thread::gettid().as_raw_pid() as u32)
    }

    /// Each worker's load over the last whole second.
    pub fn worker_loads(&self) -> Vec<f64> {
        self.crew.ask_each(|| |thread: &mut Thread| thread.util_plus())
    }
}

/// One of the kernel's small files, without the white space around it.
pub fn read<T: FromStr>(path: &Path) -> io::Result<T> {
    let text = fs::read_to_string(path);
    let parse = |text: String| text.trim().parse().map_err(|_| io::Error::other(format!("{text:?} makes no sense")));
    text.and_then(parse).during(&format!("read {}", path.display()))
}

/// The kernel takes each `write` as one command, and some files only one that ends its line.
pub fn write(path: &Path, value: &str) -> io::Result<()> {
    let written = File::create(path).and_then(|mut file| file.write_all(format!("{value}\n").as_bytes()));
    written.during(&format!("write {value:?} to {}", path.display()))
}

/// The names in a directory that begin with `prefix`, in order. A directory that cannot be read has none.
fn names(directory: &Path, prefix: &str) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.retain(|name| name.starts_with(prefix));
    names.sort();
    names
}
