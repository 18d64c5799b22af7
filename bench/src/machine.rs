//! The machine's cores and memory.

use std::fs;

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The cores that this program may use, last first: the first ones tend to serve the interrupts.
pub fn cores() -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).rev().filter(|&core| allowed.is_set(core)).collect())
}

/// Calls `work` on the given cores. Programs that it starts stay on them.
pub fn pinned<T>(cores: &[usize], work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (before, mut chosen) = (sched_getaffinity(None)?, CpuSet::new());
    cores.iter().for_each(|&core| chosen.set(core));
    sched_setaffinity(None, &chosen)?;
    let result = work();
    sched_setaffinity(None, &before)?;
    result
}

pub fn describe(cores: &[usize]) -> Result<String> {
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let model = field(&processors, "model name").unwrap_or(std::env::consts::ARCH);
    Ok(format!("{model}, {} cores, Linux {}", cores.len(), kernel.trim()))
}

/// The most bytes that a process has had resident so far.
pub fn peak_memory(process: u32) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let peak = field(&status, "VmHWM").context("the process has ended")?;
    Ok(peak.trim_end_matches(" kB").parse::<u64>()? * 1024)
}

/// The seconds that all threads of a process have run. It may have ended, if nobody has waited for it yet.
#[expect(unsafe_code, reason = "/proc counts in hundredths of a second, or leaves out the threads that have ended")]
pub fn processor_time(process: u32) -> Result<f64> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call writes only to the value that it is given.
    let is_known = unsafe {
        libc::clock_getcpuclockid(process as libc::pid_t, &mut clock) == 0 && libc::clock_gettime(clock, &mut time) == 0
    };
    is_known.then(|| time.tv_sec as f64 + time.tv_nsec as f64 / 1e9).context("there is no such process")
}

/// The value of the first `name: value` line.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
}
