//! The binary under test as a lab's switch.

use anyhow::Result;
use serde_json::Value;
use weir_lab::{Lab, Weir, wait_until};

pub const BINARY: &str = env!("CARGO_BIN_EXE_weir");
pub const TWO_PORTS: &str = "--port 1=p1 --port 2=p2";

/// Starts a switch with `flows` as `test.flows`.
pub fn start(lab: &Lab, flows: &str, arguments: &str) -> Result<Weir> {
    lab.write("test.flows", flows)?;
    Weir::start(lab, BINARY, &format!("--flows test.flows {arguments}"))
}

/// Waits until `weir status --json` has `expected` at a JSON pointer.
pub fn wait_for_status(weir: &Weir, pointer: &str, expected: impl Into<Value>) -> Result<()> {
    let (expected, mut status) = (expected.into(), Value::Null);
    let outcome = wait_until(&format!("{pointer} is {expected}"), || {
        status = weir.ask("status").unwrap_or_default();
        status.pointer(pointer) == Some(&expected)
    });
    outcome.map_err(|error| error.context(status))
}
