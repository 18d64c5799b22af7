//! The bounded queue between the workers and a sink's thread.
//!
//! The lock is held only to move events, never during I/O. The thread is woken for the first event and then lets more
//! gather, so a worker makes a system call for a few of its batches at most.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use weir_engine::Event;
use weir_wire::locks::lock;

use super::Mode;

pub const CAPACITY: usize = 1 << 16;
/// The rest of the queue is kept for alerts.
pub const ROOM_FOR_FLOWS: usize = CAPACITY / 4 * 3;
/// DNS, HTTP and TLS records are the largest and the most numerous, so they give way first.
pub const ROOM_FOR_EXCHANGES: usize = CAPACITY / 4;
/// Behind this many events, the alerts of a live switch lose their packets, which may be 64 KB each.
const ROOM_FOR_PACKETS: usize = 2048;
const WORTH_WRITING: usize = 4096;
const GATHER: Duration = Duration::from_millis(20);
/// How long a live switch that is stopping waits for a file that takes nothing, such as a pipe that no one reads.
const PATIENCE: Duration = Duration::from_secs(3);

/// Events that found no room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, utoipa::ToSchema)]
pub struct Loss {
    pub events: u64,
    /// The alerts that those events stood for.
    pub alerts: u64,
}

#[derive(Default)]
struct State {
    events: Vec<Event>,
    unreported: Loss,
    lost: u64,
    failure: Option<String>,
    closing: bool,
    closed: bool,
}

pub struct Queue {
    state: Mutex<State>,
    patience: Duration,
    room_for_packets: usize,
    for_writer: Condvar,
    for_senders: Condvar,
}

impl Queue {
    pub fn new(mode: Mode) -> Self {
        let (patience, room_for_packets) =
            if mode == Mode::Live { (PATIENCE, ROOM_FOR_PACKETS) } else { (Duration::MAX, CAPACITY) };
        Self {
            state: Mutex::default(),
            patience,
            room_for_packets,
            for_writer: Condvar::new(),
            for_senders: Condvar::new(),
        }
    }

    pub fn offer(&self, events: &mut Vec<Event>) {
        self.admit(lock(&self.state), events.drain(..));
    }

    pub fn send(&self, events: &mut Vec<Event>) {
        let mut events = events.drain(..);
        while events.len() > 0 {
            let is_full = |state: &State| state.events.len() > 2 * WORTH_WRITING && state.failure.is_none();
            self.admit(self.await_writer(lock(&self.state), is_full), events.by_ref().take(WORTH_WRITING));
        }
    }

    /// Returns when the writer has ended.
    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.closing = true;
        self.for_writer.notify_one();
        drop(self.await_writer(state, |state| !state.closed));
    }

    pub fn lost(&self) -> u64 {
        lock(&self.state).lost
    }

    /// For events that were lost after they had left the queue.
    pub fn count_lost(&self, events: u64) {
        lock(&self.state).lost += events;
    }

    pub fn failure(&self) -> Option<String> {
        lock(&self.state).failure.clone()
    }

    /// Waits for events and puts them into the empty `batch`. Gives what was lost after them, or None at the end.
    pub fn take(&self, batch: &mut Vec<Event>) -> Option<Loss> {
        let idle = |state: &mut State| state.events.is_empty() && !state.closing;
        let state = self.for_writer.wait_while(lock(&self.state), idle).unwrap_or_else(PoisonError::into_inner);
        let mut state = self.linger(state, GATHER, |state| state.events.len() < WORTH_WRITING);
        std::mem::swap(batch, &mut state.events);
        let loss = std::mem::take(&mut state.unreported);
        drop(state);
        self.for_senders.notify_all();
        (!batch.is_empty()).then_some(loss)
    }

    /// Waits before another try. False if there is to be none.
    pub fn pause(&self, time: Duration) -> bool {
        let state = lock(&self.state);
        let closing = state.closing;
        drop(self.linger(state, time, |_| true));
        !closing
    }

    /// Returns whether the log was failing before.
    pub fn set_failure(&self, failure: Option<String>) -> bool {
        let before = std::mem::replace(&mut lock(&self.state).failure, failure);
        self.for_senders.notify_all();
        before.is_some()
    }

    /// The writer's last call.
    pub fn end(&self) {
        lock(&self.state).closed = true;
        self.for_senders.notify_all();
    }

    fn admit(&self, mut state: MutexGuard<State>, events: impl Iterator<Item = Event>) {
        let before = state.events.len();
        for mut event in events {
            if let (Event::Alert(alert), true) = (&mut event, state.events.len() >= self.room_for_packets) {
                alert.packet = None;
            }
            let room = match event {
                Event::Exchange(_) => ROOM_FOR_EXCHANGES,
                Event::Flow(..) | Event::Decision(_) => ROOM_FOR_FLOWS,
                _ => CAPACITY,
            };
            if state.events.len() < room {
                state.events.push(event);
                continue;
            }
            state.lost += 1;
            state.unreported.events += 1;
            if let Event::Alert(alert) = event {
                state.unreported.alerts += alert.count;
            }
        }
        let after = state.events.len();
        drop(state);
        if before == 0 || (before < WORTH_WRITING && after >= WORTH_WRITING) {
            self.for_writer.notify_one();
        }
    }

    /// The writer signals every step, so patience runs out only if it is stuck.
    fn await_writer<'a>(
        &self,
        mut state: MutexGuard<'a, State>,
        waiting: impl Fn(&State) -> bool,
    ) -> MutexGuard<'a, State> {
        while waiting(&state) {
            let wait;
            (state, wait) = self.for_senders.wait_timeout(state, self.patience).unwrap_or_else(PoisonError::into_inner);
            if wait.timed_out() && waiting(&state) {
                state.failure.get_or_insert_with(|| "the events file takes no data".into());
                break;
            }
        }
        state
    }

    fn linger<'a>(
        &self,
        state: MutexGuard<'a, State>,
        time: Duration,
        waiting: impl Fn(&State) -> bool,
    ) -> MutexGuard<'a, State> {
        let waiting = |state: &mut State| !state.closing && waiting(state);
        self.for_writer.wait_timeout_while(state, time, waiting).unwrap_or_else(PoisonError::into_inner).0
    }
}
