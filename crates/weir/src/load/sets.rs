//! The files that flows from OpenFlow may use. A controller knows them by name, and can read no other.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::tz::TimeZone;
use weir_datapath::privileges::entrust;
use weir_engine::security::{Files, Shelf};
use weir_openflow::{Vocabulary, quoted};

use super::{Cache, Disk, Loader, read_regular};

/// `NAME=PATH`.
#[derive(Clone)]
pub struct NamedSet(String, String);

#[derive(Clone)]
pub struct Sets {
    paths: BTreeMap<String, String>,
    cache_dir: Option<PathBuf>,
    pub learning: Arc<weir_facts::Settings>,
}

struct Names {
    sets: Sets,
    /// The files of the sets that have been listed, as `SET/FILE`.
    members: BTreeMap<String, String>,
    inputs: Vec<PathBuf>,
}

impl FromStr for NamedSet {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, path) = text.split_once('=').ok_or("write a set as NAME=PATH, such as web=rules/web.rules")?;
        let is_name =
            (1..=64).contains(&name.len()) && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c));
        is_name.then(|| Self(name.into(), path.into())).ok_or("a set's name has 1 to 64 letters, digits, '-' and '_'")
    }
}

impl Sets {
    /// Each must be readable now. It is compiled when a flow first names it, which says what kind it is.
    pub fn new(named: &[NamedSet], loader: &Loader) -> Result<Self> {
        let (mut paths, mut inputs) = (BTreeMap::new(), Vec::new());
        let mut disk = Disk { directory: Path::new(""), cache: None, inputs: &mut inputs, ports: Default::default() };
        for NamedSet(name, path) in named {
            ensure!(paths.insert(name.clone(), path.clone()).is_none(), "--set {name} is given twice");
            let read = disk.list(path).and_then(|files| files.iter().try_for_each(|file| disk.read(file).map(drop)));
            read.map_err(|why| anyhow!(why)).with_context(|| format!("--set {name}"))?;
        }
        Ok(Self { paths, cache_dir: loader.cache_dir.clone(), learning: Arc::new(loader.facts.settings()?) })
    }

    pub fn names(&self) -> Vec<String> {
        self.paths.keys().cloned().collect()
    }

    /// It reads each set once.
    pub fn vocabulary(&self) -> Vocabulary<'static> {
        let files = Files::on(Names { sets: self.clone(), members: BTreeMap::new(), inputs: Vec::new() });
        Vocabulary { kinds: weir_inspect::ACTIONS, files, learning: Arc::clone(&self.learning) }
    }
}

impl Names {
    fn path(&self, name: &str) -> Result<String, String> {
        let unknown = || format!("the switch has no set named {}; `weir run --set NAME=PATH` names one", quoted(name));
        self.sets.paths.get(name).cloned().ok_or_else(unknown)
    }

    fn disk(&mut self) -> Disk<'_> {
        let cache = self.sets.cache_dir.as_deref().and_then(|directory| Cache::open(directory).ok());
        Disk { directory: Path::new(""), cache, inputs: &mut self.inputs, ports: Default::default() }
    }
}

impl Shelf for Names {
    fn read(&mut self, name: &str) -> Result<Vec<u8>, String> {
        let path = self.members.remove(name).map_or_else(|| self.path(name), Ok)?;
        entrust(|| read_regular(Path::new(&path))).map_err(|error| format!("cannot read the set {name}: {error}"))
    }

    fn list(&mut self, name: &str) -> Result<Vec<String>, String> {
        let pattern = self.path(name)?;
        let files =
            entrust(|| self.disk().list(&pattern)).map_err(|_| format!("cannot list the files of the set {name}"))?;
        let member = |path: &String| format!("{name}/{}", Path::new(path).file_name().unwrap_or_default().display());
        let names: Vec<String> = files.iter().map(member).collect();
        self.members = names.iter().cloned().zip(files).collect();
        Ok(names)
    }

    fn time_zone(&mut self, name: Option<&str>) -> Result<TimeZone, String> {
        entrust(|| self.disk().time_zone(name))
    }

    fn recall(&mut self, key: &str) -> Option<Vec<u8>> {
        entrust(|| self.disk().recall(key))
    }

    fn keep(&mut self, key: &str, bytes: &[u8]) {
        entrust(|| self.disk().keep(key, bytes));
    }
}
