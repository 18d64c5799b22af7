//! What comes out of a function and pairs with nothing.
//!
//! It may be a packet that was changed in a field of its digest. Otherwise the function has made it, and it goes
//! through the rest of the chain of the connection that it most likely belongs to, to that connection's exit.

use super::connections::{Place, name};
use super::ends::is_for_group;
use super::gates::{Gate, Trace};
use super::list::Id;
use super::pairing::SEARCHED;
use super::versions::Seen;
use super::ways::Link;
use super::{Destination, Offence, Outbox, Steering};
use crate::Field::*;
use crate::Fields;
use crate::packet::{Anatomy, route};

/// What tells packets apart. Two that differ in more than one of these respects are not the same packet.
const RESPECTS: [Fields; 3] =
    [Fields::of(&[IpSrc, IpDst, L4Src, L4Dst]), Fields::of(&[IpId, L4Seq, L4Flags]), Fields::of(&[Payload])];

impl Steering {
    pub(super) fn meet_stranger(&mut self, gate: Id, frame: &Seen, out: &mut Outbox) {
        if let Some(visit) = self.find_original(gate, frame) {
            return self.come_back(visit, frame, false, out);
        }
        self.recall_ways(gate, frame);
        let connection =
            if self.gates[gate].is_blind { self.follow_trail(gate, frame) } else { self.trace(gate, frame) };
        let is_sent = connection.is_some_and(|connection| self.originate(gate, connection, frame, out));
        let counters = &mut self.functions[self.gates[gate].function].counters;
        *if is_sent { &mut counters.originated } else { &mut counters.strays } += 1;
    }

    /// The way that the frame's connection took last may be another than this frame's, and of another chain.
    fn recall_ways(&mut self, gate: Id, frame: &Seen) {
        let Gate { function, side, .. } = self.gates[gate];
        for place in [Place::Into(function as u32, side as u8), Place::Client] {
            if let Some(id) = self.connections.find(&name(place, &frame.tuple, side)) {
                self.connections[id].recall(side, Link::of(frame));
            }
        }
    }

    /// The oldest and the newest of the packets in a function.
    fn candidates(&self, gate: Id) -> impl Iterator<Item = Id> {
        let (links, inside) = (&self.visits.in_gate, self.gates[gate].inside);
        links.forwards(inside).take(SEARCHED).chain(links.backwards(inside).take(SEARCHED))
    }

    /// The packet in the function that this one most resembles, if it does enough.
    fn find_original(&self, gate: Id, frame: &Seen) -> Option<Id> {
        let own = &self.gates[gate];
        let distance = |id: Id| {
            let (visit, input) = (&self.visits[id], self.input_of(&self.visits[id]));
            let declared = self.journeys[visit.journey].course.step(visit.node).profile.writes;
            let changed = input.differences(frame.view()) - own.unsteady(declared, input.anatomy);
            let is_near = RESPECTS.iter().filter(|respect| respect.meets(changed)).count() <= 1
                && !changed.has(IpProto)
                && !(changed.has(IpSrc) && changed.has(IpDst))
                && frame.view().is_refusal() == input.is_refusal();
            is_near.then(|| (changed.iter().count(), visit.number, id))
        };
        frame.anatomy.is_ip().then(|| self.candidates(gate).filter_map(distance).min()).flatten().map(|(.., id)| id)
    }

    /// The connection that has this tuple in front of a function's `side`, or on the client's side of its chain.
    fn with_name(&self, gate: &Gate, side: usize, frame: &Seen) -> Option<Id> {
        let is_chained = |&id: &Id| self.chains[self.connections[id].chain].courses[0].node_of(gate.function).is_some();
        let find = |place| self.connections.find(&name(place, &frame.tuple, gate.side)).filter(is_chained);
        find(Place::Into(gate.function as u32, side as u8)).or_else(|| find(Place::Client))
    }

    /// By the tuple, or else by a packet that is inside and could have become this one.
    fn trace(&self, id: Id, frame: &Seen) -> Option<Id> {
        let gate = &self.gates[id];
        let named = self.with_name(gate, gate.side, frame).or_else(|| self.with_name(gate, 1 - gate.side, frame));
        named.or_else(|| {
            let traces = self.candidates(id).map(|id| &self.visits[id]).filter_map(|visit| {
                let (ticket, macs) = (self.journeys[visit.journey].ticket, self.input_of(visit).bytes.first_chunk());
                let may_be = if gate.routes { !ticket.is_parallel } else { macs == frame.bytes.first_chunk() };
                let (connection, tuple) = (ticket.connection, self.tuple_of(visit));
                may_be.then_some(Trace { connection, tuple, macs: macs.copied(), due: visit.due })
            });
            let likeliest = traces.max_by_key(|trace| (likeness(trace, frame), trace.due));
            self.connections.of_token(likeliest.filter(|_| !is_chatter(frame))?.connection)
        })
    }

