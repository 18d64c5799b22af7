//! Finding the binary under test, and replaying captures through it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use weir_lab::output_of;

use crate::TURN;
use crate::machine;
use crate::rig::{Capture, Rig};

const TRIAL_BYTES: u64 = 150_000_000;

pub struct Weir {
    pub path: PathBuf,
}

/// What `weir replay --json` prints.
#[derive(Debug, Deserialize)]
pub struct Replayed {
    pub packets: u64,
    pub forwarded: u64,
    pub alerts: u64,
    pub connections: u64,
    pub seconds: f64,
}

/// A capture and rules, to be replayed in memory for about one turn at a time.
pub struct Looped<'a> {
    weir: &'a Weir,
    capture: &'a Capture,
    flows: PathBuf,
    /// One worker runs on each.
    cores: &'a [usize],
    pub loops: u64,
}

impl Weir {
    pub fn find() -> Result<Self> {
        let path = match env::var_os("WEIR") {
            Some(path) => path.into(),
            None => env::current_exe()?.with_file_name("weir"),
        };
        let found = path.canonicalize();
        Ok(Self { path: found.with_context(|| format!("no weir at {}: build it, or set WEIR", path.display()))? })
    }

    /// Streams a capture from its file. Also returns the most bytes that were resident.
    pub fn stream(&self, capture: &Capture, flows: &Path, max_connections: usize) -> Result<(Replayed, u64)> {
        let mut command = self.replay(capture, flows);
        command.arg(format!("--max-connections={max_connections}"));
        let mut child = command.stdout(Stdio::piped()).spawn()?;
        // The peak that `wait` reports would include this program's own, which a child inherits.
        let mut peak = 0;
        while child.try_wait()?.is_none() {
            peak = machine::peak_memory(child.id()).unwrap_or(peak);
            thread::sleep(Duration::from_millis(1));
        }
        let output = child.wait_with_output()?;
        ensure!(output.status.success(), "weir replay failed ({})", output.status);
        Ok((serde_json::from_slice(&output.stdout)?, peak))
    }

    fn replay(&self, capture: &Capture, flows: &Path) -> Command {
        let mut command = Command::new(&self.path);
        command.args([OsStr::new("replay"), capture.path.as_ref(), "--json".as_ref(), "--flows".as_ref()]).arg(flows);
        command
    }
}

impl Replayed {
    pub fn mpps(&self) -> f64 {
        self.packets as f64 / self.seconds / 1e6
    }

    pub fn forwarded_share(&self) -> f64 {
        self.forwarded as f64 / self.packets as f64
    }

    /// Fails unless every packet was forwarded and that many connections were tracked.
    pub fn expect_all(&self, connections: u64) -> Result<()> {
        ensure!(self.forwarded == self.packets, "weir dropped packets: {self:?}");
        ensure!(self.connections == connections, "weir did not track {connections} connections: {self:?}");
        Ok(())
    }
}

impl<'a> Looped<'a> {
    /// Finds out, by a short trial, how many loops fill a turn.
    pub fn new(rig: &'a Rig, capture: &'a Capture, flows: PathBuf, workers: usize) -> Result<Self> {
        let cores = rig.cores.get(..workers).with_context(|| format!("needs {workers} cores"))?;
        let mut looped = Self {
            weir: &rig.weir,
            capture,
            flows,
            cores,
            loops: TRIAL_BYTES.div_ceil(capture.path.metadata()?.len()),
        };
        let trial = looped.run()?;
        looped.loops = (looped.loops as f64 * TURN.as_secs_f64() / trial.seconds).ceil() as u64;
        Ok(looped)
    }

    /// For a capture that fills a turn by itself.
    pub fn once(rig: &'a Rig, capture: &'a Capture, flows: PathBuf) -> Self {
        Self { weir: &rig.weir, capture, flows, cores: &rig.cores[..1], loops: 1 }
    }

    pub fn run(&self) -> Result<Replayed> {
        let mut command = self.weir.replay(self.capture, &self.flows);
        command.args([format!("--loop={}", self.loops), format!("--workers={}", self.cores.len())]);
        let began = Instant::now();
        let run: Replayed = serde_json::from_str(&machine::pinned(self.cores, || output_of(&mut command))?)?;
        ensure!(run.packets == self.loops * self.capture.packets, "weir skipped packets: {run:?}");
        ensure!(run.seconds > 0.0 && run.seconds < began.elapsed().as_secs_f64(), "weir's clock is wrong: {run:?}");
        Ok(run)
    }
}
