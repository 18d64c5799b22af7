//! What `weir status` says of the kernel path, and of what outlives the daemon.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Kernel {
    pub active: bool,
    /// Why it is not.
    pub reason: Option<String>,
    pub strategy: Option<String>,
    pub slots: usize,
    pub connections: usize,
    /// The part of all forwarded packets that never came to the engine.
    pub forwarded: u64,
}

/// What the ports do while no daemon runs.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outage {
    Closed,
    Open,
    /// They go back to the host.
    Detached,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Guarantees {
    pub on_failure: Outage,
    /// The kernel's connections flow while no daemon runs, and the next one adopts them.
    pub survives_crash: bool,
    /// Every connection goes on after a clean restart.
    pub survives_restart: bool,
}

impl Kernel {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { connections, slots, forwarded, .. } = self;
        match &self.reason {
            Some(reason) => writeln!(out, "kernel       off: {}", weir_openflow::printable(reason)),
            None => {
                writeln!(out, "kernel       holds {connections} of at most {slots} connections, forwarded {forwarded}")
            }
        }
    }
}

impl Guarantees {
    pub fn write(&self, out: &mut dyn Write, kernel: &Kernel) -> io::Result<()> {
        let outage = match (self.on_failure, kernel.active) {
            (Outage::Closed, true) => "the kernel's connections flow, and all else drops",
            (Outage::Closed, false) => "everything drops",
            (Outage::Open, _) => "everything passes, unfiltered",
            (Outage::Detached, _) => "the interfaces go back to the host",
        };
        let kept = match (self.survives_restart, self.survives_crash) {
            (true, true) => "every connection; after a crash, those in the kernel",
            (true, false) => "every connection; after a crash, none",
            (false, true) => "the connections in the kernel; --state-dir would keep all",
            (false, false) => "no connection",
        };
        writeln!(out, "while down   {outage}\nrestart      keeps {kept}")
    }
}
