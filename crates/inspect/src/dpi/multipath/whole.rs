//! A Multipath session: a stream for each direction, by the low halves of the data sequence numbers.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use weir_engine::{Reason, Side};
use weir_mptcp::{Key, Mapping, Sequence};
use weir_wire::Address;

use super::directory::Listings;
use crate::dpi::inquiry::{Inquiry, Searcher, Tools};
use crate::dpi::stream::{Consumer, Stream};

pub struct Whole {
    state: Mutex<State>,
}

pub struct State {
    pub inquiry: Inquiry,
    pub streams: Streams,
}

pub struct Streams {
    halves: [Half; 2],
    listings: Listings,
    has_joins: bool,
    /// Its start was not seen.
    is_picked_up: bool,
    /// What the streams had delivered when they were closed.
    closed_at: Option<u64>,
    fault: Option<Reason>,
}

/// One end, and what it sends.
#[derive(Default)]
struct Half {
    stream: Option<Stream>,
    /// The number of its first byte, from its key.
    first: Option<Sequence>,
    /// Where its stream is to start, if that is known before the first data.
    start: Option<u32>,
    end: Option<u32>,
    /// Some packet of it has been seen.
    is_heard: bool,
    /// It has shown that it puts data in the order of the mappings.
    follows_mappings: bool,
    has_fallen_back: bool,
}

/// Bytes that are next in their subflow.
pub struct Piece<'a> {
    pub bytes: &'a [u8],
    /// Where they go in the session, if a mapping says.
    pub number: Option<u32>,
    pub source: Address,
    pub is_initial: bool,
}

impl Whole {
    pub fn new(inquiry: Inquiry, listings: Listings, is_picked_up: bool) -> Self {
        let (halves, has_joins, closed_at, fault) = Default::default();
        let streams = Streams { halves, listings, has_joins, is_picked_up, closed_at, fault };
        Self { state: Mutex::new(State { inquiry, streams }) }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Streams {
    pub fn hear(&mut self, sender: Side, follows_mappings: bool, has_joined: bool) {
        let half = &mut self.halves[sender as usize];
        (half.is_heard, half.follows_mappings) = (true, half.follows_mappings || follows_mappings);
        self.has_joins |= has_joined;
    }

    pub fn learn_key(&mut self, whole: &Arc<Whole>, owner: Side, key: Key) {
        let half = &mut self.halves[owner as usize];
        if half.first.is_none() {
            let first = Sequence { value: key.initial_sequence.wrapping_add(1), is_wide: true };
            (half.first, half.start) = (Some(first), Some(first.value as u32));
            self.listings.add_token(whole, owner, key.token);
            self.listings.follow(whole, owner, first);
        }
    }

    pub fn first_number(&self, side: Side) -> Option<Sequence> {
        self.halves[side as usize].first
    }

    pub fn note_mapping(&mut self, whole: &Arc<Whole>, sender: Side, mapping: &Mapping, is_initial: bool) {
        let (half, number) = (&mut self.halves[sender as usize], mapping.sequence.value as u32);
        // Data on a SYN has no numbers unless it is refused and sent again. Then the stream starts behind it.
        if is_initial && mapping.subflow_sequence == 1 && half.start == Some(number) && !half.has_fallen_back {
            half.start = None;
        }
        if mapping.ends_data {
            half.end = Some(number.wrapping_add(mapping.length.into()).wrapping_sub(1));
        }
        if let Some((stream, end)) = half.stream.as_mut().zip(half.end) {
            stream.finish(end);
        }
        self.listings.follow(whole, sender, mapping.sequence);
    }

    /// For the searcher's side.
    pub fn acknowledge(&mut self, ack: Sequence, searcher: &mut Searcher) {
        if let Some(stream) = &mut self.halves[searcher.side as usize].stream {
            stream.acknowledge(ack.value as u32, searcher);
        }
    }

    /// Takes bytes of the searcher's side.
    pub fn place(&mut self, piece: &Piece, searcher: &mut Searcher) {
        let outcome = self.try_place(piece, searcher);
        self.fault = self.fault.or(outcome.err());
    }

    fn try_place(
        &mut self,
        &Piece { bytes, number, source, is_initial }: &Piece,
        searcher: &mut Searcher,
    ) -> Result<(), Reason> {
        let Half { is_heard, follows_mappings, .. } = self.halves[searcher.side.other() as usize];
        let may_leave_order = follows_mappings || self.is_picked_up || self.has_joins && !is_heard;
        let (half, Tools { cluster, budget, .. }) = (&mut self.halves[searcher.side as usize], &*searcher.tools);
        let first = half.first.map(|first| first.value as u32);
        let start = half.start.or(if is_initial { number } else { first.or(number) });
        let stream = match (&mut half.stream, start) {
            (Some(stream), _) => stream,
            (place, Some(start)) => place.insert(Stream::new(start, cluster.margin, budget.account(source))),
            (None, None) => {
                searcher.ordered(bytes, false);
                return Ok(());
            }
        };
        let (mode, next) = (cluster.mode(is_heard), stream.next_seq());
        half.end.inspect(|&end| stream.finish(end));
        match number {
            Some(number) if !half.has_fallen_back && (may_leave_order || number == next) => {
                stream.accept(number, bytes, mode, searcher)
            }
            // The subflow's own stream holds these until they are acknowledged.
            _ if is_initial => {
                half.has_fallen_back = true;
                stream.accept(next, bytes, mode, searcher)?;
                stream.acknowledge(stream.next_seq(), searcher);
                if number.is_none_or(|number| number == next) { Ok(()) } else { Err(Reason::StreamConflict) }
            }
            _ => {
                searcher.unordered(bytes, 0..bytes.len());
                Err(Reason::StreamConflict)
            }
        }
    }

    pub fn take_fault(&mut self, lasts: bool) -> Option<Reason> {
        let gap = self.streams().fold(false, |gap, (stream, _)| gap | stream.take_gap());
        (if lasts { self.fault } else { self.fault.take() }).or(gap.then_some(Reason::StreamGap))
    }

    pub fn is_complete(&self, side: Side) -> bool {
        self.halves[side as usize].stream.as_ref().is_some_and(Stream::is_complete)
    }

    pub fn delivered(&self) -> u64 {
        let streams = self.halves.iter().filter_map(|half| half.stream.as_ref());
        self.closed_at.unwrap_or_else(|| streams.map(Stream::delivered).sum())
    }

    pub fn hand_over(&mut self, margin: usize, searcher: &mut Searcher) {
        for (stream, side) in self.streams() {
            searcher.side = side;
            stream.hand_over(margin, searcher);
        }
    }

    pub fn close(&mut self) {
        self.closed_at = Some(self.delivered());
        self.halves.iter_mut().for_each(|half| half.stream = None);
    }

    fn streams(&mut self) -> impl Iterator<Item = (&mut Stream, Side)> {
        self.halves.iter_mut().zip(Side::BOTH).filter_map(|(half, side)| Some((half.stream.as_mut()?, side)))
    }
}
