//! Waiting for a condition, so that no test has to guess how long something takes.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// How long to wait for something that should happen at once. Generous, because the machine may be busy.
pub const PATIENCE: Duration = Duration::from_secs(20);
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Polls until `condition` holds, or fails with `what` after [`PATIENCE`].
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) -> Result<()> {
    eventually(what, || Ok(condition()))
}

/// The same for a condition that can fail, which ends the wait.
pub fn eventually(what: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let asked = Instant::now();
        if condition().with_context(|| format!("while waiting until {what}"))? {
            return Ok(());
        }
        ensure!(Instant::now() < deadline, "gave up waiting until {what}");
        // A condition that starts a process would otherwise take a whole core from what it waits for.
        std::thread::sleep((2 * asked.elapsed()).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    }
}
