//! The way from a subflow's streams to its session's.

use weir_engine::{Connection, Holder, Reason, Side};
use weir_mptcp::{Key, Mapping, Options, Sequence};
use weir_wire::Segment;
use weir_wire::numbers::tcp::{RST, SYN};

use super::Subflow;
use super::whole::{Piece, Streams};
use crate::dpi::inquiry::Searcher;
use crate::dpi::stream::Consumer;

pub struct Detour<'a> {
    streams: &'a mut Streams,
    subflow: &'a mut Subflow,
    /// The subflow's side that is being read, and the sequence number of its next byte.
    cursor: (Side, u32),
}

impl<'a> Detour<'a> {
    pub(super) fn new(streams: &'a mut Streams, subflow: &'a mut Subflow) -> Self {
        Self { streams, subflow, cursor: Default::default() }
    }

    pub fn side_of(&self, side: Side) -> Side {
        if self.subflow.is_flipped { side.other() } else { side }
    }

    /// Returns the session's side.
    pub fn turn_to(&mut self, side: Side, next_seq: u32) -> Side {
        self.cursor = (side, next_seq);
        self.side_of(side)
    }

    /// Takes the data acknowledgements that the tracker has seen, since the action may see one direction only.
    pub fn catch_up(&mut self, connection: &Connection, searcher: &mut Searcher) {
        for side in Side::BOTH {
            connection.data_acknowledged(side).inspect(|&ack| self.acknowledge(side, ack, searcher));
        }
    }

    fn acknowledge(&mut self, side: Side, ack: Sequence, searcher: &mut Searcher) {
        if self.subflow.acknowledged[side as usize].replace(ack) != Some(ack) {
            searcher.side = self.side_of(side);
            self.streams.acknowledge(ack, searcher);
        }
    }

    /// Takes a segment's options, before its data. After an error the segment must not reach its receiver.
    pub fn note(
        &mut self,
        searcher: &mut Searcher,
        connection: &Connection,
        (side, source, now): (Side, Holder, u64),
        segment: &Segment,
    ) -> Result<(), Reason> {
        let (sender, options) = (self.side_of(side), Options::of(segment).unwrap_or_default());
        self.subflow.sources[side as usize] = source;
        if options.is_malformed {
            return Err(Reason::MalformedTransport);
        }
        if segment.has(RST) {
            return Ok(());
        }
        if options.join.is_some() && !self.subflow.is_initial {
            self.streams.hear(sender);
        }
        let mut mapping = options.mapping;
        if let Some(capable) = options.capable.filter(|_| self.subflow.is_initial) {
            for (owner, key) in [(side, capable.sender_key), (side.other(), capable.receiver_key)] {
                let shown = self.subflow.shown[owner as usize];
                key.inspect(|&key| self.streams.learn_key(owner, Key::new(key, capable.version), shown));
            }
            let first = |(length, sequence)| Mapping { sequence, subflow_sequence: 1, length, ends_data: false };
            mapping = mapping.or(capable.data_length.zip(self.streams.first_number(sender)).map(first));
        }
        options.data_ack.inspect(|&ack| self.acknowledge(side.other(), ack, searcher));
        let mappings = &mut self.subflow.mappings[side as usize];
        connection.acknowledged(side).inspect(|&seq| mappings.release(seq));
        if segment.data_len > 0 {
            self.streams.last_data = now;
        }
        match mapping {
            Some(mapping) if mapping.length == 0 => self.fall_back(sender)?,
            Some(mapping) => self.note_mapping(&mapping, searcher, connection, side, segment)?,
            // The copy that had the mapping may have been lost on its way to the receiver.
            None if !segment.has(SYN) && mappings.has_start_in(segment) => self.fall_back(sender)?,
            None => {}
        }
        match self.subflow.mappings[side as usize].find(segment.seq) {
            (Some(number), _) if segment.data_len > 0 => self.streams.admit(sender, number, segment.data_len, searcher),
            _ => Ok(()),
        }
    }

    fn note_mapping(
        &mut self,
        mapping: &Mapping,
        searcher: &Searcher,
        connection: &Connection,
        side: Side,
        segment: &Segment,
    ) -> Result<(), Reason> {
        let (sender, offset) = (self.side_of(side), mapping.subflow_sequence.wrapping_sub(1));
        let Subflow { mappings, shown, .. } = &mut *self.subflow;
        // Bytes that were shown in their subflow's order cannot be given another place afterwards.
        let is_in_place = |first| mapping.sequence.since(first) == offset.into();
        if offset < shown[side as usize] && !self.streams.first_number(sender).is_some_and(is_in_place) {
            return Err(Reason::StreamConflict);
        }
        let (mappings, guards) = (&mut mappings[side as usize], searcher.tools.cluster.guards);
        let is_new = mappings.add(mapping, segment, connection.initial_seq(side), guards)?;
        if is_new && offset > u32::MAX / 2 {
            // Before the subflow's numbers come round again.
            shown[side as usize] = 0;
        }
        if is_new && self.streams.has_fallen_back(sender) {
            mappings.spoil();
        }
        if mappings.is_spoiled() {
            return Err(Reason::StreamConflict);
        }
        self.streams.note_mapping(sender, mapping);
        Ok(())
    }

    /// The receiver may take what follows in the subflow's order.
    fn fall_back(&mut self, sender: Side) -> Result<(), Reason> {
        if self.subflow.is_initial { self.streams.fall_back(sender) } else { Err(Reason::StreamConflict) }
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

    pub fn skip(&mut self, missing: u64, searcher: &mut Searcher) {
        if self.streams.has_fallen_back(searcher.side) {
            searcher.gap(missing);
        }
        self.cursor.1 = self.cursor.1.wrapping_add(missing as u32);
    }

    /// A subflow has taken the bytes that its session refuses, and would let them pass if they were sent again. So where
    /// packets are dropped, such a fault lasts.
    pub fn take_fault(&mut self, lasts: bool) -> Option<Reason> {
        self.streams.take_fault(lasts)
    }

    /// None if the session has fallen back, so that the subflow's own stream knows.
    pub fn is_complete(&self, side: Side) -> Option<bool> {
        let side = self.side_of(side);
        (!self.streams.has_fallen_back(side)).then(|| self.streams.is_complete(side))
    }

    /// None as for [`Self::is_complete`].
    pub fn delivered(&self) -> Option<u64> {
        (!Side::BOTH.iter().any(|&side| self.streams.has_fallen_back(side))).then(|| self.streams.delivered())
    }

    pub fn hand_over(&mut self, margin: usize, searcher: &mut Searcher) {
        self.streams.hand_over(margin, searcher);
    }

    /// Gives up what waits for an acknowledgement, unless some subflow has had data since then.
    pub fn forget_if_idle(&mut self, since: u64, searcher: &mut Searcher) {
        if self.streams.last_data <= since {
            self.streams.forget_all(searcher);
        }
    }

    pub fn close(&mut self) {
        self.subflow.mappings.iter_mut().for_each(|mappings| mappings.clear());
        self.streams.close();
    }
}
