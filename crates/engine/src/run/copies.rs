//! Running copies of a packet: in a bucket or a clone, behind `ct(table)`, and for each port of `normal(table)`.
//!
//! There is only one frame. A copy is that frame until its tables are done, and then everything is put back.

use weir_wire::{Field, Meta};

use super::controller::Acting;
use super::study::Labels;
use super::{Prepared, Recorder, Run, Stop};
use crate::action_set::ActionSet;
use crate::cache::Cursor;
use crate::learning::Link;
use crate::{Action, Normal, Note, Ports, Reason, port};

/// Whether the packet is a copy for one of several ports.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flood {
    No,
    Running,
    /// Some copy has met `reject`, which counts only if none is sent.
    Rejected,
}

struct Original {
    bytes: Vec<u8>,
    meta: Meta,
    prepared: Prepared,
    version: (u32, usize),
    labels: Labels,
    action_set: ActionSet,
    acting: Acting,
    stack: Vec<u128>,
}

impl<R: Recorder> Run<'_, '_, R> {
    /// Runs a table on a copy of the packet.
    #[inline(never)]
    pub(super) fn fork(&mut self, table: u8) -> Result<(), Stop> {
        let original = self.save();
        self.run_last(original, |run| run.nested(table, true))
    }

    /// Does something to a copy of the packet, which begins with an empty action set.
    #[inline(never)]
    pub(super) fn on_copy(&mut self, work: impl FnOnce(&mut Self) -> Result<(), Stop>) -> Result<(), Stop> {
        let original = self.save();
        self.clear_actions();
        self.run_last(original, work)
    }

    /// As in Open vSwitch, the copy of `clone` inherits the action set, and its `exit` is that of the original too.
    pub(super) fn run_clone(&mut self, actions: &[Action]) -> Result<(), Stop> {
        self.recorder.note(|| Note::Cloned);
        let (original, mut has_exited) = (self.save(), false);
        self.run_last(original, |run| {
            let outcome = run.actions(actions, false);
            has_exited = outcome == Err(Stop::Exit);
            if has_exited {
                run.clear_actions();
            }
            outcome
        })?;
        if has_exited { Err(Stop::Exit) } else { Ok(()) }
    }

    /// Takes a copy to its end, and puts the original back.
    fn run_out(&mut self, original: &Original, work: impl FnOnce(&mut Self) -> Result<(), Stop>) -> Result<(), Stop> {
        let depth = self.depth;
        let outcome = work(self);
        self.conclude(outcome, depth)?;
        self.restore(original);
        Ok(())
    }

    /// The same for the last copy of an original, whose memory then serves the next.
    fn run_last(&mut self, original: Original, work: impl FnOnce(&mut Self) -> Result<(), Stop>) -> Result<(), Stop> {
        let outcome = self.run_out(&original, work);
        self.state.spare = original.bytes;
        outcome
    }

    /// Runs `normal(table)`. If it is the `last` action and there is one port, no copy is needed: then it only sets the
    /// port, and returns true for the caller to go on in the table.
    #[inline(never)]
    pub(super) fn switch(&mut self, normal @ Normal { table, .. }: Normal, last: bool) -> Result<bool, Stop> {
        self.cursor = Cursor::default();
        let exit = self.find_exit(normal);
        if let (Ok(Some(port)), true) = (exit, last) {
            self.recorder.crossed(port, Link::of(&self.prepared.headers.key).vlan);
            self.head_for(port, false);
            return Ok(true);
        }
        self.recorder.cut_short();
        match exit {
            Ok(Some(port)) => {
                let original = self.save();
                self.head_for(port, false);
                self.run_last(original, |run| run.nested(table, true))?;
            }
            Ok(None) => self.flood_through(table)?,
            Err(reason) => self.not_sent(reason),
        }
        if last {
            self.clear_actions();
        }
        Ok(false)
    }

    fn head_for(&mut self, port: u32, is_flooded: bool) {
        self.prepared.headers.key.set(Field::OutPort, port.into());
        self.recorder.note(|| Note::Switched { port, is_flooded });
    }

    /// Each copy has its own allowance of lookups, so a flood within a flood would have no bound.
    fn flood_through(&mut self, table: u8) -> Result<(), Stop> {
        let in_port = self.prepared.headers.key.in_port();
        let ports = match &self.state.ports {
            _ if self.flood != Flood::No => return Err(self.stop(Reason::TooManyLookups)),
            Ports::Any => vec![port::FLOOD],
            Ports::Only(all) => {
                all.iter().copied().filter(|&port| port != in_port && !port::is_built_in(port)).collect()
            }
        };
        if ports.is_empty() {
            self.not_sent(Reason::IngressPort);
        }
        let (original, lookups, invalid, was_sent) = (self.save(), self.lookups, self.invalid, self.fate.sent);
        let mut most = lookups;
        self.flood = Flood::Running;
        for port in ports {
            (self.lookups, self.invalid) = (lookups, invalid);
            self.head_for(port, true);
            self.run_out(&original, |run| run.nested(table, true))?;
            most = most.max(self.lookups);
        }
        (self.lookups, self.state.spare) = (most, original.bytes);
        if std::mem::replace(&mut self.flood, Flood::No) == Flood::Rejected && !was_sent && !self.fate.sent {
            self.reject()?;
        }
        Ok(())
    }

    fn save(&mut self) -> Original {
        let mut bytes = std::mem::take(&mut self.state.spare);
        self.frame.bytes().clone_into(&mut bytes);
        let (frame, tracks) = (&self.frame, &self.state.tracks);
        let (prepared, labels) = (self.prepared.clone(), tracks.labels.clone());
        let (action_set, acting) = (self.state.action_set.clone(), self.acting);
        Original {
            action_set,
            acting,
            stack: self.stack().to_vec(),
            bytes,
            meta: frame.meta,
            prepared,
            version: tracks.version(),
            labels,
        }
    }

    fn restore(&mut self, original: &Original) {
        if (self.frame.bytes(), &self.frame.meta) != (&original.bytes, &original.meta) {
            self.before_edit();
            self.frame.restore(&original.bytes, original.meta);
        }
        self.state.action_set.clone_from(&original.action_set);
        self.acting = original.acting;
        self.state.stack.clone_from(&original.stack);
        self.stacked = original.stack.len() as u16;
        self.prepared.clone_from(&original.prepared);
        self.cursor = Cursor::default();
        self.state.tracks.rewind(original.version);
        self.state.tracks.labels.clone_from(&original.labels);
    }
}
