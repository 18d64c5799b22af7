//! The thread that takes events from a queue to their sink.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use weir_engine::Event;

use super::file::LogFile;
use super::queue::{Loss, Queue};
use super::{Mode, eve};
use crate::output::note;

const EVENTS_PER_WRITE: usize = 256;
const RETRY: Duration = Duration::from_secs(1);

pub trait Sink: Send {
    fn add(&mut self, event: &Event);

    /// Says what is missing here, if the format can.
    fn add_loss(&mut self, _loss: Loss) {}

    /// Passes on what was added. After a failure, the rest stays for the next call.
    fn flush(&mut self) -> Result<(), String>;
}

pub struct Writer {
    pub sink: Box<dyn Sink>,
    pub queue: Arc<Queue>,
    pub mode: Mode,
}

/// The file of `--events`, and whole lines that are not in it yet.
pub struct Lines(pub LogFile, pub Vec<u8>);

impl Writer {
    pub fn run(mut self) {
        let mut batch = Vec::new();
        while self.queue.take(&mut batch).is_some_and(|loss| self.write(&batch, loss)) {
            batch.clear();
        }
        self.queue.end();
    }

    /// False if the sink has failed for good.
    fn write(&mut self, batch: &[Event], loss: Loss) -> bool {
        for events in batch.chunks(EVENTS_PER_WRITE) {
            events.iter().for_each(|event| self.sink.add(event));
            if !self.flush() {
                return false;
            }
        }
        if loss.events > 0 {
            self.sink.add_loss(loss);
        }
        self.flush()
    }

    fn flush(&mut self) -> bool {
        while !try_flush(&mut *self.sink, &self.queue, self.mode) {
            if self.mode == Mode::Replay || !self.queue.pause(RETRY) {
                return false;
            }
        }
        true
    }
}

/// Says when a sink begins and ceases to fail.
pub fn try_flush(sink: &mut dyn Sink, queue: &Queue, mode: Mode) -> bool {
    let failure = sink.flush().err();
    match (&failure, queue.set_failure(failure.clone())) {
        (Some(failure), false) if mode == Mode::Live => {
            note(format_args!("{failure}; they wait in memory while there is room"));
        }
        (None, true) => note("events are being written again"),
        _ => {}
    }
    failure.is_none()
}

impl Sink for Lines {
    fn add(&mut self, event: &Event) {
        eve::write_event(event, &mut self.1);
    }

    fn add_loss(&mut self, loss: Loss) {
        eve::write_loss(loss, SystemTime::now(), &mut self.1);
    }

    fn flush(&mut self) -> Result<(), String> {
        self.0.append(&mut self.1).map_err(|error| format!("cannot write events to {:?}: {error}", self.0.path()))
    }
}