    /// For a blind function: by the tuple, or else by the likeliest and oldest of the packets that went in.
    fn follow_trail(&mut self, id: Id, frame: &Seen) -> Option<Id> {
        let gate = &self.gates[id];
        let answered = || self.with_name(gate, 1 - gate.side, frame);
        let has_gone_so = |&id: &Id| self.connections[id].ways[gate.side].ending.is_some();
        let named = self.with_name(gate, gate.side, frame).filter(has_gone_so);
        // A reply with a new tuple may be made of one that is yet to be judged, so it must not follow one that has been.
        let is_judged = |id: Id| self.connections[id].ways[1].exits.iter().any(|exit| exit.to != Destination::Engine);
        let of = |trace: &Trace| {
            self.connections.of_token(trace.connection).filter(|&id| !(gate.has_unjudged && is_judged(id)))
        };
        let at = match named {
            Some(own) => gate.trail.iter().position(|trace| Some(trace.connection) == self.connections[own].token),
            None if is_chatter(frame) => return None,
            None if frame.view().is_refusal() && answered().is_some() => return answered(),
            None => likeliest(gate, frame, |trace| of(trace).is_some()),
        };
        let connection = named.or_else(|| of(&gate.trail[at?])).or_else(answered).or_else(|| of(&gate.latest?));
        if let Some(at) = at {
            self.functions[gate.function].counters.returned += 1;
            self.gates[id].trail.remove(at);
        }
        connection
    }

    /// A tuple that a blind function makes keeps its first connection, and so its instances further on, for as long as
    /// the guesses lead the same way.
    fn settle(&mut self, id: Id, guess: Id, frame: &Seen) -> Id {
        let (gate, all) = (&self.gates[id], &self.connections);
        let way = |id: Id| (all[id].chain, all[id].ways[gate.side].ending, &all[id].ways[gate.side].exits);
        let first = self.with_name(gate, 1 - gate.side, frame).filter(|&first| way(first) == way(guess));
        first.unwrap_or_else(|| {
            let Gate { function, side, .. } = self.gates[id];
            self.note_name(guess, function, 1 - side, &frame.tuple.reversed());
            guess
        })
    }

    /// False if the packet goes no further.
    fn originate(&mut self, gate: Id, connection: Id, frame: &Seen, out: &mut Outbox) -> bool {
        let Gate { function, side, routes, mirrored_until, sequenced_until, .. } = self.gates[gate];
        let (chain, ways) = (&self.chains[self.connections[connection].chain], &self.connections[connection].ways);
        let course = chain.courses[side].clone();
        let Some(node) = course.node_of(function) else { return false };
        // Made of a mirrored copy, it would slip past the functions that had the other copies.
        if self.now < mirrored_until && sequenced_until <= self.now && !frame.view().is_refusal() {
            self.catch(function, Offence::Adds, None, out);
            return false;
        }
        // The sequence may have been silent about this packet.
        if self.now < self.functions[function].sees_dropped_until && frame.view().is_refusal() {
            self.catch(function, Offence::Rejects, None, out);
            return false;
        }
        let envelope = ways[side].envelope.or_else(|| Some(ways[1 - side].envelope?.reversed()));
        let connection = if course.is_blind(node) { self.settle(gate, connection, frame) } else { connection };
        if !routes {
            self.connections[connection].turn_to_answer(side, Link::of(frame));
            return self.set_out(course, connection, node, frame).is_some();
        }
        let mut bytes = std::mem::take(&mut self.scratch);
        bytes.clear();
        let is_sent = envelope.is_some_and(|envelope| route::undress(frame.view(), &envelope, &mut bytes)) && {
            let frame = Seen { bytes: &bytes, anatomy: Anatomy::of(&bytes), ..*frame };
            self.set_out(course, connection, node, &frame).is_some()
        };
        self.scratch = bytes;
        is_sent
    }
}

/// What a function's own network stack says on its links.
fn is_chatter(frame: &Seen) -> bool {
    !frame.anatomy.is_ip() || is_for_group(frame.bytes) || frame.view().is_housekeeping()
}

/// The place in a blind function's trail of the oldest of the packets that are most like this one.
fn likeliest(gate: &Gate, frame: &Seen, may_be: impl Fn(&Trace) -> bool) -> Option<usize> {
    let mut best = None;
    for (at, trace) in gate.trail.iter().enumerate() {
        let own = likeness(trace, frame);
        if best.is_none_or(|(most, _)| own > most) && may_be(trace) {
            best = Some((own, at));
        }
    }
    best.map(|(_, at)| at)
}

/// Counts the ends that a packet has in common with one that went in, and after those the MAC addresses.
fn likeness(trace: &Trace, frame: &Seen) -> u8 {
    let (one, other) = (&trace.tuple, &frame.tuple);
    let src = (one.src, one.src_port) == (other.src, other.src_port);
    let dst = (one.dst, one.dst_port) == (other.dst, other.dst_port);
    2 * (u8::from(src) + u8::from(dst)) + u8::from(trace.macs.as_ref() == frame.bytes.first_chunk())
}
