//! What every benchmark needs: the binary, the cores, scratch files, and taking turns.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, ScopedJoinHandle};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};
use tempfile::TempDir;

use crate::machine;
use crate::weir::Weir;

/// The time between two packets of a capture, in nanoseconds.
const PACKET_GAP: u64 = 500;

/// Takes one sample each time that it is called.
pub type Contender<'a> = &'a mut dyn FnMut() -> Result<f64>;

pub struct Rig {
    pub weir: Weir,
    /// Never empty. Whatever is measured on one core runs on the first of these.
    pub cores: Vec<usize>,
    pub rounds: usize,
    scratch: TempDir,
    interrupted: Arc<AtomicBool>,
}

/// A capture file.
pub struct Capture {
    pub path: PathBuf,
    pub packets: u64,
}

impl Rig {
    pub fn new(rounds: usize) -> Result<Self> {
        // A signal only sets a flag, so that peers are ended and files removed on the way out.
        let interrupted = Arc::default();
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
        }
        let scratch = tempfile::Builder::new().prefix("weir-bench-").tempdir()?;
        Ok(Self { weir: Weir::find()?, cores: machine::cores()?, rounds, scratch, interrupted })
    }

    pub fn interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    /// Writes a scratch file, in place of any earlier one of that name.
    pub fn write(&self, name: &str, text: &str) -> Result<PathBuf> {
        let path = self.scratch.path().join(name);
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    /// Writes a capture, in place of any earlier one of that name.
    pub fn capture(&self, name: &str, frames: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<Capture> {
        self.timed_capture(name, (1..).map(|number| number * PACKET_GAP).zip(frames))
    }

    pub fn timed_capture(&self, name: &str, frames: impl Iterator<Item = (u64, impl AsRef<[u8]>)>) -> Result<Capture> {
        let (path, mut packets) = (self.scratch.path().join(name).with_extension("pcap"), 0);
        let timed = frames.inspect(|_| packets += 1);
        weir_capture::save(&path, timed).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Capture { path, packets })
    }

    /// Lets the contenders take turns, so that a busy spell of the machine hits them alike. Returns each one's samples.
    pub fn interleave<const N: usize>(&self, contenders: [Contender; N]) -> Result<[Vec<f64>; N]> {
        let mut samples = self.take_turns(self.rounds, N, |nth| contenders[nth]())?;
        Ok(std::array::from_fn(|nth| std::mem::take(&mut samples[nth])))
    }

    /// The same for any outcomes. `turn` is given the number of a contender.
    pub fn take_turns<T>(
        &self,
        rounds: usize,
        contenders: usize,
        mut turn: impl FnMut(usize) -> Result<T>,
    ) -> Result<Vec<Vec<T>>> {
        let mut outcomes = Vec::from_iter((0..contenders).map(|_| Vec::new()));
        for round in 0..rounds {
            // Nobody always goes first.
            for nth in (0..contenders).map(|nth| (nth + round) % contenders) {
                ensure!(!self.interrupted(), "interrupted");
                outcomes[nth].push(turn(nth)?);
            }
        }
        Ok(outcomes)
    }
}

/// Waits for a thread, and passes its panic on.
pub fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Works on each on a thread of its own.
pub fn side_by_side<T: Send, R: Send>(
    all: impl Iterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> impl Iterator<Item = R> {
    let outcomes = thread::scope(|scope| {
        let threads = Vec::from_iter(all.map(|one| scope.spawn(|| work(one))));
        Vec::from_iter(threads.into_iter().map(join))
    });
    outcomes.into_iter()
}
