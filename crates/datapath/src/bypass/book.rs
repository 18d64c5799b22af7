//! One worker's loans to stock switches, as far as the controller has answered for them.

use std::hash::{BuildHasher, RandomState};

use foldhash::{HashMap, HashSet};
use weir_engine::tier::{Envelope, Progress};
use weir_engine::{MAX_WORKERS, SECOND, Traffic};
use weir_wire::Tuple;

use super::instalments::{Instalments, TERM, part};
use super::refusals::Refusals;
use super::{Changes, LoanId, Passage};

/// A controller that has not polled for this long is taken to be away.
const SILENCE: u64 = 3 * SECOND / 2;
/// How long a controller has to confirm a recall.
const PATIENCE: u64 = 5 * SECOND;
/// More than any link carries in a year, and too little to overflow a sum.
const MAX_COUNT: u64 = 1 << 60;
const PRIORITY_SHIFT: u32 = 13;

struct Place {
    id: LoanId,
    passages: [Passage; 2],
    state: State,
    counted: [Traffic; 2],
    last_seen: u64,
    instalments: Instalments,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// The controller knows nothing of it yet.
    Proposed,
    Lent,
    /// With the time when a controller was told.
    Recalled(u64),
    Ended,
}

pub struct Book {
    worker: u64,
    serial: u64,
    places: HashMap<u32, Place>,
    /// There is a master to tell.
    is_open: bool,
    proposed: Vec<u32>,
    recalled: Vec<LoanId>,
    given_up: Vec<u32>,
    /// Those with instalments to pay.
    busy: HashSet<u32>,
    last_poll: u64,
    /// When the last silence ended, and how long it was.
    silence: (u64, u64),
    copy_priority: u8,
    refusals: Refusals,
}

fn place_of(id: LoanId) -> u32 {
    (id / MAX_WORKERS as u64) as u32
}

impl Book {
    pub fn new(worker: usize, copy_priority: u8, now: u64) -> Self {
        let (places, proposed, recalled, given_up, busy, silence, refusals) = Default::default();
        let (worker, serial) = (worker as u64, RandomState::new().hash_one(now) >> 24);
        let (is_open, last_poll) = (true, now);
        Self {
            worker,
            serial,
            places,
            is_open,
            proposed,
            recalled,
            given_up,
            busy,
            last_poll,
            silence,
            copy_priority,
            refusals,
        }
    }

    pub fn set_open(&mut self, is_open: bool) {
        self.is_open = is_open;
    }

    /// The client's passage comes first.
    pub fn lend(&mut self, passages: [Passage; 2]) -> Option<u32> {
        self.serial += 1;
        let id = self.serial * MAX_WORKERS as u64 + self.worker;
        let (place, is_mirrored) = (place_of(id), passages[1] == passages[0].reversed());
        (self.is_open && is_mirrored && !self.places.contains_key(&place)).then_some(())?;
        let (counted, last_seen, instalments) = Default::default();
        self.places.insert(place, Place { id, passages, state: State::Proposed, counted, last_seen, instalments });
        self.proposed.push(place);
        Some(place)
    }

    pub fn passages(&self, place: u32) -> Option<[Passage; 2]> {
        self.places.get(&place).map(|place| place.passages)
    }

    pub fn is_active(&self, place: u32) -> bool {
        self.places.get(&place).is_some_and(|place| matches!(place.state, State::Proposed | State::Lent))
    }

    pub fn recall(&mut self, place: u32, now: u64) {
        let Some(place) = self.places.get_mut(&place) else { return };
        place.instalments.stop(now);
        match place.state {
            State::Proposed => place.state = State::Ended,
            State::Lent => {
                place.state = State::Recalled(now);
                self.recalled.push(place.id);
            }
            State::Recalled(_) | State::Ended => {}
        }
    }

    /// Without a master, the switch goes on forwarding what was recalled.
    pub fn has_ended(&self, place: u32, now: u64) -> bool {
        match self.places.get(&place).map(|place| place.state) {
            Some(State::Recalled(since)) => self.is_open && now >= since + PATIENCE,
            state => state.is_none_or(|state| state == State::Ended),
        }
    }

    pub fn take_given_up(&mut self) -> Vec<u32> {
        std::mem::take(&mut self.given_up)
    }

