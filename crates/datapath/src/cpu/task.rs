//! Where a thread runs, where its memory lies, and how busy it is. The id 0 is the calling thread.
#![allow(unsafe_code)]

use std::ffi::c_ulong;
use std::{fs, io};

use weir_chain::cpu::Ids;

use crate::kernel::check;
use crate::privileges::{Capabilities, needing};

const WORDS: usize = (Ids::LIMIT / c_ulong::BITS) as usize;
/// The calls for memory read one bit fewer than they are told to.
const MAX_NODE: c_ulong = Ids::LIMIT as c_ulong + 1;

type Mask = [c_ulong; WORDS];

fn mask_of(ids: &Ids) -> Mask {
    let mut mask = [0; WORDS];
    ids.range(..Ids::LIMIT).for_each(|id| mask[(id / c_ulong::BITS) as usize] |= 1 << (id % c_ulong::BITS));
    mask
}

/// The online processors that it may run on.
pub fn affinity(thread: u32) -> io::Result<Ids> {
    let mut mask: Mask = [0; WORDS];
    // SAFETY: the kernel writes no more than the length that it is given.
    let length =
        check(unsafe { libc::syscall(libc::SYS_sched_getaffinity, thread, size_of::<Mask>(), &raw mut mask) })?;
    let bits = (length as u32 * u8::BITS).min(Ids::LIMIT);
    Ok((0..bits).filter(|id| mask[(id / c_ulong::BITS) as usize] >> (id % c_ulong::BITS) & 1 == 1).collect())
}

/// The kernel silently leaves out what the thread's cpuset lacks, and fails only if that is all.
pub fn set_affinity(thread: u32, cpus: &Ids) -> io::Result<()> {
    let mask = mask_of(cpus);
    // SAFETY: the kernel reads no more than the length that it is given.
    check(unsafe { libc::syscall(libc::SYS_sched_setaffinity, thread, size_of::<Mask>(), &raw const mask) })
        .map(drop)
        .map_err(needing(Capabilities::SYS_NICE))
}

/// Those of `cpus` that this process's cpuset has. They may lie outside the affinity that it has inherited.
pub fn attainable(cpus: &Ids) -> Ids {
    let try_out = || set_affinity(0, cpus).and_then(|()| affinity(0));
    std::thread::scope(|scope| scope.spawn(try_out).join()).ok().and_then(Result::ok).unwrap_or_default()
}

/// The nodes whose memory this process's cpuset has. A kernel without cpusets does not say.
pub fn memory_allowed() -> Option<Ids> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    status.lines().find_map(|line| line.strip_prefix("Mems_allowed_list:"))?.parse().ok()
}

/// New pages come from `node` while it has any, for this thread and those that it starts from now on.
pub fn prefer_memory(node: u32) -> io::Result<()> {
    let mask = mask_of(&Ids::from_iter([node]));
    // SAFETY: the kernel reads `Ids::LIMIT` bits, which the mask has.
    check(unsafe { libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_PREFERRED, &raw const mask, MAX_NODE) }).map(drop)
}

/// Moves those of a process's pages that can be moved.
pub fn migrate_memory(process: u32, from: &Ids, to: &Ids) -> io::Result<()> {
    if from.is_empty() {
        return Ok(());
    }
    let (from, to) = (mask_of(from), mask_of(to));
    // SAFETY: the kernel reads `Ids::LIMIT` bits of each mask. Pages keep their addresses and contents.
    check(unsafe { libc::syscall(libc::SYS_migrate_pages, process, MAX_NODE, &raw const from, &raw const to) })
        .map(drop)
        .map_err(needing(Capabilities::SYS_PTRACE | Capabilities::SYS_NICE))
}

/// In nanoseconds, how long a thread has run, and how long it has waited for a processor.
pub fn times(thread: u32) -> Option<[u64; 2]> {
    let text = fs::read_to_string(format!("/proc/{thread}/task/{thread}/schedstat")).ok()?;
    let mut numbers = text.split_whitespace().map(str::parse);
    Some([numbers.next()?.ok()?, numbers.next()?.ok()?])
}

/// Whether a call has failed only because its task has ended.
pub fn has_ended(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ESRCH)
}
