//! How long a link may be silent.
//!
//! At 10 ms, two things look like a dead link and are none: the machine stood still, or a burst filled the link's queue
//! ahead of the packet that is due. Each buys some time, and neither can for ever.

use std::time::{Duration, Instant};

/// The stalls that may lengthen one silence.
const MAX_STALLS: u8 = 3;
/// How much longer than its time a packet may take while others arrive.
const MAX_QUEUEING: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
pub struct Patience {
    heard: Instant,
    span: Duration,
    end: Instant,
    stalls: u8,
}

impl Patience {
    pub fn new(heard: Instant, span: Duration) -> Self {
        Self { heard, span, end: heard + span, stalls: 0 }
    }

    pub fn end(&self) -> Instant {
        self.end
    }

    pub fn is_over(&self, now: Instant) -> bool {
        self.end <= now
    }

    /// The watcher has `lost` that much time. A peer on the same machine has too, and nobody has sent pings.
    pub fn excuse_stall(&mut self, now: Instant, lost: Duration) {
        let end = now + lost.min(self.span);
        if end > self.end && self.stalls < MAX_STALLS {
            (self.end, self.stalls) = (end, self.stalls + 1);
        }
    }

    /// Other frames have come from the peer after `since`. A cut ends those too, so it is seen no later for this.
    pub fn excuse_queueing(&mut self, since: Instant) {
        self.end = self.end.max(since.min(self.heard + MAX_QUEUEING) + self.span);
    }
}
