//! Explains a packet, by running the interpreter on it with a recorder attached.
//!
//! A trace changes nothing. It works on a scratch table, into which the live connections that it meets are copied.
//! Detectors judge the packet by what they have seen so far, without being fed it.

use std::sync::Arc;

use weir_facts::Condition;
use weir_wire::numbers::tcp;
use weir_wire::{Editor, Frame, Headers, Meta, Packet, Tunnel, Tuple};

use crate::connections::{Connections, Standing};
use crate::learning::Stations;
use crate::neighbours::Hop;
use crate::run::{Fate, Job, Mode, Prepared, Recorder, Run};
use crate::{Action, Judgement, Note, Outbox, Pipeline, Reason, Settings, Side, Switch, Worker};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Forwarded,
    Dropped(Reason),
    /// By the security action of this name.
    Discarded(&'static str),
    /// It is a fragment that would wait for the rest of its datagram.
    Held,
}

pub struct Trace {
    pub pipeline: Arc<Pipeline>,
    /// As it came in.
    pub frame: Vec<u8>,
    pub in_port: u32,
    pub notes: Vec<Note>,
    pub verdict: Verdict,
    /// None if it is held, or sent without meeting a verdict.
    pub judgement: Option<Judgement>,
}

/// What a trace takes for granted.
#[derive(Clone, Debug, Default)]
pub struct Assumed {
    /// What every `ct()` finds.
    pub state: Option<u8>,
    /// Each is a value, and not a pattern.
    pub facts: Vec<Condition>,
    /// Where `normal` finds the receiver.
    pub out_port: Option<u32>,
    /// The minute of the week that every `clock()` reads.
    pub minute: Option<u16>,
    /// The tunnel by which the frame came.
    pub tunnel: Tunnel,
}

struct Tracer {
    live: Connections,
    assumed: Assumed,
    notes: Vec<Note>,
    complete: bool,
    stations: Vec<Stations>,
    crossed: Option<(u32, u16)>,
    taken: Vec<u128>,
    judgement: Option<Judgement>,
}

pub(crate) struct Rehearsal {
    pub fate: Fate,
    pub notes: Vec<Note>,
    pub judgement: Option<Judgement>,
    /// Every action of the rules that it met was run.
    pub complete: bool,
    /// The sender and the receiver of each `normal`.
    pub stations: Vec<Stations>,
    /// The port and the VLAN of its `normal(table)`.
    pub crossed: Option<(u32, u16)>,
    /// The values that it has [taken](Recorder::took) from its fields.
    pub taken: Vec<u128>,
    /// Its zone and side, and the state in which it left its connection, if it fitted exactly one.
    pub visited: Option<(u16, Side, Standing)>,
    /// Where that connection then sends such packets.
    pub hop: Option<Hop>,
}

impl Recorder for Tracer {
    const MODE: Mode = Mode::Trace;

    fn note(&mut self, note: impl FnOnce() -> Note) {
        self.notes.push(note());
    }

    fn judged(&mut self, judgement: Judgement) {
        self.judgement = Some(judgement);
    }

    fn cut_short(&mut self) {
        self.complete = false;
    }

    fn prepare(&mut self, connections: &mut Connections, tuple: &Tuple, zone: u16) {
        connections.import(&self.live, tuple, zone);
    }

    fn assumed_state(&self) -> Option<u8> {
        self.assumed.state
    }

    fn switched(&mut self, stations: Stations) {
        self.stations.push(stations);
    }

    fn crossed(&mut self, port: u32, vlan: u16) {
        self.crossed = Some((port, vlan));
    }

    fn took(&mut self, value: u128) {
        self.taken.push(value);
    }

    fn assumed_out_port(&self) -> Option<u32> {
        self.assumed.out_port
    }

    fn assumed_minute(&self) -> Option<u16> {
        self.assumed.minute
    }

    fn assumed_facts(&self) -> &[Condition] {
        &self.assumed.facts
    }
}

