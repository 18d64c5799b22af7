//! Tests that cannot run everywhere.

use std::io::{self, Write};

/// Says that the calling test does not run, and why. With `WEIR_NO_SKIP` set, as it is in CI, the test fails instead.
pub fn skip(reason: &str) {
    assert!(std::env::var_os("WEIR_NO_SKIP").is_none(), "this test {reason}, and WEIR_NO_SKIP forbids skipping it");
    let line = format!("SKIPPED {}: it {reason}\n", std::thread::current().name().unwrap_or("a test"));
    // The test harness would hide what `eprintln!` prints.
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Ends a test that returns a `Result` as [skipped](skip), unless it runs as root.
#[macro_export]
macro_rules! needs_root {
    () => {
        if !$crate::is_root() {
            $crate::skip("needs root");
            return Ok(());
        }
    };
}
