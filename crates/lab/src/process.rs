//! A background process that cannot outlive its owner.

use std::process::{Child, Command, ExitStatus};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::wait_until;

/// A running command whose standard output and error are collected. Dropping it kills it.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(mut command: Command) -> Result<Self> {
        let log = NamedTempFile::new()?;
        command.stdout(log.as_file().try_clone()?).stderr(log.as_file().try_clone()?);
        let child = command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Self { child, log })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that it has printed so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap_or_default()).into_owned()
    }

    pub fn wait_for_output(&self, text: &str) -> Result<()> {
        wait_until(&format!("it prints {text:?}"), || self.output().contains(text))
            .with_context(|| format!("it printed: {}", self.output()))
    }

    /// Sends a signal, such as `libc::SIGHUP`.
    #[allow(unsafe_code)]
    pub fn signal(&mut self, signal: i32) -> Result<()> {
        ensure!(self.child.try_wait()?.is_none(), "it has already ended, and printed: {}", self.output());
        // SAFETY: no memory is involved. The child has not been reaped, so the id is still its own.
        let result = unsafe { libc::kill(self.id() as libc::pid_t, signal) };
        ensure!(result == 0, std::io::Error::last_os_error());
        Ok(())
    }

    /// Waits for it to end by itself.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        wait_until("it ends", || !matches!(self.child.try_wait(), Ok(None)))
            .with_context(|| format!("it printed: {}", self.output()))?;
        Ok(self.child.wait()?)
    }

    /// Asks it to end, and waits until it has.
    pub fn stop(&mut self) -> Result<ExitStatus> {
        self.signal(libc::SIGTERM)?;
        self.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only when it is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
