//! The file that the demo enforces, and a scratch directory to work in.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;
use weir_policy::{PortId, Site};

use crate::load::{Loader, Source};

/// What the switch starts with: everything passes, and is remembered.
pub const WATCHING: &str = "version: 1\nmode: audit\n";
pub const REVIEWED: &str = include_str!("../../../../examples/demo/weir.yaml");
const PATTERNS: &str = include_str!("../../../../examples/demo/attacks.txt");

pub struct Rules {
    /// What the reader knows the file as.
    pub name: String,
    /// Its path is absolute.
    pub source: Source,
    /// The user's, which the demo leaves as it is.
    pub is_given: bool,
    scratch: TempDir,
}

impl Rules {
    /// The user's file, or else a copy of this policy, which the demo may rewrite.
    pub fn prepare(given: Option<Source>, policy: &str) -> Result<Self> {
        let scratch = tempfile::Builder::new().prefix("weir-demo-").tempdir().context("cannot create a directory")?;
        let own = scratch.path().join("weir.yaml");
        fs::write(&own, policy)?;
        fs::write(scratch.path().join("attacks.txt"), PATTERNS)?;
        let (is_given, mut source) = (given.is_some(), given.unwrap_or(Source::Policy(own)));
        // A wrong rule is better reported now than by a child process.
        source.load(&Loader::default(), |_| Ok(Site::Capture(PortId::UNKNOWN)))?.build(None)?;
        let (Source::Flows(path) | Source::Policy(path)) = &mut source;
        *path = std::path::absolute(&*path)?;
        Ok(Self { name: path.file_name().unwrap_or_default().display().to_string(), source, is_given, scratch })
    }

    pub fn path(&self) -> &Path {
        self.source.path()
    }

    pub fn text(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(self.path())?).into_owned())
    }

    pub fn is_policy(&self) -> bool {
        matches!(self.source, Source::Policy(_))
    }

    pub fn scratch(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// `weir replay` or `weir trace` on these rules.
    pub fn command(&self, subcommand: &str) -> Result<Command> {
        let mut command = weir(subcommand)?;
        command.arg(if self.is_policy() { "--policy" } else { "--flows" }).arg(self.path());
        Ok(command)
    }
}

/// A subcommand of this binary.
pub fn weir(subcommand: &str) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(subcommand);
    Ok(command)
}
