//! What a cluster keeps for one connection: a stream for each direction of TCP, and an inquiry.
//!
//! The streams of a Multipath subflow do not end at an inquiry of their own. They go on to their session's.

use std::ops::Range;

use weir_engine::budget::Account;
use weir_engine::security::Policy;
use weir_engine::{Connection, Holder, Reason, Side};
use weir_wire::numbers::tcp::{FIN, SYN};
use weir_wire::{Segment, Tuple};

use super::inquiry::{Inquiry, Searcher, Tools};
use super::multipath::{Detour, Multipath, Sighting};
use super::stream::{Consumer, Mode, Stream};

/// The data of a segment that is fit to be inspected.
pub struct Data<'a> {
    pub source: Holder,
    pub segment: &'a Segment<'a>,
    pub bytes: &'a [u8],
}

#[derive(Default)]
struct Direction {
    /// It starts with the first data.
    stream: Option<Stream>,
    /// The number of the SYN when the stream started.
    initial_seq: Option<u32>,
    /// No data went by before the session began.
    from_start: bool,
}

pub struct Session {
    /// The detector looks at it from time to time.
    pub is_watched: bool,
    pub last_data: u64,
    /// For a connection that is not TCP.
    pub datagram_bytes: u64,
    pub multipath: Multipath,
    directions: [Direction; 2],
    inquiry: Inquiry,
}

/// A session that is up to date, with all that it takes to read on.
pub struct Open<'a> {
    directions: &'a mut [Direction; 2],
    pub reader: Reader<'a>,
}

pub struct Reader<'a> {
    pub searcher: Searcher<'a>,
    pub detour: Option<Detour<'a>>,
}

impl Session {
    /// `sender` has sent the first packet that the cluster sees of the connection.
    pub fn new(
        connection: &Connection,
        sender: Side,
        tuple: Tuple,
        segment: Option<&Segment>,
        account: Account,
    ) -> Self {
        let direction = |side: Side| {
            let reached = if side == sender { segment.map(data_seq) } else { connection.next_seq(side) };
            let from_start = connection.initial_seq(side).is_none_or(|syn| reached == Some(syn.wrapping_add(1)));
            Direction { from_start, ..Direction::default() }
        };
        // Opening the session makes this one of the cluster's own policies, as after a reload.
        let verdict = if connection.came_condemned() { Policy::Discard } else { Policy::Alert };
        let inquiry = Inquiry::new(if sender == Side::First { tuple } else { tuple.reversed() }, verdict, account);
        let (is_watched, last_data, datagram_bytes, multipath) = Default::default();
        Self { is_watched, last_data, datagram_bytes, multipath, directions: Side::BOTH.map(direction), inquiry }
    }

    #[inline]
    pub fn is_holding(&self) -> bool {
        self.directions.iter().any(|direction| direction.stream.as_ref().is_some_and(Stream::is_holding))
            || self.multipath.is_holding()
    }

    /// Finds out from a segment whether the connection is a Multipath subflow, and of which session.
    #[inline]
    pub fn recognise(&mut self, tools: &Tools, connection: &Connection, sender: Side, segment: &Segment) {
        if self.multipath.is_open_to(segment) {
            let reached = self.directions.each_ref().map(|direction| direction.stream.as_ref().map(Stream::next_seq));
            let sighting = Sighting { connection, sender, segment, reached };
            self.multipath.recognise(&tools.cluster, &mut self.inquiry, &sighting);
        }
    }

    /// Catches up with reloads and with the acknowledgements that the tracker has seen, and then calls `work`.
    #[inline]
    pub fn open<T>(&mut self, tools: &mut Tools, connection: &Connection, work: impl FnOnce(&mut Open) -> T) -> T {
        let mut subflow = self.multipath.lock();
        let (inquiry, detour) = match &mut subflow {
            Some(subflow) => subflow.parts(),
            None => (&mut self.inquiry, None),
        };
        let is_renewed = inquiry.renew(&tools.cluster);
        let reader = Reader { searcher: Searcher { tools, inquiry, side: Side::First }, detour };
        let mut open = Open { directions: &mut self.directions, reader };
        if is_renewed {
            open.hand_over();
        }
        open.each_stream(|stream, side, reader| {
            if let Some(seq) = connection.acknowledged(side) {
                stream.acknowledge(seq, reader);
            }
        });
        if let Some(detour) = &mut open.reader.detour {
            detour.catch_up(connection, &mut open.reader.searcher);
        }
        work(&mut open)
    }
}

