//! Thin, safe wrappers around what the kernel offers to ports.

pub mod address;
pub mod doorbell;
pub mod doorman;
pub mod enclave;
pub mod fence;
pub mod filter;
pub mod fuzz;
pub mod guard;
pub mod isolation;
pub mod link;
pub mod mapping;
pub mod multipath;
mod neighbour;
pub mod netlink;
mod nftables;
pub mod poll;
pub mod socket;
pub mod survey;
pub mod tun;
pub mod vxlan;

use std::io;
use std::time::Duration;

use rustix::thread::{MembarrierCommand, membarrier};

use crate::privileges::{Capabilities, NETWORK, needing};

/// Returns once every eBPF program that was running has finished.
pub fn outwait_programs() {
    // This barrier is an RCU grace period. A kernel with tickless cores refuses it.
    if membarrier(MembarrierCommand::Global).is_err() {
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Turns the -1 of a failed system call into its error.
pub fn check<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Names the step that failed, since an error number alone seldom tells which.
pub trait During<T> {
    fn during(self, step: &str) -> io::Result<T>;
}

impl<T> During<T> for io::Result<T> {
    fn during(self, step: &str) -> io::Result<T> {
        self.map_err(|error| {
            let is_file = error.raw_os_error() == Some(libc::EACCES);
            let error = needing(if is_file { Capabilities::DAC_OVERRIDE } else { NETWORK })(error);
            io::Error::new(error.kind(), format!("cannot {step}: {error}"))
        })
    }
}
