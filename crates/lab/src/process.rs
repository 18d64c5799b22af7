//! A background process that cannot outlive its owner.

use std::fs::{self, DirEntry, File};
use std::os::fd::AsRawFd;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Mutex, MutexGuard};

use anyhow::{Context, Result, ensure};
use weir_wire::locks::lock;

use crate::{check, eventually, wait_until};

/// Runs a command to its end. Returns its standard output if it succeeds, and else an error with all that it printed.
pub fn output_of(command: &mut Command) -> Result<String> {
    let line = line_of(command);
    let output = command.output().with_context(|| format!("cannot run `{line}`"))?;
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{line}` failed ({}): {stderr}{stdout}", output.status);
    Ok(stdout)
}

/// The standard error of a command that must exit with 2. One that goes on running instead is killed.
pub fn refusal_of(mut command: Command) -> Result<String> {
    let (line, log) = (line_of(&command), tempfile::tempfile()?);
    command.stdout(Stdio::null());
    let mut process = Process::spawn_logging(command, log)?;
    let status = process.wait()?;
    ensure!(status.code() == Some(2), "`{line}` ended with {status}: {}", process.output());
    Ok(process.output())
}

fn line_of(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}

/// A running command whose standard output and error are collected. Dropping it kills it.
pub struct Process {
    child: Mutex<Child>,
    /// It has no name, so it cannot be left behind.
    log: File,
}

impl Process {
    pub fn spawn(mut command: Command) -> Result<Self> {
        let log = tempfile::tempfile()?;
        command.stdout(log.try_clone()?);
        Self::spawn_logging(command, log)
    }

    /// The same, once it has printed `sign`.
    pub fn start(command: Command, sign: &str) -> Result<Self> {
        let process = Self::spawn(command)?;
        process.wait_for_output(sign).map(|()| process)
    }

    fn spawn_logging(mut command: Command, log: File) -> Result<Self> {
        command.stderr(log.try_clone()?);
        let child = command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Self { child: Mutex::new(child), log })
    }

    pub fn id(&self) -> u32 {
        self.child().id()
    }

    /// All that it has printed so far.
    pub fn output(&self) -> String {
        // Opened anew, so that reading does not move the offset at which the process writes.
        let path = format!("/proc/self/fd/{}", self.log.as_raw_fd());
        String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
    }

    pub fn wait_for_output(&self, text: &str) -> Result<()> {
        wait_until(&format!("it prints {text:?}"), || self.has_ended() || self.output().contains(text))
            .with_context(|| format!("it printed: {}", self.output()))?;
        ensure!(self.output().contains(text), "it ended before it printed {text:?}: {}", self.output().trim_end());
        Ok(())
    }

    /// Sends a signal, such as `libc::SIGHUP`.
    #[allow(unsafe_code)]
    pub fn signal(&self, signal: i32) -> Result<()> {
        ensure!(!self.has_ended(), "it has already ended, and printed: {}", self.output());
        // SAFETY: no memory is involved. The child has not been reaped, so the id is still its own.
        Ok(check(unsafe { libc::kill(self.id() as libc::pid_t, signal) })?)
    }

    /// Sends SIGSTOP, and waits until it has taken hold: a thread runs on for a while after the signal is sent.
    pub fn freeze(&self) -> Result<()> {
        self.signal(libc::SIGSTOP)?;
        let is_stopped =
            |thread: DirEntry| fs::read_to_string(thread.path().join("stat")).is_ok_and(|it| it.contains(") T "));
        eventually("every thread has stopped", || {
            Ok(fs::read_dir(format!("/proc/{}/task", self.id()))?.flatten().all(is_stopped))
        })
    }

    /// Waits for it to end by itself.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        wait_until("it ends", || self.has_ended()).with_context(|| format!("it printed: {}", self.output()))?;
        Ok(self.child().wait()?)
    }

    /// Asks it to end, and waits until it has.
    pub fn stop(&mut self) -> Result<ExitStatus> {
        self.signal(libc::SIGTERM)?;
        self.wait()
    }

    /// Kills it, and waits until it is gone. It must still have been running.
    pub fn crash(&self) -> Result<()> {
        self.signal(libc::SIGKILL)?;
        wait_until("it ends", || self.has_ended())
    }

    fn has_ended(&self) -> bool {
        !matches!(self.child().try_wait(), Ok(None))
    }

    fn child(&self) -> MutexGuard<'_, Child> {
        lock(&self.child)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only when it is gone already.
        let _ = self.child().kill();
        let _ = self.child().wait();
    }
}