impl Open<'_> {
    /// Gives up the bytes that wait for an acknowledgement, of a connection that has had no data since `idle_since`.
    pub fn forget_all(&mut self, idle_since: u64) {
        self.each_stream(|stream, _, reader| stream.forget_all(reader));
        if let Some(detour) = &mut self.reader.detour {
            detour.forget_if_idle(idle_since, &mut self.reader.searcher);
        }
    }

    /// Ends an inspection that has its verdict, or has gone deep enough.
    pub fn close(&mut self) {
        *self.directions = Default::default();
        self.reader.searcher.inquiry.close();
        self.reader.detour.iter_mut().for_each(Detour::close);
    }

    /// Takes a segment's data.
    #[inline]
    pub fn accept(&mut self, connection: &Connection, side: Side, data: &Data) -> Result<(), Reason> {
        let (direction, seq, reader) = (&mut self.directions[side as usize], data_seq(data.segment), &mut self.reader);
        let Tools { cluster, budget, .. } = &*reader.searcher.tools;
        let (mode, initial_seq) =
            (cluster.mode(connection.next_seq(side.other()).is_some()), connection.initial_seq(side));
        // Such a SYN may start a new connection, which will not have this session.
        if data.segment.has(SYN) && initial_seq != Some(data.segment.seq) {
            return Err(Reason::TcpState);
        }
        let stream = match &mut direction.stream {
            Some(stream) if direction.initial_seq == initial_seq => stream,
            // A second SYN with another number: the receiver may have kept the data of either.
            Some(_) if mode != Mode::Watch => return Err(Reason::StreamConflict),
            place => {
                let first = initial_seq.filter(|_| direction.from_start).map(|syn| syn.wrapping_add(1));
                let (margin, account) = (cluster.margin, budget.account(data.source));
                let stream = place.insert(Stream::new(first.unwrap_or(seq), margin, account));
                reader.turn_to(side, stream);
                stream.hand_over(margin, reader);
                for acknowledged in [first, connection.acknowledged(side)].into_iter().flatten() {
                    stream.acknowledge(acknowledged, reader);
                }
                direction.initial_seq = initial_seq;
                stream
            }
        };
        reader.turn_to(side, stream);
        stream.accept(seq, data.bytes, mode, reader)
    }

    /// Takes note of a segment's FIN, and says what has kept data from being inspected since the last segment.
    #[inline]
    pub fn end_segment(&mut self, side: Side, segment: &Segment) -> Option<Reason> {
        if let (true, Some(stream)) = (segment.has(FIN), &mut self.directions[side as usize].stream) {
            stream.finish(segment.end().wrapping_sub(1));
        }
        let streams = self.directions.iter_mut().filter_map(|direction| direction.stream.as_mut());
        let gap = streams.fold(false, |gap, stream| gap | stream.take_gap()).then_some(Reason::StreamGap);
        let guards = self.reader.searcher.tools.cluster.guards;
        self.reader.detour.as_mut().and_then(|detour| detour.take_fault(guards)).or(gap)
    }

    /// Whether all that a side will send has been shown.
    pub fn is_complete(&self, side: Side) -> bool {
        match self.reader.detour.as_ref().and_then(|detour| detour.is_complete(side)) {
            Some(is_complete) => is_complete,
            None => self.directions[side as usize].stream.as_ref().is_some_and(Stream::is_complete),
        }
    }

    /// The bytes of both directions that have been acknowledged, and so can no longer be replaced.
    pub fn delivered(&self) -> u64 {
        match self.reader.detour.as_ref().and_then(Detour::delivered) {
            Some(delivered) => delivered,
            None => {
                self.directions.iter().filter_map(|direction| direction.stream.as_ref()).map(Stream::delivered).sum()
            }
        }
    }

    /// The conversation's side for one of the connection's.
    pub fn side_of(&self, side: Side) -> Side {
        self.reader.detour.as_ref().map_or(side, |detour| detour.side_of(side))
    }

    /// Starts new searches from the last bytes of each stream, so that a match may span a reload.
    #[cold]
    fn hand_over(&mut self) {
        let margin = self.reader.searcher.tools.cluster.margin;
        match &mut self.reader.detour {
            Some(detour) => detour.hand_over(margin, &mut self.reader.searcher),
            None => self.each_stream(|stream, _, reader| stream.hand_over(margin, reader)),
        }
    }

    #[inline]
    fn each_stream(&mut self, mut act: impl FnMut(&mut Stream, Side, &mut Reader)) {
        for (direction, side) in self.directions.iter_mut().zip(Side::BOTH) {
            if let Some(stream) = &mut direction.stream {
                self.reader.turn_to(side, stream);
                act(stream, side, &mut self.reader);
            }
        }
    }
}

impl Reader<'_> {
    #[inline]
    fn turn_to(&mut self, side: Side, stream: &Stream) {
        self.searcher.side = self.detour.as_mut().map_or(side, |detour| detour.turn_to(side, stream.next_seq()));
    }
}

/// Bytes that adjoin in a subflow need not do so in its session, so a subflow's count only once they are in order.
impl Consumer for Reader<'_> {
    #[inline]
    fn ordered(&mut self, bytes: &[u8], again: bool) {
        match &mut self.detour {
            Some(detour) => detour.ordered(bytes, &mut self.searcher),
            None => self.searcher.ordered(bytes, again),
        }
    }

    fn resume(&mut self, context: &[u8]) {
        if self.detour.is_none() {
            self.searcher.resume(context);
        }
    }

    fn gap(&mut self, missing: u64) {
        match &mut self.detour {
            Some(detour) => detour.skip(missing, &mut self.searcher),
            None => self.searcher.gap(missing),
        }
    }

    fn unordered(&mut self, bytes: &[u8], own: Range<usize>) {
        if self.detour.is_none() {
            self.searcher.unordered(bytes, own);
        }
    }

    fn reads_unordered(&self) -> bool {
        self.searcher.reads_unordered()
    }
}

/// The sequence number of a segment's first byte of data.
#[inline]
fn data_seq(segment: &Segment) -> u32 {
    segment.seq.wrapping_add(segment.has(SYN).into())
}
