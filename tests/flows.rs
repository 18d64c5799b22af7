//! Flow files through the real binary, and against real Open vSwitch.

#[path = "flows/check.rs"]
mod check;
#[path = "support/desk.rs"]
mod desk;
#[path = "flows/extensions.rs"]
mod extensions;
#[path = "flows/ovs_packets.rs"]
mod ovs_packets;
#[path = "flows/ovs_syntax.rs"]
mod ovs_syntax;
#[path = "flows/ovs_wire.rs"]
mod ovs_wire;
#[path = "flows/trace.rs"]
mod trace;

use std::process::Command;

use desk::{Desk, WEIR, weir_in};

impl Desk {
    /// Starts with `flows` in the file `f.flows`.
    fn new(flows: impl AsRef<[u8]>) -> Self {
        Self::with("f.flows", flows)
    }
}

/// Says that the test is skipped if it is not.
fn ovs_is_installed() -> bool {
    let installed = Command::new("ovs-ofctl").arg("--version").output().is_ok();
    if !installed {
        weir_lab::skip("needs Open vSwitch");
    }
    installed
}
