//! Changes that are undone unless someone confirms them in time.
//!
//! At most one trial runs. Further reloads join it, so what it falls back to is always the last confirmed state, and
//! only [`Daemon::confirm`] ends it well. Its undoing reads no file, waits for no reload that is still reading its
//! own, and comes before any message, since standard error may be the very connection that the change has cut.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use weir_datapath::Recalls;
use weir_engine::Entries;
use weir_wire::locks::lock;

use super::Daemon;
use super::premises::Rigour;
use crate::control::{Confirmed, Otherwise, PolicyInForce, Unconfirmed, Window};
use crate::load::Loaded;
use crate::output::note;

#[derive(Default)]
pub struct Trials {
    /// Held while the rules change, and while it is decided whether they do.
    changing: Mutex<()>,
    /// Held only for moments.
    state: Mutex<State>,
    has_changed: Condvar,
}

#[derive(Default)]
struct State {
    running: Option<Trial>,
    rollbacks: u64,
    /// The rules in force are a fallback, and the file may still hold those that failed.
    has_fallen_back: bool,
    is_ending: bool,
    has_start_failed: bool,
}

struct Trial {
    deadline: Instant,
    fallback: Fallback,
}

enum Fallback {
    Rules(Box<Loaded>),
    /// The start itself is on trial. This is told whether it was confirmed.
    Stop(Box<dyn FnOnce(bool) + Send>),
}

impl Trials {
    pub fn unconfirmed(&self) -> Option<Unconfirmed> {
        lock(&self.state).running.as_ref().map(|Trial { deadline, fallback }| Unconfirmed {
            seconds: deadline.saturating_duration_since(Instant::now()).as_secs_f64().ceil() as u64,
            otherwise: if matches!(fallback, Fallback::Stop(_)) { Otherwise::Stop } else { Otherwise::RollBack },
        })
    }

    /// The sole right to change the rules and the ports.
    pub fn turn(&self) -> Result<MutexGuard<'_, ()>> {
        let turn = lock(&self.changing);
        ensure!(!lock(&self.state).is_ending, "the switch is stopping");
        Ok(turn)
    }

    pub fn rollbacks(&self) -> u64 {
        lock(&self.state).rollbacks
    }

    pub fn has_fallen_back(&self) -> bool {
        lock(&self.state).has_fallen_back
    }

    /// A trial that is running keeps its fallback.
    fn begin(&self, window: Window, fallback: Option<Fallback>) {
        let mut state = lock(&self.state);
        let fallback = state.running.take().map(|trial| trial.fallback).or(fallback);
        state.running = fallback.map(|fallback| Trial { deadline: Instant::now() + window.duration(), fallback });
        self.has_changed.notify_one();
    }

    fn await_deadline(&self) {
        let mut state = lock(&self.state);
        loop {
            let left = |trial: &Trial| trial.deadline.saturating_duration_since(Instant::now());
            match state.running.as_ref().map_or(Duration::MAX, left) {
                Duration::ZERO => return,
                left => state = self.has_changed.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0,
            }
        }
    }
}

impl Daemon {
    /// `settle` is told whether the start was confirmed, and must have the switch stop if it was not.
    pub fn start_on_trial(&self, window: Window, settle: impl FnOnce(bool) + Send + 'static) {
        self.trials.begin(window, Some(Fallback::Stop(Box::new(settle))));
        self.trials.unconfirmed().inspect(|unconfirmed| note(unconfirmed));
    }

    /// Puts rules in force, on trial if there is a `window` or a trial is running. `rollbacks` is their count from
    /// when the rules were asked for.
    pub(super) fn attempt(&self, loaded: Loaded, window: Option<Window>, rollbacks: u64) -> Result<Recalls> {
        let _turn = self.trials.turn()?;
        ensure!(
            window.is_some() || rollbacks == self.trials.rollbacks(),
            "the time to confirm ran out while the files were read"
        );
        let begins = window.is_some() && self.trials.unconfirmed().is_none();
        let fallback = begins.then(|| {
            let pipeline = self.datapath.pipeline();
            let entries = Entries {
                rules: pipeline.rules().to_vec(),
                groups: pipeline.groups.iter().cloned().collect(),
                meters: pipeline.rate_meters.iter().cloned().collect(),
            };
            Fallback::Rules(Box::new(Loaded { entries, ..lock(&self.in_force).clone() }))
        });
        let recalls = self.put_in_force(loaded, Rigour::AllOrNothing)?;
        lock(&self.trials.state).has_fallen_back = false;
        window.inspect(|&window| self.trials.begin(window, fallback));
        Ok(recalls)
    }

    pub fn confirm(&self) -> Result<Confirmed> {
        let turn = lock(&self.trials.changing);
        let trial = lock(&self.trials.state).running.take();
        drop(turn);
        let missed = if self.trials.has_fallen_back() { ": the last reload was rolled back" } else { "" };
        let trial = trial.with_context(|| format!("nothing is waiting to be confirmed{missed}"))?;
        if let Fallback::Stop(settle) = trial.fallback {
            settle(true);
        }
        note("confirmed");
        let policy = PolicyInForce::of(&lock(&self.in_force));
        Ok(Confirmed { rules: self.datapath.pipeline().rules().len(), policy })
    }

    /// Undoes each trial whose time has run out. It never returns.
    pub fn keep_deadlines(&self) {
        loop {
            self.trials.await_deadline();
            self.fall_back(|trial| trial.deadline <= Instant::now()).inspect(|done| note(done));
        }
    }

    /// For a switch that is ending: undoes what is unconfirmed, and lets no more reloads in. Gives whether that was the
    /// start itself.
    pub fn end_trials(&self) -> bool {
        lock(&self.trials.state).is_ending = true;
        self.fall_back(|_| true).inspect(|done| note(done));
        lock(&self.trials.state).has_start_failed
    }

    /// Gives what there is to say.
    fn fall_back(&self, is_due: impl Fn(&Trial) -> bool) -> Option<String> {
        let _turn = lock(&self.trials.changing);
        let trial = lock(&self.trials.state).running.take_if(|trial| is_due(trial))?;
        match trial.fallback {
            Fallback::Stop(settle) => {
                let mut state = lock(&self.trials.state);
                (state.is_ending, state.has_start_failed) = (true, true);
                settle(false);
                None
            }
            Fallback::Rules(loaded) => {
                let outcome = match self.put_in_force(*loaded, Rigour::WhatCanBe) {
                    Ok(_) => "the earlier rules are back; the file still has the new ones".into(),
                    Err(error) => format!("the earlier rules cannot be put back: {error:#}"),
                };
                *lock(&self.reload_error) = Some(format!("it was not confirmed, and {outcome}"));
                let mut state = lock(&self.trials.state);
                (state.rollbacks, state.has_fallen_back) = (state.rollbacks + 1, true);
                Some(format!("the reload was not confirmed, and {outcome}"))
            }
        }
    }
}
