//! Looks at a connection's first packets.
//!
//! TCP data is put in order by a [`Stream`] for each direction, and datagrams are taken as they come. An [`Inquiry`]
//! recognises the application and reads its host name. Both become facts at one moment and never change: when the
//! name is settled, when the depth is passed, or when the connection ends.
//!
//! A study outlives that moment for three reasons only: the bytes that decided it are not yet acknowledged, records
//! are wanted, or a class is still open.

pub(crate) mod fuzz;
mod host;
mod inquiry;
mod reader;
mod stream;
#[cfg(test)]
mod tests;
mod transaction;

use inquiry::Inquiry;
use stream::{Piece, Stream};
pub use transaction::{DnsAnswer, DnsRecord, HttpRecord, Ja3, TlsRecord, Transaction};
use weir_protocols::Direction;
use weir_protocols::apps::Carrier;
use weir_protocols::footprint;
use weir_wire::numbers::{ip, tcp};
use weir_wire::{Field, Packet, Segment};

use crate::{App, Depth, Facts, Settings, Shape};

/// A packet, and what the tracker knows of it.
#[derive(Clone, Copy, Debug)]
pub struct Sight<'a> {
    pub packet: Packet<'a>,
    pub direction: Direction,
    pub now: u64,
    /// The sequence number of the sender's SYN, if that was seen.
    pub initial_sequence: Option<u32>,
    /// Whether its receiver would take it. An invalid packet teaches nothing, but uses up the depth.
    pub valid: bool,
}

/// A segment gives a byte that was studied another value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a segment contradicts an earlier one")]
pub struct Conflict;

/// Everything that is kept while a connection's first packets are looked at.
#[derive(Default)]
pub struct Study {
    /// None before the first data, and once the data matters no more.
    content: Option<Box<Content>>,
    shape: Shape,
    /// Whether a direction's acknowledgements come this way.
    is_heard: [bool; 2],
    is_done: bool,
}

footprint!(Study: content, shape);

struct Content {
    inquiry: Inquiry,
    streams: [Stream; 2],
    /// The data so far, without repeats.
    used: Depth,
}

footprint!(Content: inquiry, streams);

impl Study {
    /// Takes any packet of the connection, of any protocol, with or without data.
    pub fn feed(
        &mut self,
        sight: &Sight,
        settings: &Settings,
        facts: &mut Facts,
        transactions: &mut Vec<Transaction>,
    ) -> Result<(), Conflict> {
        let (packet, segment) = (&sight.packet, sight.packet.tcp());
        self.is_heard[sight.direction as usize] |= sight.valid && segment.is_some_and(|segment| segment.has(tcp::ACK));
        if facts.app.is_none() && self.content.is_none() {
            let ports = [Field::TpSrc, Field::TpDst].map(|field| packet.key.get(field) as u16);
            let open = |carrier| Some(Content::new(Inquiry::new(carrier, ports, settings.records)));
            match packet.key.protocol() {
                ip::TCP | ip::UDP if data_len(packet) == 0 => {}
                ip::TCP => self.content = open(Carrier::Tcp),
                ip::UDP => self.content = open(Carrier::Udp),
                _ => facts.app = Some(App::Unknown),
            }
        }
        if let Some(content) = &mut self.content {
            match segment {
                Some(segment) => content.segment(sight, &segment, settings.depth, facts, transactions)?,
                None => content.datagrams(sight, settings.depth, facts, transactions),
            }
        }
        self.content
            .take_if(|content| facts.app == Some(App::Unknown) || content.is_over(settings.depth, self.is_heard));
        if sight.valid {
            self.shape.feed(&settings.classes, packet, sight.direction, sight.now, &mut facts.classes);
        }
        self.is_done = facts.app.is_some() && self.content.is_none() && self.shape.is_done(&settings.classes);
        Ok(())
    }

    /// The connection has ended: the application is what is known by now, and open transactions are reported.
    pub fn finish(&mut self, facts: &mut Facts, transactions: &mut Vec<Transaction>) {
        if let Some(mut content) = self.content.take() {
            content.inquiry.finish(facts, transactions);
        }
        facts.app.get_or_insert(App::Unknown);
        self.is_done = true;
    }

    /// What it has on the heap.
    pub fn kept_bytes(&self) -> usize {
        weir_protocols::Footprint::footprint(self)
    }

    /// Whether only records are left to gather, so that ending it now would hide nothing from a rule.
    pub fn only_records(&self, settings: &Settings) -> bool {
        let is_safe = |content: &Content| content.streams.iter().all(Stream::is_confirmed);
        self.content.as_deref().is_some_and(is_safe) && self.shape.is_done(&settings.classes)
    }

    /// Whether further packets can change nothing, so that the study can be dropped.
    pub fn is_done(&self) -> bool {
        self.is_done
    }
}

