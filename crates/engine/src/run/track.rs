//! The actions `ct()` and `ct_end`: what rules are shown of a packet's [visit](super::visits), and what they do to it.

use weir_wire::{Field, FlowKey, Packet, Tuple};

use super::visits::{Stay, arrival};
use super::{Mode, Recorder, Run, Settled, Stop};
use crate::connections::{Arrival, Connection, Key, Role};
use crate::{Action, Ct, Nat, Note, Reason, Side, ct_state, slices};

/// Each `ct()` looks through them, and in a loop that changes the tuple each adds one.
const MAX_VISITS: usize = 4096;

impl<R: Recorder> Run<'_, '_, R> {
    #[inline(always)]
    pub(super) fn track(&mut self, ct: &Ct) -> Result<(), Stop> {
        if let Some(flaw) = self.prepared.headers.layout.flaw {
            return Err(self.stop_for(flaw));
        }
        if self.state.tracks.visits.len() >= MAX_VISITS && R::MODE != Mode::Probe {
            return Err(self.stop(Reason::TooManyLookups));
        }
        let zone = match ct.zone_from {
            None => ct.zone,
            Some(from) => self.read(from)? as u16,
        };
        // A probed fragment gets this far only under an MPLS label.
        let visit = if R::MODE == Mode::Probe { Err(Reason::Untrackable) } else { self.visit(zone) };
        let outcome = match visit {
            Ok(at) => self.judge(at, ct)?,
            Err(reason) => Err(reason),
        };
        let assumed = self.recorder.assumed_state();
        let outcome = assumed.map_or(outcome, |state| Ok((state, outcome.ok().and_then(|(_, slot)| slot))));
        self.invalid = outcome.err();
        let (state, slot) = outcome.unwrap_or((ct_state::INVALID, None));
        let state = state | ct_state::TRACKED;
        self.recorder.note(|| Note::Tracked {
            zone,
            state,
            invalid: outcome.err(),
            committed: ct.commit && slot.is_some(),
        });
        self.study_if_wanted(visit.ok());
        let key = &mut self.prepared.headers.key;
        key.set(Field::IpFrag, 0);
        if ct.table.is_none() {
            return Ok(());
        }
        key.clear_tracking();
        key.set(Field::CtState, state.into());
        key.set(Field::CtZone, zone.into());
        match slot.map(|slot| self.state.connections.get(slot)) {
            Some(connection) => {
                set_original(key, &connection.original(), connection.mark());
                if let label @ 1.. = connection.ct_label() {
                    key.set(Field::CtLabel, label);
                }
            }
            None if outcome.is_ok() => {
                if let Some(tuple) = self.packet_view().tuple() {
                    let is_reply = state & ct_state::REPLY != 0;
                    set_original(&mut self.prepared.headers.key, &if is_reply { tuple.reversed() } else { tuple }, 0);
                }
            }
            None => {}
        }
        Ok(())
    }

    /// Commits and translates as `ct` asks. Gives the packet's `ct_state` and its committed connection, or the reason
    /// why it is invalid.
    #[inline(always)]
    fn judge(&mut self, at: usize, ct: &Ct) -> Result<Result<(u8, Option<u32>), Reason>, Stop> {
        if self.state.tracks.visits[at].visit.bad_checksum {
            return Ok(Err(Reason::BadChecksum));
        }
        if ct.reverse | self.state.tracks.has_reversed {
            self.orient(at, ct.reverse);
        }
        let Stay { visit, key: Key { role, .. }, is_reversed, .. } = self.state.tracks.visits[at];
        let new = ct_state::NEW | (ct_state::REPLY * u8::from(is_reversed));
        let committed = visit.slot.map(|slot| (slot, self.state.connections.get(slot)));
        let (slot, state) = match committed.filter(|(_, connection)| connection.is_committed()) {
            Some((slot, connection))
                if !(ct.force && ct.commit && visit.side != connection.initiator() && role != Role::Error) =>
            {
                match visit.invalid {
                    Some(Reason::OneWay) if ct.one_way => {
                        let state = state_of(connection, visit.side, role);
                        match ct.commit.then(|| self.accept_one_way(at, slot)).flatten() {
                            Some(reason) => return Ok(Err(reason)),
                            None => (slot, state),
                        }
                    }
                    Some(reason) => return Ok(Err(reason)),
                    None if is_reversed => (slot, new),
                    None if self.may_still_map(at, ct, slot) => (self.commit(at, ct, false)?, ct_state::NEW),
                    None => (slot, state_of(connection, visit.side, role)),
                }
            }
            known => {
                let replaces = known.is_some();
                let new = if replaces { ct_state::NEW } else { new };
                match (self.state.tracks.visits[at].key.cannot_start(&self.packet_view()), ct.commit) {
                    (Some(reason), _) => return Ok(Err(reason)),
                    (None, false) => return Ok(Ok((new, None))),
                    (None, true) => (self.commit(at, ct, replaces)?, new),
                }
            }
        };
        if ct.commit && !ct.exec.is_empty() {
            self.exec(&ct.exec, slot)?;
        }
        if ct.nat.is_some() {
            self.translate(at, slot);
        }
        Ok(Ok((state | self.state.tracks.visits[at].translated, Some(slot))))
    }

