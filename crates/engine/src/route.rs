//! Works out a [`Route`], by tracing a packet that is typical of one side of a connection.
//!
//! The trace gives the frame that leaves, and so everything that is the same for all of the side's packets. The rules
//! that it met are flattened as for a shortcut, which shows what happens to the fields that differ between them.

use std::net::SocketAddr;

use weir_wire::build::Draft;
use weir_wire::numbers::{ip, tcp};
use weir_wire::{Editor, Field, Frame, Headers, Meta, Packet, Tuple};

use crate::connections::Connection;
use crate::journal::Answer;
use crate::neighbours::Hop;
use crate::security::Check;
use crate::shortcuts::{self, Op, Shortcut, Way};
use crate::tier::{Bits, CLASS_FIELDS, ConnectionId, Envelope, Route};
use crate::uplinks::Doorstep;
use crate::{Action, Discovery, Note, Outcome, Reason, Side, Worker, port};

impl Worker {
    /// None unless the side's ordinary packets are all sent to one port, change nothing that the engine keeps, and are
    /// of no interest to any action beyond their number and size.
    pub fn route(&mut self, id: ConnectionId, side: Side, arrives: &Envelope) -> Option<Route> {
        self.state.connections.catch_up(id);
        self.brief(id);
        let connection = self.state.connections.get(id);
        (!self.learns_from(connection)).then_some(())?;
        (connection.is_settled() && connection.traffic(side).packets > 0).then_some(())?;
        let (sample, before) = (sample(connection, side, arrives), (connection.zone(), side, connection.standing()));
        let committed = connection.is_committed();
        let mut rehearsal = self.rehearse(&sample, arrives.port, None);
        let outcome = rehearsal.judgement.as_ref().map_or(Outcome::Allow, |judgement| judgement.verdict);
        if let Some(judgement) =
            rehearsal.judgement.take().filter(|_| self.pipeline.needs.verdicts && rehearsal.fate.sent)
        {
            self.retry(id, side, judgement);
        }
        (rehearsal.complete && rehearsal.visited == Some(before)).then_some(())?;
        (!self.taps.may_want(&sample, outcome)).then_some(())?;

        let (mut way, mut sent, mut hop) = (Way::new(Default::default(), committed), None, None);
        way.crossed = rehearsal.crossed;
        rehearsal.taken.iter().try_for_each(|&value| way.take(value))?;
        for note in rehearsal.notes {
            match note {
                Note::Lookup { table, rule } => way.meet(Answer::new(table, rule))?,
                Note::Bucket { bucket, .. } => way.meet(Answer::of_group(bucket?))?,
                Note::NextHop { mac, .. } => hop = Some(mac?),
                Note::Sent { port, frame } if sent.is_none() => sent = Some(read(frame, port)?),
                Note::Sent { .. } | Note::Inspected { fired: true, .. } | Note::Inspected { blind: Some(_), .. } => {
                    return None;
                }
                _ => {}
            }
        }
        let ((leaves, new_tuple), (_, tuple)) = (sent?, read(sample.clone(), arrives.port)?);
        let Shortcut { ops, trail, is_routed, .. } = shortcuts::flatten(&way, &self.pipeline, true)?;
        let learned = match rehearsal.stations[..] {
            [] => None,
            [stations] => Some((stations, rehearsal.crossed.map_or(leaves.port, |(port, _)| port))),
            _ => return None,
        };
        self.state.connections.note_envelope(id, side, arrives);
        if let Some(found) = rehearsal.hop.filter(|_| is_routed) {
            // The route is held against this, and after a restart no packet has put it there.
            self.state.connections.get_mut(id).set_hop(side.other(), Hop { due: 0, ..found });
        }
        let (connection, clusters) = (self.state.connections.get(id), &self.pipeline.clusters);
        let effects = Effects::of(&ops, |check| check.is_content_with_counters(connection, clusters))?;
        let mask = |field| self.pipeline.context_mask.get(field);
        let class = CLASS_FIELDS.iter().map(|&(field, shift)| (mask(field) as u32) << shift).sum();
        let route = Route {
            arrives: *arrives,
            tuple,
            matched: Bits { class, ttl: mask(Field::IpTtl) as u8 },
            matched_flags: mask(Field::TcpFlags) as u16,
            leaves,
            new_tuple,
            written: effects.written,
            hops: effects.hops,
            mtu: effects.mtu,
            queue: effects.queue,
            steered_to: self.state.switch.owners.by_hash(&tuple),
            epoch: self.pipeline.epoch,
            sample: effects.inspects.then_some(sample),
            learned,
            hop,
            is_screened: ops.iter().any(|op| matches!(op, Op::Edit(Action::Quarantine))),
            revision: self.pipeline.needs.names.then(|| connection.revision()),
            ops,
            trail,
        };
        // A sender that the MAC table has elsewhere must come through the engine, to be learned.
        self.confirm_stations(&route, false).then_some(route)
    }

