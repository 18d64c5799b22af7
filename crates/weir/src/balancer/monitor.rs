//! Runs the health checks, all on one thread, and tells the pools what they find.
//!
//! What is known of a backend belongs to its address and its check, not to a pool. So pools that agree on both share
//! one probe, and a reload that keeps both changes nothing.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime};

use mio::{Events, Poll, Registry, Token, Waker};
use weir_datapath::privileges;
use weir_engine::Health;
use weir_engine::balance::{Check, Pool, Pools};
use weir_wire::locks::lock;

use super::probe::{self, Outcome, Probe};

/// The checks that run at one time. Others wait their turn, so the switch never runs out of descriptors.
const MAX_PROBES: usize = 256;
const WAKE: Token = Token(usize::MAX);

type Key = (SocketAddr, Check);

pub struct Monitor {
    state: Arc<Mutex<State>>,
    waker: Waker,
}

/// A target's number is also its probe's token. None is used twice.
#[derive(Default)]
struct State {
    numbers: HashMap<Key, usize>,
    last_number: usize,
    targets: HashMap<usize, Target>,
    /// Each target is in one of these two.
    waiting: BTreeSet<(Instant, usize)>,
    probes: HashMap<usize, Probe>,
    changes: Vec<Health>,
}

struct Target {
    key: Key,
    /// The pools that it is in, and its position there.
    members: Vec<(Arc<Pool>, usize)>,
    standing: Standing,
    last_start: Instant,
}

#[derive(Default)]
struct Standing {
    /// Why it is down, by its latest failure.
    failure: Option<String>,
    /// The outcomes in a row that speak for a change.
    streak: u8,
}

impl Monitor {
    /// `report` hears of each backend that goes down or comes up.
    pub fn start(report: impl Fn(Health) + Send + 'static) -> io::Result<Self> {
        let (mut poll, state) = (Poll::new()?, Arc::<Mutex<State>>::default());
        let monitor = Self { state: Arc::clone(&state), waker: Waker::new(poll.registry(), WAKE)? };
        let mut events = Events::with_capacity(MAX_PROBES);
        privileges::spawn("weir-health", privileges::NOTHING, move || {
            loop {
                let (changes, next) = lock(&state).step(&events, poll.registry());
                changes.into_iter().for_each(&report);
                // It fails only if a signal interrupts it.
                let _ = poll.poll(&mut events, next.map(|next| next.saturating_duration_since(Instant::now())));
            }
        })?;
        Ok(monitor)
    }

    /// Checks these pools in place of the earlier ones. When it returns, they know what is known of their backends.
    pub fn watch(&self, pools: &Pools) {
        lock(&self.state).watch(pools);
        let _ = self.waker.wake();
    }

    /// Why a backend is down.
    pub fn failure(&self, backend: SocketAddr, check: &Check) -> Option<String> {
        let state = lock(&self.state);
        state.targets.get(state.numbers.get(&(backend, check.clone()))?)?.standing.failure.clone()
    }
}

impl State {
    fn watch(&mut self, pools: &Pools) {
        self.targets.values_mut().for_each(|target| target.members.clear());
        for (_, pool) in pools.iter() {
            let Some(check) = &pool.check else { continue };
            for (position, backend) in pool.backends.iter().enumerate() {
                let target = self.target((backend.address, check.clone()));
                backend.set_healthy(target.standing.failure.is_none());
                target.members.push((Arc::clone(pool), position));
            }
        }
        self.targets.retain(|_, target| !target.members.is_empty());
        self.numbers.retain(|_, number| self.targets.contains_key(number));
        self.waiting.retain(|(_, number)| self.targets.contains_key(number));
        self.probes.retain(|number, _| self.targets.contains_key(number));
    }

    fn target(&mut self, key: Key) -> &mut Target {
        let number = *self.numbers.entry(key.clone()).or_insert_with(|| {
            self.last_number += 1;
            self.last_number
        });
        self.targets.entry(number).or_insert_with(|| {
            self.waiting.insert((Instant::now(), number));
            Target { key, members: Vec::new(), standing: Standing::default(), last_start: Instant::now() }
        })
    }

    /// Does what is due. Returns what has changed, and when more will be due.
    fn step(&mut self, events: &Events, registry: &Registry) -> (Vec<Health>, Option<Instant>) {
        for Token(number) in events.iter().map(|event| event.token()) {
            if let Some(outcome) = self.probes.get_mut(&number).and_then(Probe::advance) {
                self.finish(number, Some(outcome));
            }
        }
        let now = Instant::now();
        for (number, mut late) in self.probes.extract_if(|_, probe| probe.deadline <= now).collect::<Vec<_>>() {
            // The answer may be there, and this thread the one that is late.
            self.finish(number, Some(late.advance().unwrap_or_else(|| Err("no answer in time".into()))));
        }
        while let Some((due, number)) = self.next_to_start()
            && due <= now
        {
            self.waiting.pop_first();
            self.begin(number, registry);
        }
        let deadlines = self.probes.values().map(|probe| probe.deadline);
        let next = deadlines.chain(self.next_to_start().map(|(due, _)| due)).min();
        (std::mem::take(&mut self.changes), next)
    }

    fn next_to_start(&self) -> Option<(Instant, usize)> {
        self.waiting.first().copied().filter(|_| self.probes.len() < MAX_PROBES)
    }

    fn begin(&mut self, number: usize, registry: &Registry) {
        let Some(Target { key: (backend, check), last_start, .. }) = self.targets.get_mut(&number) else { return };
        *last_start = Instant::now();
        match Probe::start(*backend, check, registry, Token(number)) {
            Ok(probe) => _ = self.probes.insert(number, probe),
            Err(error) => self.finish(number, (!probe::is_our_fault(&error)).then(|| Err(probe::describe(&error)))),
        }
    }

    /// A check that could not be made has no outcome.
    fn finish(&mut self, number: usize, outcome: Option<Outcome>) {
        self.probes.remove(&number);
        let Some(Target { key: (backend, check), members, standing, last_start }) = self.targets.get_mut(&number)
        else {
            return;
        };
        self.waiting.insert((*last_start + check.interval, number));
        if outcome.is_some_and(|outcome| standing.record(outcome, check)) {
            members.iter().for_each(|(pool, at)| pool.backends[*at].set_healthy(standing.failure.is_none()));
            let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
            self.changes.push(Health { time, backend: *backend, failure: standing.failure.clone() });
        }
    }
}

impl Standing {
    /// True if the backend goes down or comes up.
    fn record(&mut self, outcome: Outcome, check: &Check) -> bool {
        let agrees = outcome.is_ok() == self.failure.is_none();
        self.streak = if agrees { 0 } else { self.streak + 1 };
        let changes = self.streak >= if outcome.is_ok() { check.rise } else { check.fall };
        if agrees || changes {
            *self = Self { failure: outcome.err(), streak: 0 };
        }
        changes
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn health_changes_only_after_enough_outcomes_in_a_row() {
        let second = Duration::from_secs(1);
        let check = Check { path: None, port: None, interval: second, timeout: second, rise: 2, fall: 3 };
        let mut standing = Standing::default();
        let states = "--+---+-++-".chars().map(|sign| {
            let changed = standing.record(if sign == '+' { Ok(()) } else { Err("refused".into()) }, &check);
            let state = if standing.failure.is_some() { 'd' } else { 'u' };
            if changed { state.to_ascii_uppercase() } else { state }
        });
        assert_eq!(states.collect::<String>(), "uuuuuDdddUu");
    }
}
