//! Takes a connection's ordered data from recognition to reading, and says when the facts are settled.

use weir_protocols::Direction;
use weir_protocols::Footprint;
use weir_protocols::apps::{Carrier, Recogniser};

use super::Transaction;
use super::reader::Reader;
use crate::{App, Facts, Records};

pub enum Inquiry {
    Recognising(Recogniser, Carrier, Records),
    /// The application is known, but not told before its host name is.
    Reading(App, Reader),
    Recording(Reader),
    Over,
}

impl Footprint for Inquiry {
    fn footprint(&self) -> usize {
        match self {
            Self::Recognising(recogniser, ..) => recogniser.footprint(),
            Self::Reading(_, reader) | Self::Recording(reader) => reader.footprint(),
            Self::Over => 0,
        }
    }
}

impl Inquiry {
    pub fn new(carrier: Carrier, ports: [u16; 2], records: Records) -> Self {
        Self::Recognising(Recogniser::new(carrier, ports), carrier, records)
    }

    pub fn is_undecided(&self) -> bool {
        matches!(self, Self::Recognising(..) | Self::Reading(..))
    }

    pub fn is_settled(&self) -> bool {
        matches!(self, Self::Reading(_, reader) if reader.opening.is_some())
    }

    /// The start of a stream was not seen.
    pub fn join_late(&mut self, direction: Direction) {
        if let Self::Recognising(recogniser, ..) = self {
            recogniser.gap(direction);
        }
    }

    pub fn feed(&mut self, direction: Direction, data: &[u8], missing: usize, out: &mut Vec<Transaction>) {
        match self {
            Self::Recognising(recogniser, carrier, records) => {
                let Some(app) = recogniser.feed(direction, data, missing) else { return };
                let held = recogniser.held(direction);
                let mut reader =
                    Reader::new(app, *carrier, *records, direction, if held.is_empty() { data } else { held });
                for side in [direction.other(), direction] {
                    if !recogniser.held(side).is_empty() {
                        reader.feed(side, recogniser.held(side), 0, out);
                    }
                }
                reader.feed(direction, data, missing, out);
                *self = Self::Reading(app, reader);
            }
            Self::Reading(_, reader) => reader.feed(direction, data, missing, out),
            Self::Recording(reader) => {
                reader.feed(direction, data, missing, out);
                if !reader.is_recording {
                    *self = Self::Over;
                }
            }
            Self::Over => {}
        }
    }

    /// Tells what is known by now.
    pub fn decide(&mut self, facts: &mut Facts) {
        match std::mem::replace(self, Self::Over) {
            Self::Recognising(recogniser, ..) => facts.app = Some(recogniser.so_far()),
            Self::Reading(app, mut reader) => {
                let opening = reader.opening.get_or_insert_default();
                (facts.app, facts.host, facts.ja4) = (Some(app), opening.host.take(), opening.ja4.take());
                if reader.is_recording {
                    *self = Self::Recording(reader);
                }
            }
            decided => *self = decided,
        }
    }

    pub fn finish(&mut self, facts: &mut Facts, out: &mut Vec<Transaction>) {
        self.decide(facts);
        if let Self::Recording(reader) = self {
            reader.finish(out);
        }
    }
}
