//! The log's thread.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use weir_engine::Event;

use super::file::LogFile;
use super::queue::{Loss, Queue};
use super::{Mode, eve};

const EVENTS_PER_WRITE: usize = 256;
const RETRY: Duration = Duration::from_secs(1);

pub struct Writer {
    file: LogFile,
    queue: Arc<Queue>,
    mode: Mode,
    /// Whole lines that are not in the file yet.
    lines: Vec<u8>,
}

impl Writer {
    pub fn new(file: LogFile, queue: Arc<Queue>, mode: Mode) -> Self {
        Self { file, queue, mode, lines: Vec::new() }
    }

    pub fn run(mut self) {
        let mut batch = Vec::new();
        while self.queue.take(&mut batch).is_some_and(|loss| self.write(&batch, loss)) {
            batch.clear();
        }
        self.queue.end();
    }

    /// False if the log has failed for good.
    fn write(&mut self, batch: &[Event], loss: Loss) -> bool {
        for events in batch.chunks(EVENTS_PER_WRITE) {
            events.iter().for_each(|event| eve::write_event(event, &mut self.lines));
            if !self.flush() {
                return false;
            }
        }
        if loss.events > 0 {
            eve::write_loss(loss, SystemTime::now(), &mut self.lines);
        }
        self.flush()
    }

    fn flush(&mut self) -> bool {
        while let Err(error) = self.file.append(&mut self.lines) {
            let failure = format!("cannot write events to {:?}: {error}", self.file.path());
            let was_failing = self.queue.set_failure(Some(failure.clone()));
            if self.mode == Mode::Live && !was_failing {
                warn(&format!("{failure}; they wait in memory while there is room"));
            }
            if self.mode == Mode::Replay || !self.queue.pause(RETRY) {
                return false;
            }
        }
        if self.queue.set_failure(None) {
            warn("events are being written again");
        }
        true
    }
}

/// Standard error may be on the same full disk, which `eprintln!` would panic at.
fn warn(message: &str) {
    let _ = writeln!(io::stderr(), "weir: {message}");
}
