//! Sending a packet into a function, and knowing it again when it comes out.
//!
//! The digest leaves out what the function writes, so behind a NAT two connections' packets can have the same. Once a
//! connection's translation is known, the tuple that is expected goes into the digest. Until then, and wherever else
//! taking one packet for another would change the result, only one of them is in the function at a time.

use weir_wire::{Meta, Tuple};

use super::connections::{Place, name};
use super::course::{Pairing, has};
use super::gates::{Gate, Trace, Visit};
use super::instances::{Seat, Site};
use super::journeys::{Journey, hand_to};
use super::list::Id;
use super::versions::Seen;
use super::{Destination, Outbox, Steering};
use crate::Fields;
use crate::packet::route::{self, Envelope};
use crate::packet::{Anatomy, View};

/// The most packets that are looked at to find one.
pub const SEARCHED: usize = 32;
/// With more packets than this in it, a function may lose one to a full queue.
const BACKLOG: u64 = 32;
const MAX_TRAIL: usize = 256;

enum Found {
    Visit(Id),
    /// With its digest.
    Ghost(u64),
}

impl Gate {
    /// The fields that may be different when a packet of this sort comes back.
    pub fn unsteady(&self, writes: Fields, anatomy: &Anatomy) -> Fields {
        anatomy.reach(writes) | if self.routes { route::HOP } else { Fields::NONE }
    }
}

impl Steering {
    /// False if the packet is held.
    pub(super) fn send_into(
        &mut self,
        (id, node): (Id, usize),
        seat: Seat,
        ports: [u32; 2],
        is_released: bool,
        out: &mut Outbox,
    ) -> bool {
        let journey = &self.journeys[id];
        let (side, connection, input) = (journey.course.side(), journey.connection, journey.inputs.0[node]);
        let (Some(&gate_id), frame) = (self.gate_of.get(&ports[1 - side]), &self.versions[input]) else { return true };
        let (function, is_blind) = (self.gates[gate_id].function, journey.course.is_blind(node));
        let mut visit = Visit { journey: id, node, gate: gate_id, ..Visit::default() };
        if !is_blind && !self.may_go_in(&mut visit, is_released) {
            self.visits.hold(visit);
            self.journeys[id].progress.held |= 1 << node;
            self.functions[function].counters.held += u64::from(!is_released);
            return false;
        }

        let (to, meta) = match seat.site {
            Site::BuiltIn(_) => (Destination::Engine, journey.meta.for_built_in(ports[side])),
            _ => (Destination::Port(ports[side]), self.meta()),
        };
        let sent = out.write(to, Meta { time: self.now, ..meta }, |bytes| match seat.macs {
            Some(macs) => _ = route::dress(frame.view(), macs[side], bytes),
            None => bytes.extend_from_slice(&frame.bytes),
        });
        if sent.is_empty() {
            self.lose(id, node, |counters| &mut counters.dropped);
            return true;
        }
        self.instances.sent(seat.id, sent, self.now);
        self.functions[function].counters.sent += 1;
        if seat.macs.is_some() {
            self.connections[connection].ways[side].envelope = Some(Envelope::of(frame.view()));
        }

        let (tuple, gate, step) = (frame.tuple, &mut self.gates[gate_id], journey.course.step(node));
        visit.due = self.now.saturating_add(gate.timeout);
        self.due = self.due.min(visit.due);
        let is_mirrored = journey.node(node).beside != 0;
        *if is_mirrored { &mut gate.mirrored_until } else { &mut gate.sequenced_until } = visit.due;
        if journey.node(node).sees_dropped {
            self.functions[function].sees_dropped_until = visit.due;
        }
        if is_blind {
            let macs = frame.bytes.first_chunk().copied();
            let trace = Trace { connection: journey.ticket.connection, tuple, macs, due: visit.due };
            if gate.trail.len() == MAX_TRAIL {
                gate.trail.pop_front();
            }
            gate.trail.push_back(trace);
            gate.latest = Some(trace);
            gate.has_unjudged |= side == 1 && journey.exits.iter().any(|exit| exit.to == Destination::Engine);
        } else {
            gate.sent += 1;
            let may_drop = step.profile.drops && (frame.anatomy.is_icmp_error() || step.concerns(&tuple));
            visit.is_watched = is_mirrored && !may_drop && gate.sent - gate.returned <= BACKLOG;
            visit.number = gate.sent;
            self.visits.begin(visit, gate);
            self.journeys[id].progress.inside |= 1 << node;
        }
        self.note_name(connection, function, side, &tuple);
        true
    }

