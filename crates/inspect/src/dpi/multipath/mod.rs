//! Multipath TCP: the subflows of a session are inspected as the one stream that its receiver will get.
//!
//! Each subflow is first reassembled as any TCP connection is. Its bytes then take a [`Detour`]: its [`mappings`] give
//! them their place in the [`whole`] session, which has a second pair of streams, and the inquiry. Subflows may belong to
//! different workers, so a session is behind a lock, and is found through a shared [`Directory`].
//!
//! Options are only claims. A receiver that does not speak Multipath ignores them, and takes the bytes in the subflow's
//! order. So a connection whose SYN-ACK has none stays plain, and data may leave that order only once its receiver has
//! shown that it follows.

mod directory;
mod mappings;
mod whole;

use std::sync::{Arc, MutexGuard};

use weir_engine::{Connection, Reason, Side};
use weir_mptcp::{Join, Key, Mapping, Options};
use weir_wire::numbers::tcp::{ACK, SYN};
use weir_wire::{Address, Segment};

pub use directory::Directory;

use super::cluster::Cluster;
use super::inquiry::{Inquiry, Searcher};
use super::stream::Consumer;
use mappings::Mappings;
use whole::{Piece, State, Streams, Whole};

/// What a connection has to do with Multipath.
#[derive(Default)]
pub enum Multipath {
    #[default]
    Undecided,
    Plain,
    /// It has asked to join a session. With the token, there is the side whose key that is from.
    Joining(Option<(u32, Side)>),
    /// It has joined a session that is not known.
    Orphan,
    Subflow(Arc<Whole>, Box<Subflow>),
}

#[derive(Default)]
pub struct Subflow {
    /// It began its session, and can fall back to plain TCP.
    is_initial: bool,
    /// Its first side is the session's second.
    is_flipped: bool,
    mappings: [Mappings; 2],
    sources: [Address; 2],
}

pub struct Locked<'a> {
    whole: &'a Arc<Whole>,
    state: MutexGuard<'a, State>,
    subflow: &'a mut Subflow,
}

/// The way from a subflow's streams to its session's.
pub struct Detour<'a> {
    whole: &'a Arc<Whole>,
    streams: &'a mut Streams,
    subflow: &'a mut Subflow,
    /// The subflow's side that is being read, and the sequence number of its next byte.
    cursor: (Side, u32),
}

impl Multipath {
    /// `inquiry` is the connection's own, which a new session takes over.
    #[inline]
    pub fn recognise(
        &mut self,
        cluster: &Cluster,
        inquiry: &mut Inquiry,
        has_data: bool,
        sender: Side,
        segment: &Segment,
    ) {
        if matches!(self, Self::Undecided | Self::Joining(_)) {
            self.decide(cluster, inquiry, has_data, sender, segment);
        }
    }

    fn decide(&mut self, cluster: &Cluster, inquiry: &mut Inquiry, has_data: bool, sender: Side, segment: &Segment) {
        let (is_request, is_answer) = (segment.flags & (SYN | ACK) == SYN, segment.flags & (SYN | ACK) == SYN | ACK);
        let Some(options) = Options::of(segment) else {
            if is_answer || segment.data_len > 0 && !is_request {
                *self = Self::Plain;
            }
            return;
        };
        let (directory, has_asked) = (&cluster.multipath, matches!(self, Self::Joining(_)));
        let join = |(whole, is_flipped)| Self::Subflow(whole, Box::new(Subflow { is_flipped, ..Subflow::default() }));
        *self = match (&*self, options.join) {
            (_, Some(Join::Request { token })) if is_request && !has_data => {
                Self::Joining(Some((token, sender.other())))
            }
            _ if is_request => return,
            (Self::Undecided, None) if options.capable.is_some() => {
                let whole = directory.found(inquiry.take());
                Self::Subflow(whole, Box::new(Subflow { is_initial: true, ..Subflow::default() }))
            }
            (_, None) if has_data || is_answer => Self::Plain,
            (&Self::Joining(Some((token, owner))), _) => match directory.by_token(token) {
                Some((whole, side)) => join((whole, side != owner)),
                None => Self::Joining(None),
            },
            (_, Some(_)) => Self::Joining(None),
            _ if options.mapping.is_none() && options.data_ack.is_none() => return,
            _ => {
                let may_found = !has_asked || cluster.tolerance.midstream;
                directory.by_numbers(&options, sender, may_found.then_some(inquiry)).map_or(Self::Orphan, join)
            }
        };
    }