    pub fn vacate(&mut self, place: u32) -> Option<[Traffic; 2]> {
        self.busy.remove(&place);
        self.places.remove(&place).map(|place| place.counted)
    }

    pub fn busy(&self) -> impl Iterator<Item = u32> {
        self.busy.iter().copied()
    }

    /// What detectors are to have been fed by now.
    pub fn due(&mut self, place: u32, now: u64) -> [Traffic; 2] {
        let Some(Place { instalments, .. }) = self.places.get_mut(&place) else { return Default::default() };
        let due = instalments.due(now);
        if instalments.is_paid() {
            self.busy.remove(&place);
        }
        due
    }

    /// While nobody counts, a connection is taken to be in use.
    pub fn progress(&self, place: u32, now: u64) -> Progress {
        let Some(&Place { counted, last_seen, state, .. }) = self.places.get(&place) else {
            return Progress::default();
        };
        let is_unknown = matches!(state, State::Lent | State::Recalled(_)) && now > self.last_poll + SILENCE;
        Progress { traffic: counted, last_seen: if is_unknown { now } else { last_seen }, ..Progress::default() }
    }

    pub fn refused(&mut self, envelope: &Envelope, tuple: &Tuple, is_reply: bool, now: u64) {
        let is_copy = envelope.tag != 0 && envelope.tag >> PRIORITY_SHIFT & 7 == u32::from(self.copy_priority);
        if is_copy && envelope.dst[0] & 1 == 0 {
            let passage = Passage::new(envelope, *tuple);
            self.refusals.note(if is_reply { passage.reversed() } else { passage }, envelope.src, now);
        }
    }

    pub fn take_changes(&mut self, changes: &mut Changes, now: u64) {
        // Nothing is polled while nothing is lent, and that is no silence.
        if self.places.values().all(|place| matches!(place.state, State::Proposed | State::Ended)) {
            self.last_poll = now;
        }
        for place in self.proposed.drain(..) {
            if let Some(place) = self.places.get_mut(&place).filter(|place| place.state == State::Proposed) {
                place.state = State::Lent;
                changes.lent.push((place.id, place.passages[0]));
            }
        }
        changes.recalled.append(&mut self.recalled);
        changes.refused.append(&mut self.refusals.untold);
    }

    pub fn meet_master(&mut self, now: u64) -> Vec<(LoanId, Passage)> {
        self.is_open = true;
        for place in self.places.values_mut().filter(|place| matches!(place.state, State::Recalled(_))) {
            place.state = State::Recalled(now);
        }
        self.places
            .values()
            .filter(|place| place.state == State::Lent)
            .map(|place| (place.id, place.passages[0]))
            .collect()
    }

    pub fn hear_of_poll(&mut self, now: u64) {
        let pause = now.saturating_sub(std::mem::replace(&mut self.last_poll, now));
        if pause > SILENCE {
            self.silence = (now, pause);
        }
    }

    pub fn count(&mut self, id: LoanId, total: [Traffic; 2], now: u64) {
        let Some(place) = self.places.get_mut(&place_of(id)).filter(|place| place.id == id) else { return };
        let total = total
            .map(|Traffic { packets, bytes }| Traffic { packets: packets.min(MAX_COUNT), bytes: bytes.min(MAX_COUNT) });
        let lump = [0, 1].map(|side| total[side] - place.counted[side]);
        if lump == [Traffic::default(); 2] {
            return;
        }
        place.counted.iter_mut().zip(lump).for_each(|(counted, more)| *counted += more);
        // Of what has piled up in a silence, detectors get one poll's worth.
        let (silence_ended, silence) = self.silence;
        let is_late = place.last_seen < silence_ended && now < silence_ended + SILENCE;
        place.last_seen = now;
        if place.state == State::Lent {
            place.instalments.add(if is_late { lump.map(|whole| part(whole, TERM / 2, silence)) } else { lump }, now);
            self.busy.insert(place_of(id));
        }
    }

    pub fn end(&mut self, id: LoanId, total: [Traffic; 2], now: u64) {
        let Some(place) = self.places.get_mut(&place_of(id)).filter(|place| place.id == id) else { return };
        if std::mem::replace(&mut place.state, State::Ended) == State::Lent {
            self.given_up.push(place_of(id));
        }
        self.count(id, total, now);
    }
}
