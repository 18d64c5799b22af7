//! A link's health, from the verdicts of its check: this is where flaps are damped.
//!
//! After a lone failure a link waits `least`. A failure soon after it came back is a flap, and doubles the wait, which
//! it must then get through without another. Time forgives: see [`Standing::fail`].

use std::time::{Duration, Instant};

use weir_policy::Damping;

use crate::{Failure, Health};

/// Longer than a link that flaps every second ever works.
const FIRST_PENALTY: Duration = Duration::from_secs(2);
/// A failure after so long is no flap, unless the link has had to wait more than half of that.
const STEADY: Duration = Duration::from_secs(5);
/// A link that comes back passes through other causes on its way, and those are no news.
const CAUSE_SETTLES: Duration = Duration::from_secs(1);

pub struct Standing {
    pub health: Health,
    pub since: Instant,
    pub failures: u64,
    pub damping: Damping,
    /// Since the last lone failure.
    flaps: u32,
    /// When it last began to work after a failure.
    returned: Option<Instant>,
    new_cause: Option<(Failure, Instant)>,
}

impl Standing {
    pub fn new(damping: Damping, now: Instant) -> Self {
        Self { health: Health::Starting, since: now, failures: 0, damping, flaps: 0, returned: None, new_cause: None }
    }

    pub fn is_down(&self) -> bool {
        matches!(self.health, Health::Down(_))
    }

    pub fn works(&self) -> bool {
        matches!(self.health, Health::Up | Health::Damped)
    }

    /// While it is damped.
    pub fn release(&self) -> Option<Instant> {
        (self.health == Health::Damped).then(|| self.since + self.wait())
    }

    /// Without a verdict, the last one holds.
    pub fn judge(&mut self, verdict: Option<Result<(), Failure>>, now: Instant) {
        match (verdict, self.health) {
            (Some(Ok(())), Health::Starting | Health::Down(_)) => self.recover(now),
            (Some(Err(cause)), Health::Down(known)) => self.explain(known, cause, now),
            (Some(Err(cause)), _) => self.fail(cause, now),
            _ => {}
        }
        if self.release().is_some_and(|release| release <= now) {
            self.enter(Health::Up, now);
        }
    }

    fn wait(&self) -> Duration {
        let Damping { least, most } = self.damping;
        let first = FIRST_PENALTY.max(least.saturating_mul(2));
        let penalty = |doublings: u32| first.saturating_mul(2u32.saturating_pow(doublings));
        self.flaps.checked_sub(1).map_or(least, penalty).min(most).max(least)
    }

    fn recover(&mut self, now: Instant) {
        if self.failures == 0 {
            return self.enter(Health::Up, now);
        }
        if now.duration_since(self.since) >= self.damping.most.max(STEADY) {
            self.flaps = 0;
        }
        self.returned = Some(now);
        self.enter(Health::Damped, now);
    }

    /// A link that has worked for twice its wait starts afresh. So does one that has been down for the longest wait.
    fn fail(&mut self, cause: Failure, now: Instant) {
        let steady = STEADY.max(self.wait().saturating_mul(2));
        let is_flap = self.returned.is_some_and(|returned| now.duration_since(returned) < steady);
        self.flaps = if is_flap { self.flaps.saturating_add(1) } else { 0 };
        self.failures += u64::from(self.works());
        self.enter(Health::Down(cause), now);
    }

    fn explain(&mut self, known: Failure, cause: Failure, now: Instant) {
        let seen = self.new_cause.filter(|&(new, _)| new == cause).map_or(now, |(_, seen)| seen);
        self.new_cause = (cause != known).then_some((cause, seen));
        if matches!(cause, Failure::NoCarrier | Failure::NoLease) || seen + CAUSE_SETTLES <= now {
            self.health = Health::Down(cause);
        }
    }

    fn enter(&mut self, health: Health, now: Instant) {
        (self.health, self.since, self.new_cause) = (health, now, None);
    }
}
