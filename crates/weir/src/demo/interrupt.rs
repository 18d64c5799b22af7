//! Ctrl-C, put off until the demo has cleaned up.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// The number of the signal that came, or 0.
#[derive(Clone, Default)]
pub struct Interrupt(Arc<AtomicUsize>);

impl Interrupt {
    pub fn catch() -> Result<Self> {
        let interrupt = Self::default();
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            signal_hook::flag::register_usize(signal, Arc::clone(&interrupt.0), signal as usize)?;
        }
        Ok(interrupt)
    }

    /// Fails once a signal has come, so that everything is dropped on the way out.
    pub fn check(&self) -> Result<()> {
        ensure!(self.0.load(Relaxed) == 0, "interrupted");
        Ok(())
    }

    /// If a signal has come, ends the process by it, as a shell expects.
    pub fn obey(&self) -> Result<()> {
        match self.0.load(Relaxed) {
            0 => Ok(()),
            signal => Ok(signal_hook::low_level::emulate_default_handler(signal as i32)?),
        }
    }
}
