//! Running actions that are not a rule's own: those of a bucket, a clone, the action set or a packet-out.
//!
//! Lists can lead to each other and back to the tables. Each counts against the packet's lookups and its depth, as a
//! table does, so no loop or tree of them gets further than one of `resubmit`.

use std::mem;

use super::{Fate, Forward, Job, MAX_DEPTH, MAX_LOOKUPS, Recorder, Run, State, Stop};
use crate::action_set::ActionSet;
use crate::cache::Cursor;
use crate::{Action, Note, Outbox, Pipeline, Reason, port};

/// Runs the actions of a packet-out.
pub fn packet_out(pipeline: &Pipeline, state: &mut State, outbox: &mut Outbox, job: Job, actions: &[Action]) -> Fate {
    // Its `ct()` may be the only one.
    let was_tracking = mem::replace(&mut state.tracks.enabled, true);
    let fate = Run::whole(pipeline, state, outbox, &mut Forward, job, |run| {
        run.fate.reason = Reason::Rule;
        run.actions(actions, true)
    });
    state.tracks.enabled = was_tracking;
    fate
}

impl<R: Recorder> Run<'_, '_, R> {
    /// Runs actions on the packet itself. `last` says that nothing will see the packet after them.
    #[inline(never)]
    pub(super) fn actions(&mut self, actions: &[Action], last: bool) -> Result<(), Stop> {
        self.spend()?;
        if self.depth == MAX_DEPTH {
            return Err(self.stop(Reason::TooManyLookups));
        }
        self.depth += 1;
        // No cache entry knows of the tables that a list leads to.
        self.cursor = Cursor::default();
        for (at, action) in actions.iter().enumerate() {
            if !self.act(action, last && at + 1 == actions.len())? {
                self.recorder.cut_short();
                break;
            }
        }
        self.depth -= 1;
        Ok(())
    }

    /// False if the rest of the list is to be skipped.
    fn act(&mut self, action: &Action, last: bool) -> Result<bool, Stop> {
        match *action {
            Action::Output(port::TABLE) if last => self.nested(0, true)?,
            Action::Output(port::TABLE) => self.on_copy(|run| run.nested(0, true))?,
            Action::Output(port) => self.output(port),
            Action::Resubmit(table) => self.nested(table, last)?,
            Action::Group(id) => self.group(id, last)?,
            Action::Normal(normal) => {
                if self.switch(normal, last)? {
                    self.nested(normal.table, true)?;
                }
            }
            Action::Ct(ref ct) => {
                self.track(ct)?;
                match ct.table {
                    Some(table) if last => return self.nested(table, true).map(|()| true),
                    Some(table) => self.fork(table)?,
                    None => {}
                }
                self.prepared.headers.key.clear_tracking();
            }
            _ => return self.edit(action),
        }
        Ok(true)
    }

    /// Counts as much work as a lookup.
    pub(super) fn spend(&mut self) -> Result<(), Stop> {
        self.lookups += 1;
        if self.lookups > MAX_LOOKUPS { Err(self.stop(Reason::TooManyLookups)) } else { Ok(()) }
    }

    pub(super) fn write_actions(&mut self, actions: &[Action]) -> Result<(), Stop> {
        if self.state.action_set.write(actions) { Ok(()) } else { Err(self.stop(Reason::TooManyActions)) }
    }

    #[inline(always)]
    pub(super) fn clear_actions(&mut self) {
        if !self.state.action_set.is_empty() {
            self.state.action_set.clear();
        }
    }

    /// Ends the packet or a copy of it, whose actions had this `outcome`: runs the action set, unless it was dropped.
    #[inline(never)]
    pub(super) fn conclude(&mut self, mut outcome: Result<(), Stop>, depth: u32) -> Result<(), Stop> {
        loop {
            self.depth = depth;
            if outcome.is_err() {
                self.recorder.cut_short();
            }
            if self.state.action_set.is_empty() || !matches!(outcome, Ok(()) | Err(Stop::Exit)) {
                self.clear_actions();
                return outcome
                    .or_else(|stop| if matches!(stop, Stop::Exit | Stop::Dropped) { Ok(()) } else { Err(stop) });
            }
            // A `resubmit` in the set may write a new one.
            let mut set: ActionSet = mem::take(&mut self.state.action_set);
            self.recorder.note(|| Note::ActionSet(set.actions().to_vec()));
            (self.fate.reason, self.acting.rule, self.acting.is_deferred) = (Reason::Rule, self.last_flow, true);
            outcome = self.actions(set.actions(), true);
            if self.state.action_set.is_empty() {
                set.clear();
                self.state.action_set = set;
            }
        }
    }
}
