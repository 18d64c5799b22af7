//! A Multipath session: a stream for each direction, by the low halves of the data sequence numbers.

use std::sync::{Mutex, MutexGuard};

use weir_engine::{Holder, Reason, Side};
use weir_mptcp::{Key, Mapping, Sequence};
use weir_wire::locks;

use super::directory::Listings;
use crate::dpi::inquiry::{Inquiry, Searcher, Tools};
use crate::dpi::stream::{Consumer, Mode, Stream};

/// Numbers that are further from the last mapping are not of paths that go round the switch, but stale or made up.
const MAX_OVERTAKING: i64 = 1 << 26;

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
    /// Its start was not seen.
    is_picked_up: bool,
    /// What the streams had delivered when they were closed.
    closed_at: u64,
    pub last_data: u64,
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
    /// The end of its furthest mapping.
    mapped: Option<Sequence>,
    /// It has shown that it puts data in the order of the mappings, and so will acknowledge it.
    follows_mappings: bool,
    has_left_order: bool,
    has_fallen_back: bool,
}

/// Bytes that are next in their subflow.
pub struct Piece<'a> {
    pub bytes: &'a [u8],
    /// Where they go in the session, if a mapping says.
    pub number: Option<u32>,
    pub source: Holder,
    pub is_initial: bool,
}

impl Whole {
    pub fn new(inquiry: Inquiry, listings: Listings, is_picked_up: bool) -> Self {
        let (halves, closed_at, last_data, fault) = Default::default();
        let streams = Streams { halves, listings, is_picked_up, closed_at, last_data, fault };
        Self { state: Mutex::new(State { inquiry, streams }) }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        locks::lock(&self.state)
    }
}

impl Streams {
    /// A side has shown that it follows mappings.
    pub fn hear(&mut self, side: Side) {
        self.halves[side as usize].follows_mappings = true;
    }

    /// The owner's first `shown` bytes have been searched already.
    pub fn learn_key(&mut self, owner: Side, key: Key, shown: u32) {
        let half = &mut self.halves[owner as usize];
        if half.first.is_none() {
            let first = key.first_byte();
            (half.first, half.start) = (Some(first), Some((first.value as u32).wrapping_add(shown)));
            self.listings.add_token(owner, key.token);
            self.listings.follow(owner, first);
        }
    }

    pub fn first_number(&self, side: Side) -> Option<Sequence> {
        self.halves[side as usize].first
    }

    pub fn note_mapping(&mut self, sender: Side, mapping: &Mapping) {
        let (half, number) = (&mut self.halves[sender as usize], mapping.sequence.value as u32);
        let end = Sequence { value: mapping.sequence.value.wrapping_add(mapping.length.into()), ..mapping.sequence };
        half.mapped = half.mapped.filter(|&mapped| (0..=MAX_OVERTAKING).contains(&mapped.since(end))).or(Some(end));
        if mapping.ends_data {
            half.end = Some(number.wrapping_add(mapping.length.into()).wrapping_sub(1));
        }
        if let Some((stream, end)) = half.stream.as_mut().zip(half.end) {
            stream.finish(end);
        }
        self.listings.follow(sender, mapping.sequence);
    }

    /// For the searcher's side.
    pub fn acknowledge(&mut self, ack: Sequence, searcher: &mut Searcher) {
        self.hear(searcher.side.other());
        let half = &mut self.halves[searcher.side as usize];
        let Some(mapped) = half.mapped else { return self.listings.follow(searcher.side, ack) };
        // It lets go of no bytes that are yet to come.
        let beyond = ack.since(mapped).max(0);
        if let Some(stream) = half.stream.as_mut().filter(|_| beyond <= MAX_OVERTAKING) {
            stream.acknowledge((ack.value as u32).wrapping_sub(beyond as u32), searcher);
        }
    }

    pub fn has_fallen_back(&self, side: Side) -> bool {
        self.halves[side as usize].has_fallen_back
    }

    pub fn fall_back(&mut self, side: Side) -> Result<(), Reason> {
        let half = &mut self.halves[side as usize];
        half.has_fallen_back |= !half.has_left_order;
        if half.has_left_order { Err(Reason::StreamConflict) } else { Ok(()) }
    }

    /// Refuses a segment for which there is no room, before its subflow takes it. What that has taken must be kept.
    pub fn admit(&self, sender: Side, number: u32, length: u32, searcher: &Searcher) -> Result<(), Reason> {
        let mode = searcher.tools.cluster.mode(self.halves[sender.other() as usize].follows_mappings);
        match &self.halves[sender as usize].stream {
            Some(stream) if mode == Mode::Guard && !stream.admits(number, length as usize) => Err(Reason::StreamLimit),
            _ => Ok(()),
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
        let follows_mappings = self.halves[searcher.side.other() as usize].follows_mappings;
        let may_leave_order = follows_mappings || self.is_picked_up;
        let (half, Tools { cluster, budget, .. }) = (&mut self.halves[searcher.side as usize], &*searcher.tools);
        let stream = match (&mut half.stream, half.start.or(number)) {
            (Some(stream), _) => stream,
            (place, Some(start)) => place.insert(Stream::new(start, cluster.margin, budget.account(source))),
            (None, None) => {
                half.has_fallen_back |= is_initial;
                searcher.ordered(bytes, false);
                return Ok(());
            }
        };
        let (mode, next) = (cluster.mode(follows_mappings), stream.next_seq());
        let mode = if mode == Mode::Guard { Mode::Admitted } else { mode };
        half.end.inspect(|&end| stream.finish(end));
        match number {
            Some(number) if !half.has_fallen_back && (may_leave_order || number == next) => {
                half.has_left_order |= number != next || !is_initial;
                stream.accept(number, bytes, mode, searcher)
            }
            // The subflow's own stream holds these until they are acknowledged.
            _ if is_initial => {
                half.has_fallen_back = true;
                stream.accept(next, bytes, mode, searcher)?;
                stream.acknowledge(stream.next_seq(), searcher);
                let is_in_order = !half.has_left_order && number.is_none_or(|number| number == next);
                if is_in_order { Ok(()) } else { Err(Reason::StreamConflict) }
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
        self.closed_at + streams.map(Stream::delivered).sum::<u64>()
    }

    pub fn is_holding(&self) -> bool {
        self.halves.iter().any(|half| half.stream.as_ref().is_some_and(Stream::is_holding))
    }

    pub fn forget_all(&mut self, searcher: &mut Searcher) {
        for (stream, side) in self.streams() {
            searcher.side = side;
            stream.forget_all(searcher);
        }
    }

    pub fn hand_over(&mut self, margin: usize, searcher: &mut Searcher) {
        for (stream, side) in self.streams() {
            searcher.side = side;
            stream.hand_over(margin, searcher);
        }
    }

    /// If a reload wants more, it is picked up again.
    pub fn close(&mut self) {
        (self.closed_at, self.is_picked_up) = (self.delivered(), true);
        self.halves.iter_mut().for_each(|half| (half.stream, half.start) = (None, None));
    }

    fn streams(&mut self) -> impl Iterator<Item = (&mut Stream, Side)> {
        self.halves.iter_mut().zip(Side::BOTH).filter_map(|(half, side)| Some((half.stream.as_mut()?, side)))
    }
}
