//! A link's recent pings, and the delay, jitter and loss that they show.
//!
//! A *round* is one ping to each target, and the first answer counts.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::Quality;
use crate::chance::{Jitter, secret};

/// Rounds are kept for this long, and there are at least so many.
const WINDOW: Duration = Duration::from_secs(10);
const LEAST_ROUNDS: usize = 20;
const MAX_ROUNDS: usize = 2048;
/// A round counts as lost from then on, until its answer comes.
const OVERDUE: Duration = Duration::from_secs(1);

/// What a ping carries, and its answer must.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub sequence: u16,
    pub nonce: u64,
}

struct Round {
    nonce: u64,
    sent: Instant,
    delay: Option<Duration>,
}

pub struct Pings {
    rounds: VecDeque<Round>,
    /// Also the number of the next round.
    pub count: u64,
    /// All rounds before this number have been answered or overtaken.
    pub passed: u64,
    /// None if a round is due at once.
    last: Option<Instant>,
    jitter: Jitter,
}

impl Pings {
    pub fn new(seed: u64) -> Self {
        Self { rounds: VecDeque::new(), count: 0, passed: 0, last: None, jitter: Jitter::new(seed) }
    }

    /// The margin leaves the last ping of a detection time some time for its answer.
    pub fn due(&self, interval: Duration) -> Option<Instant> {
        self.last.map(|last| last + self.jitter.shorten(interval))
    }

    pub fn hurry(&mut self) {
        self.last = None;
    }

    /// Starts a round, if one is due.
    pub fn poll(&mut self, interval: Duration, now: Instant) -> Option<Stamp> {
        if self.due(interval).is_some_and(|due| now < due) {
            return None;
        }
        let old = self.rounds.partition_point(|round| round.sent + WINDOW < now);
        let excess = (self.rounds.len() + 1).saturating_sub(MAX_ROUNDS);
        self.rounds.drain(..old.min(self.rounds.len().saturating_sub(LEAST_ROUNDS)).max(excess));
        let stamp = Stamp { sequence: self.count as u16, nonce: secret() };
        self.rounds.push_back(Round { nonce: stamp.nonce, sent: now, delay: None });
        (self.count, self.last) = (self.count + 1, Some(now));
        self.jitter.draw(true);
        Some(stamp)
    }

    /// None unless it is a round's first answer. Otherwise, whether the round before it has none.
    pub fn answer(&mut self, stamp: Stamp, now: Instant) -> Option<bool> {
        let later = (self.count as u16).wrapping_sub(1).wrapping_sub(stamp.sequence);
        let at = self.rounds.len().checked_sub(usize::from(later) + 1)?;
        let round = self.rounds.get_mut(at).filter(|round| round.nonce == stamp.nonce && round.delay.is_none())?;
        round.delay = Some(now.duration_since(round.sent));
        self.passed = self.passed.max(self.count - u64::from(later));
        Some(at.checked_sub(1).and_then(|before| self.rounds.get(before)?.delay).is_none())
    }

    /// The delay is the median, and the jitter the mean difference between one delay and the next.
    pub fn quality(&self, now: Instant) -> Quality {
        let mut delays: Vec<_> = self.rounds.iter().filter_map(|round| round.delay).collect();
        let lost = self.rounds.iter().filter(|round| round.delay.is_none() && round.sent + OVERDUE <= now).count();
        let steps: Duration = delays.iter().zip(delays.iter().skip(1)).map(|(one, next)| one.abs_diff(*next)).sum();
        let (answered, counted) = (delays.len(), delays.len() + lost);
        delays.sort_unstable();
        Quality {
            delay: delays.get(answered / 2).copied(),
            jitter: steps.checked_div(answered.saturating_sub(1) as u32),
            loss: (counted > 0).then(|| lost as f64 / counted as f64),
        }
    }
}
