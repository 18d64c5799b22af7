//! What a fabric's controller has said, on its way from the thread that keeps the tables to the one that acts on it.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use weir_controller::note::{MAX_NOTE_BYTES, Note};
use weir_wire::locks::lock;

/// Beyond it a note is refused, so its sender knows.
const MAX_BYTES: usize = 2 * MAX_NOTE_BYTES;
/// What each counts for besides its text.
const OVERHEAD: usize = 256;

pub enum Tidings {
    NewMaster,
    Note(Box<Note>),
}

#[derive(Default)]
pub struct Inbox {
    waiting: Mutex<Waiting>,
    bell: Condvar,
}

#[derive(Default)]
struct Waiting {
    /// Each with its size.
    all: VecDeque<(Tidings, usize)>,
    bytes: usize,
}

impl Inbox {
    /// False if there is no room.
    pub(super) fn put(&self, tidings: Tidings, bytes: usize) -> bool {
        let mut waiting = lock(&self.waiting);
        match (&tidings, waiting.all.back()) {
            (Tidings::NewMaster, Some((Tidings::NewMaster, _))) => return true,
            (Tidings::Note(_), _) if waiting.bytes >= MAX_BYTES => return false,
            _ => {}
        }
        waiting.bytes += OVERHEAD + bytes;
        waiting.all.push_back((tidings, OVERHEAD + bytes));
        self.bell.notify_one();
        true
    }

    /// None if nothing has come by the deadline.
    pub fn take(&self, deadline: Option<Instant>) -> Option<Tidings> {
        let patience = deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        let woken = self.bell.wait_timeout_while(lock(&self.waiting), patience, |waiting| waiting.all.is_empty());
        let (mut waiting, _) = woken.unwrap_or_else(PoisonError::into_inner);
        let (tidings, bytes) = waiting.all.pop_front()?;
        waiting.bytes -= bytes;
        Some(tidings)
    }
}