    /// A frame has come out of a function by `port`.
    pub(super) fn take_back(&mut self, gate: Id, port: u32, bytes: &[u8], out: &mut Outbox) {
        if let Some(visit) = self.oldest_if_unchanged(gate, bytes) {
            let input = &self.versions[self.input_id(&self.visits[visit])];
            return self.come_back(visit, &Seen { bytes, anatomy: input.anatomy, tuple: input.tuple }, true, out);
        }
        let frame = self.read(bytes);
        if let Some(answer) = self.gates[gate].routes.then(|| route::answer(frame.view())).flatten() {
            out.send(Destination::Port(port), self.meta(), &answer);
            return;
        }
        self.visits.forget_ghosts(self.now);
        let own = &self.gates[gate];
        let mut all_writes = [own.writes].into_iter().chain(own.former_writes.iter().copied());
        let may_pair = !own.is_blind || !own.inside.is_empty();
        match may_pair.then(|| all_writes.find_map(|writes| self.pair(gate, writes, &frame))).flatten() {
            Some(Found::Visit(visit)) => self.come_back(visit, &frame, true, out),
            Some(Found::Ghost(digest)) => {
                self.visits.lay(digest);
                self.functions[own.function].counters.late += 1;
                self.gates[gate].losses.count = own.losses.count.saturating_sub(1);
            }
            None => self.meet_stranger(gate, &frame, out),
        }
    }

    /// `frame` is what the function has made of a visit's packet. Unless `is_certain`, that is only the best guess.
    pub(super) fn come_back(&mut self, visit: Id, frame: &Seen, is_certain: bool, out: &mut Outbox) {
        let visit = self.end_visit(visit);
        self.note_translation(&visit, is_certain.then_some(frame.tuple));
        let (Visit { journey: id, node, .. }, gate) = (visit, &mut self.gates[visit.gate]);
        gate.returned = gate.returned.max(visit.number);
        self.functions[gate.function].counters.returned += 1;

        let (mut undressed, input) =
            (std::mem::take(&mut self.scratch), &self.versions[self.journeys[id].inputs.0[node]]);
        undressed.clear();
        let frame = match gate.routes && route::undress(frame.view(), &Envelope::of(input.view()), &mut undressed) {
            true if undressed == input.bytes => Seen { bytes: &undressed, anatomy: input.anatomy, ..*frame },
            true => Seen { bytes: &undressed, anatomy: Anatomy::of(&undressed), ..*frame },
            false => *frame,
        };
        let changed = input.view().differences(frame.view());
        if !self.judge(&visit, &frame, changed, out) {
            self.lose(id, node, |counters| &mut counters.spoiled);
        } else if !self.keep_result(id, node, &frame, changed) {
            self.lose(id, node, |counters| &mut counters.overflowed);
        }
        self.scratch = undressed;
        self.release(visit.digest, out);
    }

    /// Silence until the timeout is a drop.
    pub(super) fn expire_visits(&mut self, out: &mut Outbox) {
        for gate in self.gates.ids() {
            while let Some(id) = self.gates[gate].inside.first.filter(|&id| self.visits[id].due <= self.now) {
                let visit = self.end_visit(id);
                self.visits.bury(visit.digest, self.now);
                self.functions[self.gates[gate].function].counters.timed_out += 1;
                self.note_loss(&visit);
                self.lose(visit.journey, visit.node, |counters| &mut counters.dropped);
                self.release(visit.digest, out);
            }
            let gate = &mut self.gates[gate];
            while gate.trail.pop_front_if(|trace| trace.due <= self.now).is_some() {
                self.functions[gate.function].counters.timed_out += 1;
            }
            let firsts = [gate.inside.first.map(|id| self.visits[id].due), gate.trail.front().map(|trace| trace.due)];
            self.due = firsts.into_iter().flatten().fold(self.due, u64::min);
        }
    }

