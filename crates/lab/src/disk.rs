//! A disk that is small enough to fill.
#![allow(unsafe_code)]

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{check, output_of};

/// A tmpfs that only the calling thread sees, with the threads and processes that it starts from now on.
pub struct SmallDisk(PathBuf);

impl SmallDisk {
    /// Creates the directory, and mounts the disk on it.
    pub fn mount(directory: &Path, bytes: usize) -> Result<Self> {
        std::fs::create_dir(directory)?;
        // SAFETY: no memory is involved. The thread goes on with a copy of the mounts that it had.
        check(unsafe { libc::unshare(libc::CLONE_NEWNS) }).context("cannot create a mount namespace")?;
        output_of(Command::new("mount").args(["--make-rprivate", "/"]))?;
        output_of(Command::new("mount").args(["-t", "tmpfs", "-o", &format!("size={bytes}"), "tmpfs"]).arg(directory))?;
        Ok(Self(directory.into()))
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        // Only so that the directory can be removed: the mount ends with the thread anyway.
        let _ = output_of(Command::new("umount").arg("--lazy").arg(&self.0));
    }
}
