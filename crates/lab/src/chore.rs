//! Traffic that goes on while a test does something else.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::Result;

/// Repeats `chore`, each time after a pause, for as long as `work` takes.
pub fn repeating(
    pause: Duration,
    mut chore: impl FnMut() -> Result<()> + Send,
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    thread::scope(|scope| {
        // Dropping the sender ends the chore, also in a panic.
        let (working, ended) = mpsc::channel::<()>();
        let chores = scope.spawn(move || {
            while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                chore()?;
            }
            Ok(())
        });
        let outcome = work();
        drop(working);
        match (outcome, chores.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))) {
            (Err(error), Err::<(), anyhow::Error>(cause)) => Err(cause.context(error)),
            (outcome, chores) => outcome.and(chores),
        }
    })
}