    pub(super) fn input_of(&self, visit: &Visit) -> View<'_> {
        self.versions[self.input_id(visit)].view()
    }

    pub(super) fn tuple_of(&self, visit: &Visit) -> Tuple {
        self.versions[self.input_id(visit)].tuple
    }

    fn input_id(&self, visit: &Visit) -> Id {
        self.journeys[visit.journey].inputs.0[visit.node]
    }

    /// Most packets come back in order and as they were, and then need no parsing and no digest.
    fn oldest_if_unchanged(&self, gate: Id, bytes: &[u8]) -> Option<Id> {
        let gate = &self.gates[gate];
        let oldest = gate.inside.first.filter(|&id| !gate.routes && !self.is_overtaken(id))?;
        (self.input_of(&self.visits[oldest]).bytes == bytes).then_some(oldest)
    }

    fn end_visit(&mut self, id: Id) -> Visit {
        let gate = self.visits[id].gate;
        let visit = self.visits.end(id, &mut self.gates[gate]);
        self.journeys[visit.journey].progress.inside &= !(1 << visit.node);
        visit
    }

    /// Notes what the function has made of the tuple. After a guess it is forgotten, and learned again.
    fn note_translation(&mut self, visit: &Visit, translated: Option<Tuple>) {
        let (tuple, journey, gate) = (self.tuple_of(visit), &self.journeys[visit.journey], visit.gate);
        let (connection, Gate { function, side, writes, .. }) = (journey.connection, &self.gates[gate]);
        if writes.meets(Fields::TUPLE) && self.connections[connection].token == Some(journey.ticket.connection) {
            self.connections.set_translation(connection, (gate, tuple), translated);
            if let Some(translated) = translated {
                self.note_name(connection, *function, 1 - side, &translated.reversed());
            }
        }
    }

    /// A packet with this tuple goes into a function, so what the function makes of it can be traced to its connection.
    pub(super) fn note_name(&mut self, connection: Id, function: usize, side: usize, tuple: &Tuple) {
        let name = name(Place::Into(function as u32, side as u8), tuple, side);
        if !self.connections[connection].began_as(&name.1) {
            self.connections.name(connection, name, false);
        }
    }

    fn digest(&self, gate: Id, writes: Fields, frame: View) -> u64 {
        frame.digest(!self.gates[gate].unsteady(writes, frame.anatomy), self.hash(gate))
    }

    fn with_tuple(&self, digest: u64, tuple: &Tuple) -> u64 {
        self.hash((digest, tuple))
    }

    fn pair(&self, gate: Id, writes: Fields, frame: &Seen) -> Option<Found> {
        let (digest, unsteady) =
            (self.digest(gate, writes, frame.view()), self.gates[gate].unsteady(writes, &frame.anatomy));
        let oldest = |digest| {
            let is_same = |&id: &Id| (self.input_of(&self.visits[id]).differences(frame.view()) - unsteady).is_empty();
            let alike = || self.visits.alike.forwards(self.visits.with(digest).inside).take(SEARCHED);
            alike().filter(|&id| !self.is_overtaken(id)).find(is_same).or_else(|| alike().find(is_same))
        };
        if writes.meets(Fields::TUPLE) {
            let translated = self.with_tuple(digest, &frame.tuple);
            if let Some(known) = oldest(translated) {
                // It may have gone in before its connection's translation was known.
                let is_earlier = |&id: &Id| {
                    let (one, other) = (&self.visits[id], &self.visits[known]);
                    one.number < other.number && self.tuple_of(one) == self.tuple_of(other) && !self.is_overtaken(id)
                };
                return Some(Found::Visit(oldest(digest).filter(is_earlier).unwrap_or(known)));
            }
            if self.visits.is_buried(translated) {
                return Some(Found::Ghost(translated));
            }
        }
        oldest(digest).map(Found::Visit).or_else(|| self.visits.is_buried(digest).then_some(Found::Ghost(digest)))
    }

    fn is_overtaken(&self, visit: Id) -> bool {
        let Visit { journey, node, .. } = self.visits[visit];
        has(self.journeys[journey].progress.overtaken, node)
    }

    /// Gives a visit the digest under which it goes in or, if this is false, under which it is held.
    fn may_go_in(&self, visit: &mut Visit, is_released: bool) -> bool {
        let (writes, tuple) = (self.gates[visit.gate].writes, self.tuple_of(visit));
        visit.digest = self.digest(visit.gate, writes, self.input_of(visit));
        if let Some(translated) =
            self.connections.translation(visit.gate, &tuple).filter(|_| writes.meets(Fields::TUPLE))
        {
            // Its connection may have packets inside from before that was known.
            let earlier = self.visits.with(visit.digest).inside.last;
            if earlier.is_some_and(|id| self.tuple_of(&self.visits[id]) == tuple) && self.must_wait(visit) {
                return false;
            }
            visit.digest = self.with_tuple(visit.digest, &translated);
        }
        (is_released || self.visits.with(visit.digest).held.is_empty()) && !self.must_wait(visit)
    }

    /// Whether a packet that it must not be taken for is in the function. Those inside are all alike, so one will do.
    fn must_wait(&self, visit: &Visit) -> bool {
        let inside = self.visits.with(visit.digest).inside.last.filter(|&id| !self.is_overtaken(id));
        inside.map(|id| &self.visits[id]).is_some_and(|inside| {
            let (one, other) = (&self.journeys[inside.journey], &self.journeys[visit.journey]);
            let way = |it: &Journey| (it.course.detour, it.ticket.is_parallel, it.ticket.ending);
            let is_same_way = way(one) == way(other) && one.exits == other.exits;
            let may_be_confused = match other.node(visit.node).pairing {
                Pairing::Any => true,
                Pairing::Identical => self.input_of(inside).bytes == self.input_of(visit).bytes,
                Pairing::None => false,
            };
            !(is_same_way && self.tuple_of(inside) == self.tuple_of(visit) && may_be_confused)
        })
    }

    /// Lets in the packets that were held for one with this digest.
    fn release(&mut self, digest: u64, out: &mut Outbox) {
        while let Some(first) = self.visits.with(digest).held.first {
            let Visit { journey: id, node, .. } = self.visits[first];
            let journey = &self.journeys[id];
            let is_wanted = journey.progress.owed & hand_to(node) != 0;
            if is_wanted && self.must_wait(&self.visits[first]) {
                return;
            }
            let is_known = self.connections[journey.connection].token == Some(journey.ticket.connection);
            self.visits.release(first);
            self.journeys[id].progress.held &= !(1 << node);
            if is_wanted && is_known {
                self.hand_over(id, node, true, out);
                self.journeys.make_way(id);
            }
            self.journeys.ready.push_back(id);
        }
    }
}