    /// Why the connection's data cannot be put in its place.
    #[inline]
    pub fn objection(&self) -> Option<Reason> {
        matches!(self, Self::Joining(_) | Self::Orphan).then_some(Reason::NoHandshake)
    }

    #[inline]
    pub fn lock(&mut self) -> Option<Locked<'_>> {
        let Self::Subflow(whole, subflow) = self else { return None };
        Some(Locked { state: whole.lock(), whole, subflow })
    }
}

impl Locked<'_> {
    pub fn parts(&mut self) -> (&mut Inquiry, Option<Detour<'_>>) {
        let (State { inquiry, streams }, cursor) = (&mut *self.state, Default::default());
        (inquiry, Some(Detour { whole: self.whole, streams, subflow: self.subflow, cursor }))
    }
}

impl Detour<'_> {
    pub fn side_of(&self, side: Side) -> Side {
        if self.subflow.is_flipped { side.other() } else { side }
    }

    /// Returns the session's side.
    pub fn turn_to(&mut self, side: Side, next_seq: u32) -> Side {
        self.cursor = (side, next_seq);
        self.side_of(side)
    }

    /// Takes a segment's options, before its data. After an error the segment must not reach its receiver.
    pub fn note(
        &mut self,
        searcher: &mut Searcher,
        connection: &Connection,
        (side, source): (Side, Address),
        segment: &Segment,
    ) -> Result<(), Reason> {
        let (sender, options) = (self.side_of(side), Options::of(segment).unwrap_or_default());
        self.subflow.sources[side as usize] = source;
        if options.is_malformed {
            return Err(Reason::MalformedTransport);
        }
        let has_joined = !self.subflow.is_initial && connection.completed_handshake();
        self.streams.hear(sender, options.data_ack.is_some() || options.join.is_some(), has_joined);
        let mut mapping = options.mapping;
        if let Some(capable) = options.capable.filter(|_| self.subflow.is_initial) {
            for (owner, key) in [(sender, capable.sender_key), (sender.other(), capable.receiver_key)] {
                key.inspect(|&key| self.streams.learn_key(self.whole, owner, Key::new(key, capable.version)));
            }
            let first = |(length, sequence)| Mapping { sequence, subflow_sequence: 1, length, ends_data: false };
            mapping = mapping.or(capable.data_length.zip(self.streams.first_number(sender)).map(first));
        }
        if let Some(ack) = options.data_ack {
            searcher.side = sender.other();
            self.streams.acknowledge(ack, searcher);
        }
        let mappings = &mut self.subflow.mappings[side as usize];
        connection.acknowledged(side).inspect(|&seq| mappings.release(seq));
        let Some(mapping) = mapping else { return Ok(()) };
        mappings.add(&mapping, segment, connection.initial_seq(side), searcher.tools.cluster.guards)?;
        self.streams.note_mapping(self.whole, sender, &mapping, self.subflow.is_initial);
        Ok(())
    }

    /// The subflow's next bytes.
    pub fn ordered(&mut self, mut bytes: &[u8], searcher: &mut Searcher) {
        let (side, seq) = &mut self.cursor;
        let Subflow { is_initial, mappings, sources, .. } = &*self.subflow;
        let (mappings, source) = (&mappings[*side as usize], sources[*side as usize]);
        while !bytes.is_empty() {
            let (number, reach) = mappings.find(*seq);
            let (piece, rest) = bytes.split_at(bytes.len().min(reach));
            if *is_initial || mappings.is_anchored() {
                self.streams.place(&Piece { bytes: piece, number, source, is_initial: *is_initial }, searcher);
            } else {
                searcher.unordered(piece, 0..piece.len());
            }
            (bytes, *seq) = (rest, seq.wrapping_add(piece.len() as u32));
        }
    }

    pub fn skip(&mut self, missing: u64) {
        self.cursor.1 = self.cursor.1.wrapping_add(missing as u32);
    }

    /// A subflow has taken the bytes that its session refuses, and would let them pass if they were sent again. So where
    /// packets are dropped, such a fault lasts.
    pub fn take_fault(&mut self, lasts: bool) -> Option<Reason> {
        self.streams.take_fault(lasts)
    }

    pub fn is_complete(&self, side: Side) -> bool {
        self.streams.is_complete(self.side_of(side))
    }

    pub fn delivered(&self) -> u64 {
        self.streams.delivered()
    }

    pub fn hand_over(&mut self, margin: usize, searcher: &mut Searcher) {
        self.streams.hand_over(margin, searcher);
    }

    pub fn close(&mut self) {
        self.subflow.mappings = Default::default();
        self.streams.close();
    }
}
