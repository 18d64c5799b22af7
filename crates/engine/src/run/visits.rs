//! A packet's visits to its connections.
//!
//! A packet updates a connection once, however often `ct()` and security actions ask for it. So its visits are kept
//! while it runs, each for a zone and for the tuple that the packet then had.

use super::study::Labels;
use super::{Mode, Prepared, Recorder, Run, Settled};
use crate::connections::{Arrival, Key, Role, Visit};
use crate::{Reason, Side, port};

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
    pub(super) version: u32,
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
    pub version: u32,
    /// The same, before its NAT.
    first_version: u32,
    /// The bits of `ct_state` that say what its NAT has changed.
    pub translated: u8,
    pub key: Key,
    pub hash: u64,
    /// The packet is taken for a reply, although no connection was committed.
    pub is_reversed: bool,
    /// The connection was opened only so that rules could see its facts.
    pub is_tentative: bool,
    pub is_studied: bool,
    /// This packet has committed the connection with `tentative`, so that may still get a mapping.
    pub is_unmapped: bool,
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
    pub(super) fn study_if_wanted(&mut self, visit: Option<usize>) {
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
    pub(super) fn visit(&mut self, zone: u16) -> Result<usize, Reason> {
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
}
