//! The flow file of the demo, and a scratch directory to work in.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

const FLOWS: &str = include_str!("../../../../examples/demo/office.flows");
const PATTERNS: &str = include_str!("../../../../examples/demo/attacks.txt");

pub struct Rules {
    /// What the reader knows the file as.
    pub name: String,
    pub text: String,
    /// Absolute.
    pub path: PathBuf,
    scratch: TempDir,
}

impl Rules {
    /// The user's flow file, or else the demo's own.
    pub fn prepare(flows: Option<&Path>) -> Result<Self> {
        let scratch = tempfile::Builder::new().prefix("weir-demo-").tempdir().context("cannot create a directory")?;
        let own = scratch.path().join("office.flows");
        fs::write(&own, FLOWS)?;
        fs::write(scratch.path().join("attacks.txt"), PATTERNS)?;
        let path = flows.unwrap_or(&own);
        // A wrong rule is better reported now than by a child process.
        crate::load::Loader::default().flows(path)?.build(None)?;
        Ok(Self {
            name: path.file_name().unwrap_or_default().display().to_string(),
            text: String::from_utf8_lossy(&fs::read(path)?).into_owned(),
            path: std::path::absolute(path)?,
            scratch,
        })
    }

    pub fn scratch(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// A subcommand of this binary that works on these rules.
    pub fn command(&self, subcommand: &str) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args([subcommand, "--flows"]).arg(&self.path);
        Ok(command)
    }
}