    /// Puts the sender of a side's packets into the MAC table, as one of them would.
    pub fn learn_sender(&mut self, id: ConnectionId, side: Side, arrives: &Envelope) {
        let connection = self.state.connections.get_mut(id);
        let (needs, new) = (self.pipeline.needs, connection.translation(side));
        if needs.hops && (new.is_some() || needs.uplinks) {
            connection.set_hop(side, Hop { mac: Some(arrives.src), ..Hop::default() });
        }
        if needs.uplinks && new.is_some_and(|new| new.src != connection.tuple(side).src) {
            connection.set_doorstep(side, Doorstep::of(arrives));
        }
        let sample = sample(connection, side, arrives);
        for sender in self.rehearse(&sample, arrives.port, None).stations.into_iter().filter_map(|[sender, _]| sender) {
            self.state.switch.macs.learn(sender, arrives.port, self.state.now);
        }
    }

    /// Why the rules now drop the side's ordinary packets, if they do.
    pub fn drop_reason(&mut self, id: ConnectionId, side: Side, arrives: &Envelope) -> Option<Reason> {
        self.brief(id);
        let sample = sample(self.state.connections.get(id), side, arrives);
        let fate = self.rehearse(&sample, arrives.port, None).fate;
        (!fate.sent).then_some(fate.reason)
    }
}

#[derive(Default)]
struct Effects {
    written: Bits,
    hops: u8,
    mtu: Option<u16>,
    queue: Option<u32>,
    inspects: bool,
    output: Option<u32>,
}

impl Effects {
    /// None if the list does what a route cannot.
    fn of(ops: &[Op], counters_suffice: impl Fn(&Check) -> bool) -> Option<Self> {
        let mut effects = Self::default();
        for op in ops {
            match *op {
                Op::Output(port) if effects.output.is_none() && !port::is_built_in(port) => effects.output = Some(port),
                Op::Inspect(ref inspection) if inspection.checks.iter().all(&counters_suffice) => {
                    effects.inspects = true
                }
                Op::Output(_) | Op::Inspect(_) | Op::Edit(Action::SetChain(_)) => return None,
                Op::Edit(Action::Set { field: Field::IcmpType | Field::IcmpCode | Field::InPort, .. }) => return None,
                Op::Edit(Action::Discovery(Discovery::Learn { .. } | Discovery::Answer { .. })) => return None,
                Op::Edit(Action::SetQueue(queue)) if effects.output.is_none() => effects.queue = Some(queue),
                Op::Edit(Action::PopQueue) if effects.output.is_none() => effects.queue = None,
                Op::Edit(Action::SetQueue(_) | Action::PopQueue) => {}
                Op::Edit(_) if effects.output.is_some() => return None,
                Op::Edit(Action::DecTtl) => effects.hops += 1,
                Op::Edit(Action::Route(routing)) => {
                    effects.hops += 1;
                    effects.mtu = effects.mtu.into_iter().chain(routing.mtu).min();
                }
                Op::Edit(Action::Set { field: Field::IpTtl, mask, .. }) => effects.written.ttl |= mask as u8,
                Op::Edit(Action::Set { field, mask, .. }) => {
                    let shifts = CLASS_FIELDS.iter().filter(|(known, _)| *known == field);
                    shifts.for_each(|(_, shift)| effects.written.class |= ((mask & field.ones()) as u32) << shift);
                }
                Op::Edit(_)
                | Op::Matched(_)
                | Op::Audited(_)
                | Op::Missed(_)
                | Op::Grouped(..)
                | Op::Concluded
                | Op::Learn(_)
                | Op::Translate => {}
            }
        }
        Some(effects)
    }
}

/// The packet that a side would send next if it had no data.
fn sample(connection: &Connection, side: Side, envelope: &Envelope) -> Vec<u8> {
    let tuple = connection.tuple(side);
    let (src, dst) = (SocketAddr::new(tuple.src_ip(), tuple.src_port), SocketAddr::new(tuple.dst_ip(), tuple.dst_port));
    let next = |side| connection.next_seq(side).unwrap_or(0);
    let draft = match (tuple.protocol, side) {
        (ip::TCP, _) => Draft::tcp(src, dst).flags(tcp::ACK).seq(connection.delivered(side)).ack(next(side.other())),
        (ip::UDP, _) => Draft::udp(src, dst),
        (_, Side::First) => Draft::echo_request(src.ip(), dst.ip(), src.port()),
        (_, Side::Second) => Draft::echo_reply(src.ip(), dst.ip(), dst.port()),
    };
    let draft = draft.macs(envelope.src, envelope.dst).ttl(envelope.ttl);
    let tagged = if envelope.tag == 0 { draft } else { draft.vlan((envelope.tag >> 16) as u16, envelope.tag as u16) };
    let mut bytes = tagged.finish();
    let frame = &mut Frame::new(&mut bytes, 0, Meta::default());
    let mut editor = Editor { headers: &mut Headers::of(frame), frame };
    for (field, shift) in CLASS_FIELDS.into_iter().filter(|_| envelope.class != 0) {
        // The frame has every header, so this cannot fail.
        let _ = editor.set(field, (envelope.class >> shift).into());
    }
    bytes
}

fn read(mut bytes: Vec<u8>, in_port: u32) -> Option<(Envelope, Tuple)> {
    let frame = Frame::new(&mut bytes, 0, Meta { in_port, ..Meta::default() });
    let headers = Headers::of(&frame);
    let packet = Packet::new(&frame, &headers);
    let tuple = match packet.tuple()? {
        tuple if tuple.is_icmp() => Tuple { src_port: packet.icmp_id(), dst_port: tuple.src_port, ..tuple },
        tuple => tuple,
    };
    Some((Envelope::of(&frame, &headers)?, tuple))
}
