//! Which capabilities each of a daemon's threads keeps.
//!
//! # Design
//!
//! Linux keeps capabilities for each thread, and a new thread has its parent's. So each begins by saying what it is to
//! [`keep`], and loses the rest for good. Threads that read what strangers send keep nothing. For the rare step that takes
//! more, such as a controller's port-mod, they [`entrust`] it to a deputy.
//!
//! The threads share their memory, so this is no wall against code that runs in the process: that has what any thread has.
//! It keeps a misled thread from doing harm, and what no thread keeps is gone.

mod deputy;

use std::io;

pub use rustix::thread::CapabilitySet as Capabilities;
use rustix::thread::{self, CapabilitySets};

pub use self::deputy::{appoint_deputy, entrust};

pub const NOTHING: Capabilities = Capabilities::empty();
/// Those of other users: root is often given a policy or a log in somebody's home.
pub const FILES: Capabilities = Capabilities::DAC_OVERRIDE.union(Capabilities::DAC_READ_SEARCH);
pub const LOW_PORTS: Capabilities = Capabilities::NET_BIND_SERVICE;
/// Netlink, packet sockets and their options.
pub const NETWORK: Capabilities = Capabilities::NET_ADMIN.union(Capabilities::NET_RAW);
/// Loading programs. Using their maps takes nothing.
const EBPF: Capabilities = Capabilities::BPF.union(Capabilities::PERFMON);
/// Opening a port of any kind. AF_XDP locks memory, a TAP is a device file, and a tunnel may have any UDP port.
pub const PORTS: Capabilities = NETWORK.union(EBPF).union(Capabilities::IPC_LOCK).union(FILES).union(LOW_PORTS);
/// Starting the proxy in a namespace of its own, and the monitor at a real-time priority.
pub const GATEWAY: Capabilities = Capabilities::SYS_ADMIN.union(Capabilities::SYS_NICE);
/// Moving the threads and the pages of other processes.
pub const PLACEMENT: Capabilities = Capabilities::SYS_NICE.union(Capabilities::SYS_PTRACE).union(FILES);
/// Undoing what a switch has left.
pub const CLEARING: Capabilities = Capabilities::NET_ADMIN.union(Capabilities::SYS_NICE).union(FILES);

/// For a thread's first line. It does nothing in a process without a deputy, such as a replay.
pub fn keep(wanted: Capabilities) {
    if deputy::is_appointed() {
        // Where this is forbidden, the main thread finds that too, and says so.
        let _ = give_up_all_but(wanted);
    }
}

/// [Starts](crate::spawn) a thread that keeps only `wanted`.
pub fn spawn(name: &str, wanted: Capabilities, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    crate::spawn(name.into(), move || {
        keep(wanted);
        work()
    })
}

/// For the calling thread and those that it starts. No program that they run gets any capability back.
pub fn give_up_all_but(mut wanted: Capabilities) -> io::Result<()> {
    let had = thread::capabilities(None)?;
    if wanted.contains(EBPF) && !had.permitted.contains(EBPF) {
        // It stands in for both, and is what many containers are given.
        wanted |= Capabilities::SYS_ADMIN;
    }
    thread::set_no_new_privs(true)?;
    if had.effective.contains(Capabilities::SETPCAP) {
        // The first that this kernel does not know ends the loop.
        let mut all = (0..u64::BITS).map(|bit| Capabilities::from_bits_retain(1 << bit));
        let _ = all.try_for_each(thread::remove_capability_from_bounding_set);
    }
    // The ambient set goes with the inheritable one.
    let (effective, permitted) = (had.effective & wanted, had.permitted & wanted);
    Ok(thread::set_capabilities(None, CapabilitySets { effective, permitted, inheritable: NOTHING })?)
}

/// Words for the end of an error, if the calling thread lacks any of `needed`.
pub fn lack_of(needed: Capabilities) -> Option<String> {
    let missing = needed - thread::capabilities(None).ok()?.effective;
    let names: Vec<_> = missing.iter_names().map(|(name, _)| format!("CAP_{name}")).collect();
    (!names.is_empty()).then(|| format!("needs root, or {}", names.join(" and ")))
}

/// For `map_err`: has a refusal name the capabilities that would have helped.
pub fn needing(needed: Capabilities) -> impl Fn(io::Error) -> io::Error {
    move |error| match lack_of(needed).filter(|_| matches!(error.raw_os_error(), Some(libc::EPERM | libc::EACCES))) {
        Some(lack) => io::Error::new(error.kind(), format!("{error}; this {lack}")),
        None => error,
    }
}