impl Worker {
    /// Nobody can guess the sequence numbers of a live connection. So a TCP segment in which both are zero gets those
    /// that its connection expects next.
    pub fn fit_sequence(&self, bytes: &mut [u8]) {
        let mut frame = Frame::new(bytes, 0, Meta::default());
        let mut headers = Headers::of(&frame);
        let packet = Packet::new(&frame, &headers);
        let (Some(tuple), Some(segment)) = (packet.tuple(), packet.tcp().filter(|tcp| (tcp.seq, tcp.ack) == (0, 0)))
        else {
            return;
        };
        let (connections, actions) = (
            &self.state.connections,
            self.pipeline.rules().iter().flat_map(|rule| &rule.actions).flat_map(Action::within),
        );
        let tracking = actions.filter_map(|action| if let Action::Ct(ct) = action { Some(ct) } else { None });
        let (fixed, from_fields): (Vec<_>, Vec<_>) = tracking.partition(|ct| ct.zone_from.is_none());
        let zones = fixed.iter().map(|ct| ct.zone).chain(1..=if from_fields.is_empty() { 0 } else { u16::MAX });
        let hash = connections.hash(&tuple);
        if let Some((slot, side)) = [0].into_iter().chain(zones).find_map(|zone| connections.find(&tuple, hash, zone)) {
            let connection = connections.get(slot);
            let seq = if segment.has(tcp::SYN) { connection.initial_seq(side) } else { connection.next_seq(side) };
            let ack = connection.next_seq(side.other()).filter(|_| segment.has(tcp::ACK));
            Editor { frame: &mut frame, headers: &mut headers }.set_sequence(seq.unwrap_or(0), ack.unwrap_or(0));
        }
    }

    /// What would happen to a frame now. Ask the frame's [owner](Switch::owner_of), which has its connections.
    pub fn trace(&mut self, bytes: &[u8], in_port: u32, assumed: Option<Assumed>) -> Trace {
        let Rehearsal { fate, notes, judgement, .. } = self.rehearse(bytes, in_port, assumed);
        let verdict = fate.verdict();
        Trace { pipeline: self.pipeline.clone(), frame: bytes.to_vec(), in_port, notes, verdict, judgement }
    }

    pub(crate) fn rehearse(&mut self, bytes: &[u8], in_port: u32, assumed: Option<Assumed>) -> Rehearsal {
        let state = &mut self.state;
        let scratch = self.scratch.take().unwrap_or_else(|| {
            let settings = state.switch.settings.clone();
            let settings = Settings { workers: 1, max_connections: 1 << 14, flow_events: false, ..settings };
            state.connections.scratch(Switch::new(settings))
        });
        let live = std::mem::replace(&mut state.connections, scratch);
        let mut tracer = Tracer {
            live,
            assumed: assumed.unwrap_or_default(),
            notes: Vec::new(),
            complete: true,
            stations: Vec::new(),
            crossed: None,
            taken: Vec::new(),
            judgement: None,
        };

        let (mut storage, tunnel) = (Vec::new(), tracer.assumed.tunnel);
        let mut frame =
            Frame::copy_into(&mut storage, bytes, Meta { time: state.now, in_port, tunnel, ..Meta::default() });
        let mut prepared = Prepared::of(&frame, &state.connections);
        tunnel.write_to(&mut prepared.headers.key);
        let job = Job { frame: &mut frame, prepared: &mut prepared, position: None };
        state.tracks.forget_visits();
        let fate = Run::packet(&self.pipeline, state, &mut Outbox::default(), &mut tracer, job);

        let mut scratch = std::mem::replace(&mut state.connections, tracer.live);
        let visit = state.tracks.only_visit();
        let visited = visit.and_then(|visit| Some((visit.zone, visit.side, scratch.get(visit.slot?).standing())));
        let hop = visit.and_then(|visit| Some(scratch.get(visit.slot?).hop(visit.side.other())));
        while !scratch.remove_some() {}
        scratch.events.clear();
        self.scratch = Some(scratch);
        Rehearsal {
            fate,
            notes: tracer.notes,
            complete: tracer.complete,
            stations: tracer.stations,
            crossed: tracer.crossed,
            taken: tracer.taken,
            visited,
            hop,
            judgement: tracer.judgement,
        }
    }
}
