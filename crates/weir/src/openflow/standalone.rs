//! The standalone fail mode: with no controller, the switch goes back to what it would be had it never been given one.

use std::sync::Arc;

use weir_engine::{NEVER, Pipeline, Rule, SECOND, Tables};

use super::additions;
use crate::daemon::learning_switch;
use crate::output::note;

/// Long enough for a controller to be restarted, or for the switch to reach it at the start.
const GRACE: u64 = 5 * SECOND;

pub struct Standalone {
    /// The tables as the flow file last made them, if there is one. A controller may have deleted from them since.
    pub file: Option<Arc<Pipeline>>,
    pub is_in_force: bool,
    /// When it comes into force.
    pub deadline: u64,
}

impl Standalone {
    pub fn new(file: Option<Arc<Pipeline>>) -> Self {
        Self { file, is_in_force: false, deadline: NEVER }
    }

    pub fn follow(&mut self, has_controller: bool, tables: &mut Tables, now: u64) {
        if has_controller {
            self.deadline = NEVER;
            if std::mem::take(&mut self.is_in_force) {
                self.end(tables);
            }
        } else if now >= self.deadline {
            (self.is_in_force, self.deadline) = (true, NEVER);
            self.begin(tables, now);
        } else if !self.is_in_force {
            self.deadline = self.deadline.min(now + GRACE);
        }
    }

    fn begin(&self, tables: &mut Tables, now: u64) {
        additions::remove(tables);
        if let Some(file) = &self.file {
            additions::restore(tables, &Tables::new(Arc::clone(file), now), now).unwrap_or_else(note);
            return note("no controller: going on with the flows of the file alone");
        }
        note("no controller: forwarding everything, as a learning switch");
        let mut rule = learning_switch();
        rule.life.since = now;
        tables.put(rule, false, now).map(drop).unwrap_or_else(note);
    }

    fn end(&self, tables: &mut Tables) {
        let Rule { table, priority, matches, origin, .. } = learning_switch();
        let found = tables.find(table, priority, &matches);
        if let Some(number) = found.filter(|&number| tables.get(number).is_some_and(|rule| rule.origin == origin)) {
            tables.remove(number);
        }
    }
}
