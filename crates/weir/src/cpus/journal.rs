//! What a switch has changed outside its own process, on disk before it is changed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use weir_datapath::cpu::Cgroup;

use super::confinement::Confinement;
use super::partition::Claim;
use crate::control::Instance;
use crate::files;
use crate::output::note;
use crate::state::{check_version, set_aside};

const VERSION: u32 = 1;

/// A later version of weir may have to read it.
#[derive(Default, Serialize, Deserialize)]
pub struct Journal {
    /// The first journals had none, and are of format 1.
    #[serde(default)]
    version: u32,
    /// By their directories.
    pub cgroups: BTreeMap<PathBuf, Confinement>,
    pub cache: Option<Claim>,
    #[serde(skip)]
    path: PathBuf,
}

/// The switch must not be running. What cannot be undone is only reported, so that it blocks no start.
pub fn undo_leftovers(instance: &Instance) -> Result<()> {
    let path = instance.cpus_file()?;
    let Ok(file) = File::open(&path) else { return Ok(()) };
    let read = || {
        // It names files to write to.
        files::ensure_own(&file.metadata()?)?;
        let mut json = Vec::new();
        (&file).read_to_end(&mut json)?;
        Journal::parse(&json).map(Some).or_else(|fault| set_aside(&path, &fault).map(|()| None))
    };
    match read() {
        Ok(journal) => journal.into_iter().for_each(|journal| Journal { path: path.clone(), ..journal }.undo()),
        Err(error) => note(format_args!("cannot undo what {} lists: {error:#}", path.display())),
    }
    Ok(())
}

impl Journal {
    pub fn new(path: PathBuf) -> Self {
        Self { version: VERSION, path, ..Self::default() }
    }

    fn parse(json: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Header {
            #[serde(default)]
            version: u32,
        }
        let damaged = |error| format!("it is damaged ({error})");
        check_version(serde_json::from_slice::<Header>(json).map_err(damaged)?.version, VERSION)?;
        serde_json::from_slice(json).map_err(damaged)
    }

    pub fn save(&self) -> Result<()> {
        let saved = files::replace(&self.path, |out| serde_json::to_writer(out, self).map_err(io::Error::from));
        saved.map(drop).with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Gives a cgroup's tasks back what they had.
    pub fn release(&mut self, cgroup: &Cgroup) {
        if let Some(Err(error)) = self.cgroups.remove(&cgroup.0).map(|confinement| confinement.undo(cgroup)) {
            note(format_args!("cannot release a function: {error:#}"));
        }
    }

    pub fn undo(mut self) {
        while let Some(directory) = self.cgroups.keys().next().cloned() {
            self.release(&Cgroup(directory));
        }
        if let Some(Err(error)) = self.cache.as_ref().map(Claim::undo) {
            note(format_args!("cannot give the cache back: {error:#}"));
        }
        // It was never written if nothing was changed.
        let _ = fs::remove_file(&self.path);
    }
}