    /// The action `ct_end`. To a later `ct()`, the packet is the first of a connection, with the tuple that it came with.
    #[cold]
    pub(super) fn end_connection(&mut self) {
        self.recorder.cut_short();
        self.prepared.headers.key.clear_tracking();
        let (tracks, connections) = (&mut self.state.tracks, &mut self.state.connections);
        let Some((Settled { slot, .. }, _)) = tracks.latest().filter(|_| R::MODE != Mode::Probe) else { return };
        tracks.disown(slot, None);
        match tracks.on_approval.take_if(|opened| *opened == slot) {
            Some(_) => connections.unopen(slot),
            None => connections.end(slot),
        }
        self.recorder.note(|| Note::Ended);
    }

    /// Only what is different in the end counts as a change of the connection.
    #[inline(never)]
    fn exec(&mut self, actions: &[Action], slot: u32) -> Result<(), Stop> {
        let connection = self.state.connections.get(slot);
        let (mut mark, mut label) = (connection.mark().into(), connection.ct_label());
        for action in actions {
            let (field, (value, mask)) = match *action {
                Action::Set { field, value, mask } => (field, (value, mask)),
                Action::Move { from, to } => (to.field, slices::place(self.read(from)?, to)),
                _ => continue,
            };
            let written = if field == Field::CtLabel { &mut label } else { &mut mark };
            *written = *written & !mask | value & mask;
        }
        let connection = self.state.connections.get_mut(slot);
        connection.set_mark(mark as u32);
        connection.set_ct_label(label);
        self.recorder.note(|| Note::Marked { mark: mark as u32, label });
        Ok(())
    }

    /// Of the copies of a flooded packet, any may be the one that must be translated.
    #[inline(always)]
    fn may_still_map(&self, at: usize, ct: &Ct, slot: u32) -> bool {
        ct.tentative
            && self.state.tracks.visits[at].is_unmapped
            && self.state.connections.get(slot).translation(Side::First).is_none()
    }

    fn commit(&mut self, at: usize, ct: &Ct, replaces: bool) -> Result<u32, Stop> {
        if let (true, Some(slot)) = (replaces, self.state.tracks.visits[at].visit.slot) {
            self.state.tracks.disown(slot, Some(at));
        }
        let Stay { visit, key, hash, is_studied, is_reversed, .. } = &mut self.state.tracks.visits[at];
        if replaces {
            (*is_studied, *is_reversed) = (false, false);
            self.state.connections.replace(visit);
        }
        let arrival = &arrival!(self, key, *hash);
        let committed = match *is_reversed {
            true => self.state.connections.commit_reply(visit, arrival),
            false => self.state.connections.commit(visit, arrival, ct.nat.as_ref()),
        };
        if let (Mode::Trace, Ok(slot), Some(Nat::Balance(pool))) = (R::MODE, committed, &ct.nat) {
            self.recorder.note(|| pool.explain(self.state.connections.get(slot)));
        }
        self.state.tracks.visits[at].is_unmapped = ct.tentative;
        if ct.tentative && self.state.tracks.visits[at].visit.unknown {
            self.state.tracks.on_approval = committed.ok();
        }
        committed.map_err(|reason| self.stop(reason))
    }

    fn translate(&mut self, at: usize, slot: u32) {
        let Stay { visit, key: Key { tuple: from, role }, translated, .. } = self.state.tracks.visits[at];
        let Some(to) = self.state.connections.get(slot).translation(visit.side).filter(|_| translated == 0) else {
            return;
        };
        let id = to.is_icmp().then_some(if visit.side == Side::First { to.src_port } else { to.dst_port });
        if role == Role::Error {
            let Some(outer) = self.packet_view().tuple() else { return };
            // A router behind source NAT is hidden like the host. One on the open side keeps its address.
            let outer = Tuple { src: if to.src == from.src { outer.src } else { to.src }, dst: to.dst, ..outer };
            self.editor().translate_quote(&to.reversed(), id);
            self.editor().translate(&outer, None);
        } else {
            self.editor().translate(&to, id);
        }
        self.tuple_changed();
        let source = (to.src, to.src_port) != (from.src, from.src_port);
        if self.pipeline.needs.uplinks && to.src != from.src && R::MODE == Mode::Forward && role != Role::Error {
            self.note_doorstep(slot, visit.side);
        }
        let tracks = &mut self.state.tracks;
        tracks.visits[at].version = tracks.version;
        tracks.visits[at].translated = if source { ct_state::SOURCE_NAT } else { ct_state::DESTINATION_NAT };
        let now = Packet::new(self.frame, &self.prepared.headers);
        self.recorder.note(|| Note::Translated(now.tuple().unwrap_or(to)));
    }
}

#[inline(always)]
fn state_of(connection: &Connection, side: Side, role: Role) -> u8 {
    let kind = match role {
        Role::Error => ct_state::RELATED,
        _ if connection.is_replied() => ct_state::ESTABLISHED,
        _ => ct_state::NEW,
    };
    kind | (ct_state::REPLY * u8::from(side != connection.initiator()))
}

#[inline(always)]
fn set_original(key: &mut FlowKey, tuple: &Tuple, mark: u32) {
    if tuple.v6 {
        key.set(Field::CtIpv6Src, tuple.src.bits());
        key.set(Field::CtIpv6Dst, tuple.dst.bits());
    } else {
        key.set(Field::CtIpv4Src, tuple.src.bits());
        key.set(Field::CtIpv4Dst, tuple.dst.bits());
    }
    key.set(Field::CtMark, mark.into());
    key.set(Field::CtIpProto, tuple.protocol.into());
    key.set(Field::CtTpSrc, tuple.src_port.into());
    key.set(Field::CtTpDst, tuple.dst_port.into());
}
