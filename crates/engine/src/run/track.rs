//! The `ct()` action, and a packet's visits to its connections.
//!
//! A packet updates a connection once, however often `ct()` and security actions ask for it. So its visits are kept
//! while it runs, each for a zone and for the tuple that the packet then had.

use weir_wire::{Field, FlowKey, Packet, Tuple};

use super::study::Labels;
use super::{Mode, Prepared, Recorder, Run, Settled, Stop};
use crate::connections::{Arrival, Connection, Key, Role, Visit};
use crate::{Action, Ct, Nat, Note, Reason, Side, ct_state, port, slices};

/// Each `ct()` looks through them, and in a loop that changes the tuple each adds one.
const MAX_VISITS: usize = 4096;

/// The visits of the packet that is running.
#[derive(Default)]
pub struct Tracks {
    /// The pipeline or the settings need connections.
    pub enabled: bool,
    /// Every packet is tracked in zone 0 as it comes in.
    pub observing: bool,
    pub ignores_checksums: bool,
    /// The facts of connections are learned.
    pub studying: bool,
    pub(super) labels: Labels,
    /// The zone in which the last packet from a port was first looked up, by the port's number.
    zones: [u16; 32],
    pub(super) visits: Vec<Stay>,
    /// The latest visit, which security actions use.
    latest: usize,
    /// Names the packet's tuple as it now is. Each change gets a new number.
    version: u32,
    versions: u32,
    checksums_ok: Option<bool>,
    /// The connection that this packet has opened with `ct(commit,tentative)`.
    pub(super) on_approval: Option<u32>,
    pub(super) has_reversed: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Stay {
    pub visit: Visit,
    /// The version of the tuple for which the visit holds.
    version: u32,
    /// The same, before its NAT.
    first_version: u32,
    /// The bits of `ct_state` that say what its NAT has changed.
    translated: u8,
    pub key: Key,
    pub hash: u64,
    /// The packet is taken for a reply, although no connection was committed.
    pub is_reversed: bool,
    /// The connection was opened only so that rules could see its facts.
    pub is_tentative: bool,
    pub is_studied: bool,
    /// This packet has committed the connection with `tentative`, so that may still get a mapping.
    is_unmapped: bool,
    /// Why its connection's labels do not hold for the packet.
    pub doubt: Option<Reason>,
}

impl Tracks {
    /// A guess, for prefetching and for finding shortcuts.
    #[inline(always)]
    pub fn likely_zone(&self, in_port: u32) -> u16 {
        self.zones[in_port as usize % self.zones.len()]
    }

    /// The packet's visit, if it made just one, and that was valid.
    pub fn only_visit(&self) -> Option<Visit> {
        let [Stay { visit, key, .. }] = self.visits[..] else { return None };
        (visit.invalid.is_none() && !visit.bad_checksum && !visit.unknown && key.role != Role::Error).then_some(visit)
    }

    /// The packet's connection, if the last `ct()` has translated it.
    pub(super) fn translated(&self) -> Option<(Settled, Role)> {
        let Stay { visit, key, .. } = self.visits.get(self.latest).filter(|stay| stay.translated != 0)?;
        Some((Settled { slot: visit.slot?, side: visit.side }, key.role))
    }

    /// The packet's connection, if it is a valid packet of the one that the last `ct()` has found.
    pub(super) fn latest(&self) -> Option<(Settled, Role)> {
        let Stay { visit, key, .. } = self.visits.get(self.latest).filter(|_| self.enabled)?;
        let slot = visit.slot.filter(|_| visit.invalid.is_none() && !visit.bad_checksum)?;
        Some((Settled { slot, side: visit.side }, key.role))
    }

    /// For a connection that is about to end. A packet whose tuple has changed may have visited it more than once.
    #[cold]
    pub(super) fn disown(&mut self, slot: u32, except: Option<usize>) {
        for (at, stay) in self.visits.iter_mut().enumerate() {
            if stay.visit.slot == Some(slot) && Some(at) != except {
                stay.visit = Visit { zone: stay.visit.zone, unknown: true, ..Visit::default() };
                (stay.translated, stay.doubt) = (0, None);
                (stay.is_reversed, stay.is_tentative, stay.is_studied) = (false, false, false);
            }
        }
    }

    pub(super) fn has_visits(&self) -> bool {
        !self.visits.is_empty()
    }

    pub fn forget_visits(&mut self) {
        self.visits.clear();
    }

    pub(super) fn version(&self) -> (u32, usize) {
        (self.version, self.latest)
    }

    pub(super) fn rewind(&mut self, to: (u32, usize)) {
        (self.version, self.latest) = to;
        // The packet is untranslated again, and must find the visits that it has made.
        for stay in self.visits.iter_mut().filter(|stay| stay.first_version == to.0) {
            (stay.version, stay.translated) = (to.0, 0);
        }
    }

    /// Where the packet was first tracked, before any translation.
    pub(super) fn first_key(&self) -> Option<Key> {
        self.visits.first().filter(|_| self.enabled).map(|stay| stay.key)
    }
}

/// Borrows the fields of a run one by one, so that the table of connections can be borrowed beside them.
macro_rules! arrival {
    ($run:expr, $key:expr, $hash:expr) => {
        Arrival {
            packet: weir_wire::Packet::new($run.frame, &$run.prepared.headers),
            key: $key,
            hash: $hash,
            weight: $run.fate.weight,
            now: $run.state.now,
        }
    };
}
pub(super) use arrival;

impl<R: Recorder> Run<'_, '_, R> {
    #[inline(always)]
    pub(super) fn begin_tracking(&mut self) {
        let tracks = &mut self.state.tracks;
        tracks.visits.clear();
        (tracks.version, tracks.versions, tracks.checksums_ok) = (0, 0, None);
        // What is in a built-in function has been counted there already.
        if tracks.observing && !port::is_built_in(self.frame.meta.in_port) {
            let visit = self.visit(0);
            self.study_if_wanted(visit.ok());
        }
    }

