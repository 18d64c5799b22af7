//! What a cluster keeps for one TCP connection: a stream for each direction, the searches, and the verdict.

use std::sync::Arc;

use weir_engine::security::Policy;
use weir_engine::{Connection, Reason, Side};
use weir_wire::numbers::tcp::{FIN, SYN};
use weir_wire::{Address, Segment};

use super::Cluster;
use super::search::{Matcher, Search, Searcher};
use super::stream::{Budget, Mode, Stream};

const SIDES: [Side; 2] = [Side::First, Side::Second];

/// What a worker brings to each of a cluster's sessions.
pub struct Tools {
    pub cluster: Arc<Cluster>,
    /// One for each of the cluster's files.
    pub matchers: Vec<Matcher>,
    pub budget: Arc<Budget>,
}

/// The data of a segment that is fit to be inspected.
pub struct Data<'a> {
    pub source: Address,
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

#[derive(Default)]
pub struct Session {
    /// That of the cluster for which the searches were made.
    generation: u64,
    pub searches: Vec<Search>,
    /// The policy that a match has brought on the connection.
    pub verdict: Policy,
    /// The detector looks at it from time to time.
    pub is_watched: bool,
    pub last_data: u64,
    directions: [Direction; 2],
}

impl Session {
    /// `segment` is the first that the cluster sees of the connection, and `sender` sent it.
    pub fn new(connection: &Connection, sender: Side, segment: &Segment) -> Self {
        let direction = |side: Side| {
            let reached = if side == sender { Some(data_seq(segment)) } else { connection.next_seq(side) };
            let from_start = connection.initial_seq(side).is_none_or(|syn| reached == Some(syn.wrapping_add(1)));
            Direction { from_start, ..Direction::default() }
        };
        // The first update makes this one of the cluster's own policies, as after a reload.
        let verdict = if connection.came_condemned() { Policy::Discard } else { Policy::Alert };
        Self { directions: SIDES.map(direction), verdict, ..Self::default() }
    }

    #[inline]
    pub fn is_holding(&self) -> bool {
        self.directions.iter().any(|direction| direction.stream.as_ref().is_some_and(Stream::is_holding))
    }

    /// Catches up with reloads, and with the acknowledgements that the tracker has seen.
    #[inline]
    pub fn update(&mut self, tools: &mut Tools, connection: &Connection) {
        if self.generation != tools.cluster.generation {
            self.change_cluster(tools);
        }
        self.each_stream(&mut tools.matchers, |stream, searcher| {
            if let Some(seq) = connection.acknowledged(searcher.side) {
                stream.acknowledge(seq, searcher);
            }
        });
    }

    /// Gives up the bytes that wait for an acknowledgement. The session must be up to date.
    pub fn forget_all(&mut self, tools: &mut Tools) {
        self.each_stream(&mut tools.matchers, |stream, searcher| stream.forget_all(searcher));
    }

    /// Ends the inspection of a connection that has its verdict.
    pub fn close(&mut self) {
        self.directions = Default::default();
    }

    /// Takes a segment's data. The session must be up to date.
    #[inline]
    pub fn accept(
        &mut self,
        tools: &mut Tools,
        connection: &Connection,
        side: Side,
        data: &Data,
    ) -> Result<(), Reason> {
        let mode = match connection.next_seq(side.other()) {
            _ if !tools.cluster.guards => Mode::Watch,
            Some(_) => Mode::Guard,
            None => Mode::GuardOneWay,
        };
        let (direction, seq) = (&mut self.directions[side as usize], data_seq(data.segment));
        let mut searcher = Searcher { matchers: &mut tools.matchers, searches: &mut self.searches, side };
        let initial_seq = connection.initial_seq(side);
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
                let (margin, account) = (tools.cluster.margin, tools.budget.account(data.source));
                let stream = place.insert(Stream::new(first.unwrap_or(seq), margin, account));
                stream.hand_over(margin, &mut searcher);
                for acknowledged in [first, connection.acknowledged(side)].into_iter().flatten() {
                    stream.acknowledge(acknowledged, &mut searcher);
                }
                direction.initial_seq = initial_seq;
                stream
            }
        };
        stream.accept(seq, data.bytes, mode, &mut searcher)
    }

    /// Takes note of a segment's FIN, and says whether a stream has had a gap since the last segment.
    #[inline]
    pub fn end_segment(&mut self, side: Side, segment: &Segment) -> bool {
        if let (true, Some(stream)) = (segment.has(FIN), &mut self.directions[side as usize].stream) {
            stream.finish(segment.end().wrapping_sub(1));
        }
        let streams = self.directions.iter_mut().filter_map(|direction| direction.stream.as_mut());
        streams.fold(false, |gap, stream| gap | stream.take_gap())
    }

    /// Starts the searches of a new cluster from the last bytes of each stream, so that a match may span a reload.
    #[cold]
    fn change_cluster(&mut self, tools: &mut Tools) {
        let cluster = &tools.cluster;
        self.generation = cluster.generation;
        self.searches = tools.matchers.iter().map(|_| Search::default()).collect();
        self.each_stream(&mut tools.matchers, |stream, searcher| stream.hand_over(cluster.margin, searcher));
        if self.verdict != Policy::Alert {
            self.verdict = cluster.successor_of(self.verdict);
        }
    }

    #[inline]
    fn each_stream(&mut self, matchers: &mut [Matcher], mut act: impl FnMut(&mut Stream, &mut Searcher)) {
        for (direction, side) in self.directions.iter_mut().zip(SIDES) {
            if let Some(stream) = &mut direction.stream {
                act(stream, &mut Searcher { matchers, searches: &mut self.searches, side });
            }
        }
    }
}

/// The sequence number of a segment's first byte of data.
#[inline]
fn data_seq(segment: &Segment) -> u32 {
    segment.seq.wrapping_add(segment.has(SYN).into())
}
