//! The processor time and the memory that one run of weir takes, and the rows that compare two such runs.

use std::ffi::OsStr;
use std::io::{Read, Seek};
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::machine;
use crate::report::{Figure, Series, Target};
use crate::rig::Rig;

/// Ten times the work, with room for sorting and for tables that have outgrown the processor's caches.
pub const LINEAR: Target = Target::RatioBelow(15.0);
/// Of processor time, in seconds.
const QUICK: Target = Target::AtMost(1.0);
/// No run may have more than this for its data. One that needs more dies, which fails the benchmark.
const CAP_MIB: u64 = 512;

#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    pub megabytes: f64,
}

/// Takes one sample each time that it is called.
pub type Trial<'a> = &'a mut dyn FnMut() -> Result<Cost>;

/// A run that has ended.
pub struct Ended {
    pub cost: Cost,
    /// None after a signal, such as that of an allocation which failed.
    pub code: Option<i32>,
    /// Both of its outputs.
    pub said: String,
}

impl Cost {
    /// What a process has taken so far.
    pub fn of(process: u32) -> Result<Self> {
        Ok(Self { seconds: machine::processor_time(process)?, megabytes: machine::peak_memory(process)? as f64 / 1e6 })
    }
}

impl Ended {
    /// Its cost, if it has ended with this code and has said these words.
    pub fn with(self, code: i32, words: &str) -> Result<Cost> {
        let start: String = self.said.chars().take(300).collect();
        ensure!(self.code == Some(code) && self.said.contains(words), "weir ended with {:?}: {start}", self.code);
        Ok(self.cost)
    }
}

/// Runs weir to its end, under the cap.
pub fn capped(rig: &Rig, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Ended> {
    let (mut command, mut output) = (Command::new("prlimit"), tempfile::tempfile()?);
    command.args(["--core=0", &format!("--data={}", CAP_MIB << 20)]).arg(&rig.weir.path).args(arguments);
    let mut child = command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?).spawn()?;
    // The peak that `wait` reports would include this program's own, which a child inherits.
    let mut peak = 0;
    while let Ok(now) = machine::peak_memory(child.id()) {
        peak = now;
        thread::sleep(Duration::from_millis(1));
    }
    let seconds = machine::processor_time(child.id());
    let (code, mut said) = (child.wait()?.code(), String::new());
    output.rewind()?;
    output.read_to_string(&mut said)?;
    Ok(Ended { cost: Cost { seconds: seconds?, megabytes: peak as f64 / 1e6 }, code, said })
}

/// The rows for some work, against a tenth of it.
pub fn growth(rig: &Rig, title: &str, whole: Trial, tenth: Trial) -> Result<[Figure; 2]> {
    compare(rig, title, whole, ("a tenth of it", tenth), [LINEAR, LINEAR])
}

/// The rows for input that is ten times past a limit, against input that is just past it.
pub fn refusal(rig: &Rig, title: &str, far: Trial, near: Trial) -> Result<[Figure; 2]> {
    compare(rig, title, far, ("just past the limit", near), [QUICK, Target::None])
}

/// A row for the time, and one for the memory.
pub fn compare(
    rig: &Rig,
    title: &str,
    ours: Trial,
    (peer, theirs): (&str, Trial),
    [time, memory]: [Target; 2],
) -> Result<[Figure; 2]> {
    let (mut our_peaks, mut their_peaks) = (Vec::new(), Vec::new());
    let seconds = |trial: Trial, peaks: &mut Vec<f64>| {
        trial()
            .inspect(|cost| peaks.push(cost.megabytes))
            .map(|cost| cost.seconds)
            .map_err(|e| e.context(title.to_owned()))
    };
    let [our_times, their_times] =
        rig.interleave([&mut || seconds(ours, &mut our_peaks), &mut || seconds(theirs, &mut their_peaks)])?;
    Ok([
        Figure::new(format!("{title}: processor time"), "s", our_times, Series::new(peer, their_times), time),
        Figure::new(format!("{title}: memory"), "MB", our_peaks, Series::new(peer, their_peaks), memory),
    ])
}