    #[inline(always)]
    fn study_if_wanted(&mut self, visit: Option<usize>) {
        if self.state.tracks.studying {
            self.study(visit);
        }
    }

    /// Remembers the connection of a packet that went out, and how its replies will look.
    #[inline(always)]
    pub(super) fn end_tracking(&mut self) {
        if std::mem::take(&mut self.state.tracks.has_reversed) && !self.fate.sent {
            self.abandon_reversals();
        }
        let tracks = &self.state.tracks;
        if self.fate.sent
            && (tracks.observing || tracks.version != 0)
            && tracks.visits.iter().any(|stay| stay.visit.unknown)
        {
            self.remember();
        }
        if self.state.tracks.studying {
            self.end_study();
        }
        if let Some(slot) = self.state.tracks.on_approval {
            self.approve(slot);
        }
    }

    #[inline(never)]
    fn approve(&mut self, slot: u32) {
        self.state.tracks.on_approval = None;
        let mut stays = self.state.tracks.visits.iter_mut().filter(|stay| stay.visit.slot == Some(slot)).peekable();
        if !self.fate.sent && stays.peek().is_some() {
            stays.for_each(|stay| stay.visit.slot = None);
            self.state.connections.unopen(slot);
        }
    }

    fn remember(&mut self) {
        if self.state.tracks.observing {
            let _ = self.observe(0);
            self.study_if_wanted(Some(0));
        }
        let (tracks, Prepared { key, keyless, .. }) = (&self.state.tracks, &*self.prepared);
        if tracks.version != 0 && keyless.is_none() {
            let started = tracks.visits.iter().filter(|stay| stay.visit.unknown && stay.visit.side == Side::First);
            for slot in started.filter_map(|stay| stay.visit.slot) {
                self.state.connections.expect_replies(slot, &key.tuple);
            }
        }
    }

    pub(super) fn tuple_changed(&mut self) {
        let tracks = &mut self.state.tracks;
        if tracks.enabled && self.recorder.settled().is_none() {
            tracks.versions += 1;
            tracks.version = tracks.versions;
            self.prepared.find_key(self.frame, &self.state.connections);
            // It has come out from under an MPLS label, and must not pass for a packet that has no facts.
            if self.pipeline.needs.facts
                && self.state.tracks.observing
                && self.state.tracks.visits.is_empty()
                && R::MODE != Mode::Probe
            {
                self.visit_late();
            }
        }
    }

    #[cold]
    fn visit_late(&mut self) {
        let visit = self.visit(0);
        self.study(visit.ok());
    }

    /// The position of the packet's visit to a zone, which it makes now unless it has before.
    #[inline(always)]
    fn visit(&mut self, zone: u16) -> Result<usize, Reason> {
        let tracks = &mut self.state.tracks;
        if let Some(at) =
            tracks.visits.iter().position(|stay| stay.visit.zone == zone && stay.version == tracks.version)
        {
            tracks.latest = at;
            return Ok(at);
        }
        let Prepared { key, hash, keyless, .. } = &*self.prepared;
        if let Some(reason) = *keyless {
            return Err(reason);
        }
        let arrival = arrival!(self, key, *hash);
        let checksums_ok = match tracks.checksums_ok {
            Some(known) => known,
            None => *tracks.checksums_ok.insert(tracks.ignores_checksums || arrival.packet.checksums_ok()),
        };
        if tracks.visits.is_empty() && R::MODE == Mode::Forward {
            tracks.zones[arrival.packet.meta.in_port as usize % tracks.zones.len()] = zone;
        }
        self.recorder.prepare(&mut self.state.connections, &key.tuple, zone);
        let visit =
            self.state.connections.visit(&arrival, zone, !checksums_ok, self.pipeline.needs.tolerates_bad_checksums);
        tracks.latest = tracks.visits.len();
        let (version, is_tentative, is_studied, doubt) = (tracks.version, false, false, None);
        tracks.visits.push(Stay {
            visit,
            version,
            first_version: version,
            is_reversed: false,
            translated: 0,
            key: *key,
            hash: *hash,
            is_tentative,
            is_studied,
            is_unmapped: false,
            doubt,
        });
        Ok(tracks.latest)
    }

    #[inline(always)]
    pub(super) fn observe(&mut self, at: usize) -> Result<u32, Reason> {
        let Stay { visit, key, hash, .. } = &mut self.state.tracks.visits[at];
        self.state.connections.observe(visit, &arrival!(self, key, *hash))
    }

    /// The visit and the connection for a security action: those of the last `ct()`, or else of zone 0.
    #[inline(always)]
    pub(super) fn current_connection(&mut self) -> Result<(Visit, Role, Result<u32, Reason>), Reason> {
        let at = if self.state.tracks.visits.is_empty() { self.visit(0)? } else { self.state.tracks.latest };
        let slot = self.observe(at);
        if self.state.tracks.studying && !self.pipeline.needs.facts {
            self.study(Some(at));
        }
        let stay = &mut self.state.tracks.visits[at];
        stay.is_tentative = false;
        Ok((stay.visit, stay.key.role, slot))
    }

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
