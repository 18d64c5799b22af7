//! Catching a function that breaks its profile, and putting its chains back in sequence.

use super::configure::as_seen_from;
use super::course::SECOND;
use super::gates::{Losses, Visit};
use super::hop::Message;
use super::instances::{Change, What};
use super::versions::Seen;
use super::{Notice, Offence, Outbox, Steering};
use crate::Fields;

/// A function is taken to drop packets once this many are missing, with less than a minute from one to the next.
const LOSSES: u32 = 3;
const MEMORY: u64 = 60 * SECOND;

/// Why a chain is in sequence although its plan is not.
pub struct Demotion {
    pub reason: String,
    pub source: Source,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// It was seen here, of the function at this node.
    Witnessed(u8, Offence),
    Server(u8),
}

impl Steering {
    /// Holds a packet that has come back against the profile. False if merging it would not give what the sequence does.
    pub(super) fn judge(&mut self, visit: &Visit, frame: &Seen, changed: Fields, out: &mut Outbox) -> bool {
        let (journey, gate) = (&self.journeys[visit.journey], &self.gates[visit.gate]);
        let (step, node) = (journey.course.step(visit.node), *journey.node(visit.node));
        let (function, side, input) = (step.function, gate.side, self.input_of(visit).anatomy);
        let drops = gate.losses.count >= LOSSES && visit.number > gate.losses.settled_by;
        let is_in_scope = changed.is_empty() || input.is_icmp_error() || step.concerns(&self.tuple_of(visit));
        let forbidden = changed - if is_in_scope { input.reach(step.profile.writes) } else { Fields::NONE };
        let fits =
            node.beside == 0 || !forbidden.meets(node.delicate) && input.is_mergeable() == frame.anatomy.is_mergeable();

        if !forbidden.is_empty() && input.is_mergeable() {
            let fields = as_seen_from(side, forbidden);
            let offence = if is_in_scope { Offence::Writes(fields) } else { Offence::WritesOutsideScope(fields) };
            self.catch(function, offence, None, out);
        } else if drops {
            self.gates[visit.gate].losses.count = 0;
            self.catch(function, Offence::Drops, None, out);
        }
        fits
    }

    /// A packet has timed out.
    pub(super) fn note_loss(&mut self, visit: &Visit) {
        let gate = &mut self.gates[visit.gate];
        let losses = &mut gate.losses;
        if visit.is_watched && visit.number > losses.forgiven {
            losses.count = if losses.latest_at + MEMORY < self.now { 1 } else { losses.count.saturating_add(1) };
            losses.latest_at = self.now;
            if losses.count == LOSSES {
                losses.settled_by = gate.sent;
            }
        }
    }

    /// What an instance has lost by being down is no offence.
    pub(super) fn forgive_losses(&mut self, change: &Change) {
        for id in self.gates.ids().filter(|_| matches!(change.what, What::Died(_) | What::Revived)) {
            let gate = &mut self.gates[id];
            if self.functions.get(gate.function).is_some_and(|function| function.name == change.function) {
                gate.losses = Losses { forgiven: gate.sent, ..Losses::default() };
            }
        }
    }

    /// `witness` is the server that has seen it, if that is another.
    pub(super) fn catch(&mut self, function: usize, offence: Offence, witness: Option<u8>, out: &mut Outbox) {
        if let (Offence::Writes(fields) | Offence::WritesOutsideScope(fields), None) = (offence, witness) {
            self.leave_out_of_digests(function, fields);
        }
        let mut chains = Vec::new();
        for at in 0..self.chains.len() {
            let chain = &mut self.chains[at];
            let node = chain.courses[0].node_of(function).filter(|_| chain.is_current && chain.is_parallel());
            let Some(node) = node.map(|node| node as u8) else { continue };
            let reason = format!("{} {offence}", self.functions[function].name);
            chain.demotion =
                Some(Demotion { reason, source: witness.map_or(Source::Witnessed(node, offence), Source::Server) });
            chains.push(chain.name.clone());
            if witness.is_none() {
                let chain = chain.courses[0].detour.chain();
                self.tell_all(&Message::Caught { chain, node, offence }, out);
            }
        }
        if !chains.is_empty() {
            out.notices.push(Notice::Caught { function: self.functions[function].name.clone(), offence, chains });
        }
    }

    fn leave_out_of_digests(&mut self, function: usize, fields: Fields) {
        for &id in self.gate_of.values() {
            let gate = &mut self.gates[id];
            if gate.function == function {
                gate.set_writes(gate.writes | as_seen_from(gate.side, fields));
            }
        }
    }
}
