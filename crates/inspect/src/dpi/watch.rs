//! Frees what quiet connections hold.
//!
//! A session learns of acknowledgements when its next packet comes. If the action sees one direction only, or the
//! receiver has gone, there may be none. So sessions that hold bytes are also visited in turn.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use weir_engine::security::Revisit;
use weir_engine::{Handle, NEVER, SECOND};
use weir_wire::locks;

use super::inquiry::Tools;
use super::session::Session;

/// Between visits: of a session that has just had data, and of one that has had none for the longer of these.
const INTERVALS: [u64; 2] = [SECOND / 4, 4 * SECOND];
/// TCP retransmits every two minutes at the slowest, so after this long no sender waits for an acknowledgement.
const PATIENCE: u64 = 300 * SECOND;
/// Few enough not to hold up packets.
const MAX_AT_ONCE: usize = 256;

/// A session, which its connection owns. Only that connection's worker ever locks it.
pub struct Shared(Arc<Mutex<Session>>);

impl Shared {
    pub fn new(session: Session) -> Self {
        Self(Arc::new(Mutex::new(session)))
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, Session> {
        locks::lock(&self.0)
    }
}

struct Entry {
    due: u64,
    connection: Handle,
    session: Weak<Mutex<Session>>,
}

/// The sessions that hold bytes, for each interval in the order in which they are due.
#[derive(Default)]
pub struct Watch([VecDeque<Entry>; 2]);

impl Watch {
    /// Returns when the session is due.
    pub fn add(&mut self, connection: Handle, session: &Shared, now: u64) -> u64 {
        let (queue, due) = (&mut self.0[0], now + INTERVALS[0]);
        // Connections may come and go while the clock stands still, as it can in a capture.
        if queue.len() == queue.capacity() {
            queue.retain(|entry| entry.session.strong_count() > 0);
            queue.reserve(queue.len());
        }
        queue.push_back(Entry { due, connection, session: Arc::downgrade(&session.0) });
        due
    }

    /// Visits some of the sessions that are due, and returns when to go on.
    pub fn visit(&mut self, tools: &mut Tools, now: u64, connections: &dyn Revisit) -> u64 {
        for _ in 0..MAX_AT_ONCE {
            let earliest = self.0.iter_mut().min_by_key(|queue| next_due(queue));
            let Some(entry) = earliest.and_then(|queue| queue.pop_front_if(|entry| entry.due <= now)) else { break };
            let Some(shared) = entry.session.upgrade().map(Shared) else { continue };
            let Some(connection) = connections.connection(entry.connection) else { continue };
            let mut session = shared.lock();
            let is_abandoned = now >= session.last_data + PATIENCE;
            session.open(tools, connection, |open| {
                if is_abandoned {
                    open.forget_all(now - PATIENCE);
                }
                open.reader.searcher.inquiry.weigh(connection);
            });
            session.is_watched = session.is_holding();
            if session.is_watched {
                let pace = usize::from(now >= session.last_data + INTERVALS[1]);
                self.0[pace].push_back(Entry { due: now + INTERVALS[pace], ..entry });
            }
        }
        self.0.iter().map(next_due).fold(NEVER, u64::min)
    }
}

fn next_due(queue: &VecDeque<Entry>) -> u64 {
    queue.front().map_or(NEVER, |entry| entry.due)
}
