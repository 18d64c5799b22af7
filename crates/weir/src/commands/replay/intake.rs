//! Takes records in: counts them, makes frames of them, filters them, and finds each its time and its worker.

use std::sync::Arc;

use weir_capture::{Ethernet, Filter, LinkError, Record};
use weir_engine::{Switch, Traffic};
use weir_wire::{Frame, Headers, Meta, Packet};

use super::store::{Arrival, Store};
use super::talkers::Talkers;
use super::timeline::Timeline;

/// What the records were, before the engine saw any.
#[derive(Default)]
pub struct Seen {
    pub traffic: Traffic,
    pub unknown_link: u64,
    pub cut_in_link: u64,
    pub filtered: u64,
    /// Those that were played although a snapshot length had cut them short.
    pub cut_short: u64,
    pub talkers: Option<Talkers>,
}

pub struct Intake {
    pub seen: Seen,
    pub timeline: Timeline,
    switch: Arc<Switch>,
    filter: Option<Filter>,
    /// A record whose stamp jumps, and its data. It waits for the next.
    held: Option<(Record<'static>, Vec<u8>)>,
    reframed: Vec<u8>,
    parsed: Vec<u8>,
}

impl Intake {
    pub fn new(switch: Arc<Switch>, filter: Option<Filter>, count_talkers: bool) -> Self {
        let seen = Seen { talkers: count_talkers.then(Talkers::default), ..Seen::default() };
        let (timeline, reframed, parsed) = Default::default();
        Self { seen, timeline, switch, filter, held: None, reframed, parsed }
    }

    #[inline]
    pub fn add(&mut self, record: Record<'_>, store: &mut Store) {
        if self.held.is_some() {
            self.release(Some(record.time), store);
        }
        match self.timeline.place(record.time) {
            Some(time) => self.admit(record, time, store),
            None => {
                let Record { time, link, data, original_len } = record;
                self.held = Some((Record { time, link, data: &[], original_len }, data.to_vec()));
            }
        }
    }

    pub fn end_file(&mut self, store: &mut Store) {
        self.release(None, store);
        self.timeline.end_file();
    }

    /// The time from one round of all records to the next: their span, and their mean gap.
    pub fn period(&self) -> u64 {
        let span = self.timeline.span();
        span + span.checked_div(self.seen.traffic.packets.saturating_sub(1)).filter(|&gap| gap > 0).unwrap_or(1000)
    }

    fn release(&mut self, next: Option<u64>, store: &mut Store) {
        if let Some((record, data)) = self.held.take() {
            let time = self.timeline.place_jump(record.time, next);
            self.admit(Record { data: &data, ..record }, time, store);
        }
    }

    #[inline]
    fn admit(&mut self, record: Record<'_>, time: u64, store: &mut Store) {
        let seen = &mut self.seen;
        seen.traffic += Traffic { packets: 1, bytes: record.original_len.into() };
        let frame = match record.to_ethernet(&mut self.reframed) {
            Err(LinkError::Unknown) => return seen.unknown_link += 1,
            Err(LinkError::Truncated) => return seen.cut_in_link += 1,
            Ok(frame) if self.filter.as_ref().is_some_and(|filter| !filter.accepts(frame)) => {
                return seen.filtered += 1;
            }
            Ok(frame) => frame,
        };
        seen.cut_short += u64::from(frame.cut > 0);
        let (number, workers) = (seen.traffic.packets, self.switch.settings().workers);
        let mut worker = Some(0);
        if workers > 1 || seen.talkers.is_some() {
            let copy = copy_of(frame, &mut self.parsed);
            let headers = Headers::of(&copy);
            if let (Some(talkers), Some(tuple)) = (&mut seen.talkers, Packet::new(&copy, &headers).tuple()) {
                talkers.add(tuple.src_ip(), record.original_len.into());
            }
            if workers > 1 {
                // A datagram may be put together on one worker and belong to another, among whose packets it has a place.
                let is_fragment = headers.layout.flaw.is_some_and(|flaw| flaw.is_fragment());
                worker = (!is_fragment).then(|| self.switch.owner_of(&copy).unwrap_or(number as usize % workers));
            }
        }
        store.push(Arrival { frame, number, time, stamp: record.time, worker });
    }
}

fn copy_of<'a>(frame: Ethernet<'_>, storage: &'a mut Vec<u8>) -> Frame<'a> {
    Frame::copy_into(storage, frame.bytes, Meta { missing: frame.cut, ..Meta::default() })
}
