//! Rules that come and go by themselves: timeouts, and what `learn` makes.
//!
//! Packets pay nothing for a timeout. A rule is idle while its counters stand still, so the packets that a faster tier
//! forwards count too. The counters are read now and then, and a change is dated to the reading that finds it. So a
//! rule never goes early, and is late by at most the time between two readings and two [`READING_STEP`]s.

mod calendar;
mod learned;

use std::sync::Arc;

use foldhash::HashMap;

use super::Tables;
use crate::learn::RENEWAL_STEP;
use crate::tier::CREDIT_INTERVAL;
use crate::{Life, NEVER, Rule, SECOND, Traffic};
use calendar::Calendar;
use learned::Census;

/// Counters are read at multiples of this, so that the workers are asked for many at once.
const READING_STEP: u64 = SECOND / 10;
/// How long a packet may take to show in the counters.
const COUNTING_DELAY: u64 = 2 * CREDIT_INTERVAL;
/// With more idle timeouts than this, each rule is read less than once a second.
const READINGS_PER_SECOND: u64 = 200_000;
/// The rules that one call of [`Tables::expire`] looks at.
const MAX_DUE: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    IdleTimeout,
    HardTimeout,
    Deleted,
}

#[derive(Clone, Debug)]
pub struct Removed {
    pub number: u32,
    pub rule: Arc<Rule>,
    pub why: Removal,
}

#[derive(Clone, Copy)]
struct Timer {
    life: Life,
    /// What the hard timeout runs from.
    renewed: u64,
    /// No packet that is among `packets` came later than this.
    used: u64,
    packets: u64,
}

impl Timer {
    fn hard_deadline(&self) -> u64 {
        after(self.renewed, self.life.hard_timeout)
    }

    fn idle_deadline(&self) -> u64 {
        after(self.used + COUNTING_DELAY, self.life.idle_timeout)
    }

    /// When to look at it again, if there are so many timers in all.
    fn next_visit(&self, now: u64, timers: usize) -> u64 {
        let affordable = SECOND.max(timers as u64 * SECOND / READINGS_PER_SECOND);
        let reading = match u64::from(self.life.idle_timeout) * SECOND {
            0 => NEVER,
            timeout => {
                let regular = (now + affordable.min(timeout / 10)) / READING_STEP * READING_STEP;
                regular.min(self.idle_deadline().next_multiple_of(READING_STEP))
            }
        };
        reading.min(self.hard_deadline().checked_next_multiple_of(RENEWAL_STEP).unwrap_or(NEVER))
    }
}

fn after(start: u64, timeout: u16) -> u64 {
    if timeout == 0 { NEVER } else { start + u64::from(timeout) * SECOND }
}

/// The tables tell it of every rule that comes or goes, and of those with which they begin. A change that is taken
/// back is told as another change.
#[derive(Default)]
pub(super) struct Lifetimes {
    timers: HashMap<u32, Timer>,
    calendar: Calendar,
    /// The timer of the rule that went last. It runs on if that rule comes back modified.
    stopped: Option<(u32, Timer)>,
    census: Census,
}

impl Lifetimes {
    pub fn added(&mut self, number: u32, rule: &Rule, now: u64) {
        self.census.added(rule);
        let (life, stopped) = (rule.life, self.stopped.take());
        if !life.has_timeout() {
            return;
        }
        let timer = match stopped {
            _ if life.since == 0 => Timer { life, renewed: now, used: now, packets: 0 },
            Some((before, timer)) if (before, timer.life.since) == (number, life.since) => Timer { life, ..timer },
            _ => Timer { life, renewed: life.since, used: now, packets: 0 },
        };
        self.timers.insert(number, timer);
        self.calendar.enter(number, timer.next_visit(now, self.timers.len()));
    }

    pub fn removed(&mut self, number: u32, rule: &Rule) {
        self.census.removed(rule);
        if rule.life.has_timeout() {
            self.calendar.cancel(number);
            self.stopped = self.timers.remove(&number).map(|timer| (number, timer));
        }
    }

    /// Looks at a rule that is due. If its time is not up, it gets its next date.
    fn visit(&mut self, number: u32, packets: u64, renewed: u64, now: u64) -> Option<Removal> {
        let timers = self.timers.len();
        let timer = self.timers.get_mut(&number)?;
        timer.renewed = timer.renewed.max(renewed);
        if std::mem::replace(&mut timer.packets, packets) != packets {
            timer.used = now;
        }
        if now >= timer.hard_deadline() {
            return Some(Removal::HardTimeout);
        }
        if now >= timer.idle_deadline() {
            return Some(Removal::IdleTimeout);
        }
        self.calendar.enter(number, timer.next_visit(now, timers));
        None
    }
}

impl Tables {
    /// For tables that a reload has made from `earlier`: the rules that were added to those stay as idle as they were.
    pub fn resume_timers(&mut self, earlier: &Tables) {
        for (&before, &timer) in earlier.lifetimes.timers.iter().filter(|(_, timer)| timer.life.since != 0) {
            let heir = earlier.get(before).and_then(|rule| self.find(rule.table, rule.priority, &rule.matches));
            if let Some(number) = heir.filter(|&heir| self.get(heir).is_some_and(|rule| rule.life == timer.life)) {
                let Lifetimes { timers, calendar, .. } = &mut self.lifetimes;
                timers.insert(number, timer);
                calendar.enter(number, timer.next_visit(self.now, timers.len()));
            }
        }
    }

    /// When [`Tables::expire`] has something to do, or [`NEVER`]. Any change may bring it forward, even into the past.
    pub fn next_expiry(&self) -> u64 {
        if self.lifetimes.census.has_orphans() { 0 } else { self.lifetimes.calendar.next() }
    }

    /// Removes the rules whose time is up, and those that `delete_learned` takes with it. `count` gives what published
    /// rules have matched on all workers. If much is due, it does a part, and the next expiry is not later than `now`.
    pub fn expire(&mut self, now: u64, count: impl FnOnce(&[u32]) -> Vec<Traffic>) -> Vec<Removed> {
        let due = self.lifetimes.calendar.take_due(now, MAX_DUE);
        let counted = if due.is_empty() { Vec::new() } else { count(&due) };
        let mut removed = Vec::new();
        for (at, &number) in due.iter().enumerate() {
            let renewed = self.get(number).and_then(|rule| rule.learned.as_ref()).map_or(0, |it| it.renewed());
            let packets = counted.get(at).map_or(0, |traffic| traffic.packets);
            if let Some(why) = self.lifetimes.visit(number, packets, renewed, now) {
                removed.extend(self.remove(number).map(|rule| Removed { number, rule, why }));
            }
        }
        for number in self.take_orphans() {
            removed.extend(self.remove(number).map(|rule| Removed { number, rule, why: Removal::Deleted }));
        }
        removed
    }
}
