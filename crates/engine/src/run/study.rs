//! Shows a packet to its connection's study, and gives it the labels that the connection then has.
//!
//! The key has room for one label. It gets the xor of them all, which names the set for the action cache, and a table is
//! searched once for each if there are several. A packet whose labels cannot be trusted has a *doubt* instead, and passes
//! only where no rule with a label could have outranked its match.

use weir_wire::{Field, Packet};

use super::{FirstLookup, Mode, Recorder, Run};
use crate::connections::{Evidence, Role, Visit};
use crate::{Note, Reason, Side};

/// What lookups must know of the packet's labels, besides the word in its key.
#[derive(Clone, Default)]
pub struct Labels {
    /// There are several, or there is a doubt.
    pub are_unusual: bool,
    pub several: Vec<u64>,
    pub doubt: Option<Reason>,
}

impl<R: Recorder> Run<'_, '_, R> {
    /// The connection of this visit becomes the one whose facts rules see. Without a visit, they see none.
    #[inline(never)]
    pub(super) fn study(&mut self, visit: Option<usize>) {
        let (slot, doubt) = visit.map_or((None, None), |at| self.study_visit(at));
        if !self.pipeline.needs.facts {
            return;
        }
        let slot = slot.filter(|_| doubt.is_none());
        let fresh = slot.zip(visit).and_then(|(slot, at)| self.successor_labels(slot, at));
        let found = fresh.as_deref().or(slot.map(|slot| self.state.connections.get(slot).labels())).unwrap_or_default();
        self.prepared.headers.key.set_label(found.iter().fold(0, |all, label| all ^ label));
        self.prepared.first_lookup = FirstLookup::Unknown;
        let labels = &mut self.state.tracks.labels;
        (labels.are_unusual, labels.doubt) = (found.len() > 1 || doubt.is_some(), doubt);
        found.clone_into(&mut labels.several);
        if doubt.is_some() {
            self.recorder.cut_short();
        }
    }

    /// A denied connection never gets to close. A new one on its ports must not be dropped for what it did.
    fn successor_labels(&mut self, slot: u32, at: usize) -> Option<Vec<u64>> {
        let side = self.state.tracks.visits[at].visit.side;
        let facts = self.state.connections.get(slot).successor_facts(side, &self.packet_view());
        let facts = facts.filter(|_| self.recorder.assumed_facts().is_empty())?;
        self.recorder.cut_short();
        self.recorder.note(|| Note::Known(facts.clone()));
        Some(self.pipeline.labels.find(&facts))
    }

    fn study_visit(&mut self, at: usize) -> (Option<u32>, Option<Reason>) {
        // If rules go by facts, what a packet teaches must be kept even though they commit nothing.
        if self.pipeline.needs.facts && self.state.tracks.visits[at].visit.slot.is_none() {
            match self.observe(at) {
                Ok(_) => self.state.tracks.visits[at].is_tentative = true,
                Err(reason) => return (None, Some(reason).filter(|&reason| reason != Reason::Unrelated)),
            }
        }
        let stay = self.state.tracks.visits[at];
        if let (Some(slot), false) = (stay.visit.slot, stay.is_studied) {
            let doubt = self.examine(slot, stay.visit, stay.key.role, at == 0);
            let stay = &mut self.state.tracks.visits[at];
            (stay.is_studied, stay.doubt) = (true, doubt);
        }
        (stay.visit.slot, self.state.tracks.visits[at].doubt)
    }

    /// Returns why the packet may hold data that the connection's facts do not reflect.
    fn examine(&mut self, slot: u32, visit: Visit, role: Role, is_first_visit: bool) -> Option<Reason> {
        let (state, mut doubt) = (&mut *self.state, None);
        state.connections.get_mut(slot).open_dossier(visit.unknown);
        if state.connections.get(slot).is_under_study() && role != Role::Error {
            // Whoever only watches a capture wants to know what was said, whether or not it was heard.
            let invalid = visit.invalid.filter(|_| !state.tracks.ignores_checksums);
            let fault = visit.bad_checksum.then_some(Reason::BadChecksum).or(invalid);
            let packet = Packet::new(self.frame, &self.prepared.headers);
            let is_valid = fault.is_none() || fault == Some(Reason::OneWay) && !self.pipeline.needs.facts;
            let evidence = Evidence { packet, side: visit.side, now: state.now, is_valid, is_first_visit };
            doubt = match state.connections.study(slot, &evidence, &self.pipeline.learning) {
                Ok(()) => fault.filter(|_| !packet.payload().is_empty()),
                Err(reason) => Some(reason),
            };
            if doubt == Some(Reason::InspectionLimit) && !self.pipeline.needs.facts && R::MODE == Mode::Forward {
                state.stats.uninspected.add(Reason::InspectionLimit, self.fate.weight.packets);
            }
        }
        let connection = state.connections.get_mut(slot);
        if R::MODE == Mode::Trace {
            connection.assume(self.recorder.assumed_facts());
        }
        if visit.side == Side::First && role != Role::Error {
            connection.note_sender(self.prepared.headers.key.get(Field::EthSrc) as u64);
        }
        connection.brief(self.pipeline, &state.switch.identities, state.now);
        if let Some(facts) = connection.facts() {
            self.recorder.note(|| Note::Known(facts.clone()));
        }
        doubt
    }

    /// A first packet that is dropped leaves nothing behind, so that denied traffic fills no table and no quota.
    #[inline(never)]
    pub(super) fn end_study(&mut self) {
        let (tracks, connections) = (&mut self.state.tracks, &mut self.state.connections);
        tracks.labels.are_unusual = false;
        let tentative = tracks.visits.iter_mut().filter(|stay| stay.is_tentative && !self.fate.sent);
        for stay in tentative {
            if let Some(slot) = stay.visit.slot.take_if(|slot| !connections.get(*slot).is_committed()) {
                connections.unopen(slot);
            }
        }
    }
}