/// The length of a packet's data on the wire.
pub(crate) fn data_len(packet: &Packet) -> usize {
    if packet.layout.payload == 0 { 0 } else { packet.layout.end.saturating_sub(packet.layout.payload.into()) as usize }
}

impl Content {
    fn new(inquiry: Inquiry) -> Box<Self> {
        Box::new(Self { inquiry, streams: Default::default(), used: Depth { packets: 0, bytes: 0 } })
    }

    fn datagrams(&mut self, sight: &Sight, depth: Depth, facts: &mut Facts, out: &mut Vec<Transaction>) {
        let (mut rest, len) = (sight.packet.payload(), data_len(&sight.packet));
        let size = match sight.packet.meta.segment_size {
            0 => len.max(1),
            size => size.into(),
        };
        for start in (0..len).step_by(size) {
            let (len, data) = (size.min(len - start), rest.split_off(..size.min(rest.len())).unwrap_or_default());
            if self.spend(1, len, depth) == 0 {
                self.decide(facts);
            }
            if sight.valid {
                self.inquiry.feed(sight.direction, data, len - data.len(), out);
            }
            self.review(depth, facts);
        }
    }

    fn segment(
        &mut self,
        sight: &Sight,
        segment: &Segment,
        depth: Depth,
        facts: &mut Facts,
        out: &mut Vec<Transaction>,
    ) -> Result<(), Conflict> {
        let (own, other) = (sight.direction, sight.direction.other());
        let (sequence, len) = (segment.seq.wrapping_add(segment.has(tcp::SYN).into()), segment.data_len as usize);
        let (stream, teaches) = (&mut self.streams[own as usize], sight.valid && !segment.has(tcp::RST));
        if teaches && len > 0 && !stream.has_begun() {
            let initial = sight.initial_sequence.or(segment.has(tcp::SYN).then_some(segment.seq));
            stream.begin(initial.map_or(sequence, |initial| initial.wrapping_add(1)));
            if initial.is_none() {
                self.inquiry.join_late(own);
            }
        }
        let piece = Piece { start: stream.offset(sequence), bytes: sight.packet.payload(), len };
        if !segment.has(tcp::RST) {
            stream.check(&piece)?;
        }
        let is_new = len > 0 && !stream.is_repeat(&piece);
        if teaches && segment.has(tcp::ACK) {
            let sink = &mut |data: &[u8], missing| self.inquiry.feed(other, data, missing, out);
            self.streams[other as usize].acknowledge(segment.ack, sink);
        }
        let room = if is_new { self.spend(sight.packet.weight().0 as u32, len, depth) } else { 0 };
        if teaches && room > 0 && self.inquiry.is_undecided() {
            self.add(own, Piece { bytes: &piece.bytes[..room.min(piece.bytes.len())], len: room, ..piece }, out);
        }
        self.review(depth, facts);
        if teaches && is_new && matches!(self.inquiry, Inquiry::Recording(_)) {
            self.add(own, piece, out);
        }
        Ok(())
    }

    fn add(&mut self, direction: Direction, piece: Piece<&[u8]>, out: &mut Vec<Transaction>) {
        let sink = &mut |data: &[u8], missing| self.inquiry.feed(direction, data, missing, out);
        self.streams[direction as usize].add(piece, sink);
    }

    /// Counts data against the depth, and says how much of it lies within.
    fn spend(&mut self, packets: u32, bytes: usize, depth: Depth) -> usize {
        let room = if self.used.packets < depth.packets { depth.bytes.saturating_sub(self.used.bytes) } else { 0 };
        self.used.packets = self.used.packets.saturating_add(packets);
        self.used.bytes = self.used.bytes.saturating_add(bytes as u32);
        bytes.min(room as usize)
    }

    fn is_past(&self, depth: Depth) -> bool {
        self.used.packets > depth.packets || self.used.bytes > depth.bytes
    }

    fn review(&mut self, depth: Depth, facts: &mut Facts) {
        if self.inquiry.is_settled() || self.is_past(depth) {
            self.decide(facts);
        }
    }

    fn decide(&mut self, facts: &mut Facts) {
        if self.inquiry.is_undecided() {
            self.inquiry.decide(facts);
            self.streams.iter_mut().for_each(Stream::seal);
        }
    }

    /// The depth ends the wait for an acknowledgement only where none can be seen, or a sender could outrun it.
    fn is_over(&self, depth: Depth, is_heard: [bool; 2]) -> bool {
        let is_safe = |direction: Direction| {
            self.streams[direction as usize].is_confirmed()
                || !is_heard[direction.other() as usize] && self.is_past(depth)
        };
        matches!(self.inquiry, Inquiry::Over) && Direction::BOTH.into_iter().all(is_safe)
    }
}
