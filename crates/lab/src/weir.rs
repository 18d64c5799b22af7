//! The real `weir run` in a lab, and what it reports.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{Lab, Namespace, Process, output_of, refusal_of};

/// What a switch or a controller prints once it has started.
pub const READY: &str = "weir: ready";

/// A running switch. Its working directory and its control socket are in the lab's directory.
pub struct Weir {
    pub process: Process,
    launcher: Launcher,
}

struct Launcher {
    namespace: Namespace,
    binary: PathBuf,
    directory: PathBuf,
}

impl Weir {
    /// Starts `weir run` with these arguments, and waits until it forwards.
    pub fn start(lab: &Lab, binary: impl AsRef<Path>, arguments: &str) -> Result<Self> {
        Self::start_with(lab, binary, |command| _ = command.args(arguments.split_whitespace()))
    }

    /// For arguments that may hold white space.
    pub fn start_with(lab: &Lab, binary: impl AsRef<Path>, add_arguments: impl FnOnce(&mut Command)) -> Result<Self> {
        let binary = std::path::absolute(binary)?;
        let launcher = Launcher { namespace: lab.switch.clone(), binary, directory: lab.directory().into() };
        let mut command = launcher.command("run");
        add_arguments(&mut command);
        Ok(Self { process: Process::start(command, READY)?, launcher })
    }

    /// A command that reaches this switch. The arguments are split at white space.
    pub fn command(&self, arguments: &str) -> Command {
        self.launcher.command(arguments)
    }

    /// What a command that must succeed prints.
    pub fn text(&self, arguments: &str) -> Result<String> {
        output_of(&mut self.command(arguments))
    }

    /// What a command that must exit with 2 says.
    pub fn refusal(&self, arguments: &str) -> Result<String> {
        refusal_of(self.command(arguments))
    }

    /// Runs `weir stop`, which gives the interfaces back, and fails unless the switch ends well.
    pub fn stop(&mut self) -> Result<()> {
        self.text("stop")?;
        let status = self.process.wait()?;
        ensure!(status.success(), "the switch ended with {status}: {}", self.process.output());
        Ok(())
    }

    /// The JSON answer to a command such as `status --rules`.
    pub fn ask(&self, arguments: &str) -> Result<Value> {
        Ok(serde_json::from_str(&output_of(self.command(arguments).arg("--json"))?)?)
    }

    /// The number at a JSON pointer of its status. Only a reason among `drops` may be missing, and is then 0.
    pub fn count(&self, pointer: &str) -> Result<u64> {
        let status = self.ask("status")?;
        match status.pointer(pointer) {
            None if pointer.contains("/drops/") => Ok(0),
            found => found.and_then(Value::as_u64).with_context(|| format!("{pointer} is no count in {status}")),
        }
    }
}

impl Launcher {
    fn command(&self, arguments: &str) -> Command {
        command(&self.namespace, &self.binary, &self.directory, arguments)
    }
}

pub(crate) fn command(namespace: &Namespace, binary: &Path, directory: &Path, arguments: &str) -> Command {
    let mut command = namespace.command(binary);
    // A relative path keeps the socket's address short, however long the directory's name is.
    command.args(arguments.split_whitespace()).current_dir(directory).env("WEIR_RUN_DIR", ".");
    command
}

/// The events in a file, less a last line that is still being written.
pub fn read_events(path: &Path) -> Result<Vec<Value>> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    lines.map(|line| serde_json::from_str(line).with_context(|| format!("not an event: {line}"))).collect()
}
