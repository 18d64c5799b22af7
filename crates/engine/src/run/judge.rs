//! The `verdict()` action, and the judgement that a packet has when it has run.
//!
//! A packet that is sent comes here only if the rules have verdicts and it has no shortcut. One that is dropped under a
//! verdict never gets a shortcut, which would forget why.

use weir_wire::numbers::{VLAN_PRESENT, ether};
use weir_wire::{Address, Field, Tuple};

use super::copies::Flood;
use super::{Mode, Recorder, Run, Settled};
use crate::connections::Role;
use crate::docket::{Link, Pronounced};
use crate::drops::{Cause, Dropped};
use crate::shortcuts::Op;
use crate::{Decision, Event, Judgement, Note, Outcome, Reason, Ruling, Scope, Side, Whereabouts, port};

/// The packet's connection.
#[derive(Clone, Copy)]
struct Party {
    slot: u32,
    side: Side,
    is_reply: bool,
    /// It lasts, and the packet is a valid one of it: not an ICMP error, nor a segment that anybody could have forged.
    is_spoken_for: bool,
}

impl<R: Recorder> Run<'_, '_, R> {
    #[inline(never)]
    pub(super) fn pronounce(&mut self, flow: u32, ruling: &Ruling) {
        let outcome = ruling.outcome;
        let reason = ruling.reason.or((outcome != Outcome::Allow).then(|| self.invalid.unwrap_or(Reason::Rule)));
        self.recorder.note(|| Note::Judged(Ruling { reason, ..ruling.clone() }));
        self.note_delivery();
        let copy = self.prepared.headers.key.get(Field::OutPort) as u32;
        let new = match self.state.docket.latest {
            Some((earlier, _))
                if earlier.outcome == Outcome::WouldDrop
                    && outcome.yields_to_audit(earlier.reason)
                    && [0, port::ROUTER, copy].contains(&earlier.copy) =>
            {
                earlier
            }
            _ => Pronounced { flow, outcome, reason, copy, link: self.link() },
        };
        self.state.docket.latest = Some((new, self.outputs()));
    }

    /// Called after the last action, while the packet has its connection: tracking may yet open that, or take it back.
    #[inline(never)]
    pub(super) fn adjourn(&mut self) {
        self.note_delivery();
        let docket = &mut self.state.docket;
        let (latest, delivered) = (docket.latest.take().map(|(latest, _)| latest), docket.delivered.take());
        let (verdict, is_sent) = (delivered.or(latest), self.fate.sent);
        if let (false, Reason::Rule | Reason::NoRule) = (is_sent, self.fate.reason) {
            let own = verdict.and_then(|verdict| verdict.reason);
            self.fate.reason = own.or(self.invalid).unwrap_or(self.fate.reason);
        }
        self.invalid = None;
        if verdict.is_some() && !is_sent {
            self.recorder.cut_short();
        }
        let waits = self.fate.needs_datagram || self.fate.weight.packets == 0;
        if R::MODE == Mode::Probe || waits || verdict.is_none() && is_sent {
            return;
        }
        let party = self.party();
        if R::MODE == Mode::Trace || R::IS_WITNESS {
            let judgement = self.judgement(verdict, party);
            self.recorder.judged(judgement);
        }
        if R::MODE == Mode::Trace {
            return;
        }
        if let (Some(Pronounced { flow, outcome: Outcome::WouldDrop, reason: Some(reason), .. }), true) =
            (verdict, is_sent)
        {
            let name = self.pipeline.rules()[flow as usize].ruling().and_then(|ruling| ruling.rule.clone());
            self.state.stats.add_would_drop(name, reason, self.fate.weight.packets);
        }
        // A packet that is lost although its rule allows it does not change what the rules make of its connection.
        let is_verdict_final = verdict.is_some_and(|verdict| is_sent || !verdict.outcome.passes());
        let judged = party.filter(|party| party.is_spoken_for && is_verdict_final);
        let scope =
            judged.and_then(|Party { slot, side, .. }| self.state.sentence(slot, side, self.judgement(verdict, party)));
        if !self.state.switch.settings.decisions {
            return;
        }
        if let (Some(scope), true) = (scope, is_sent) {
            let decision = self.describe(scope, verdict, party);
            self.outbox.events.push(Event::Decision(decision));
        }
        let is_allowed = verdict.is_some_and(|verdict| verdict.outcome == Outcome::Allow);
        let is_news = if is_allowed { party.is_none() } else { judged.is_none() || scope.is_some() };
        if !is_sent || is_news {
            self.report(verdict, party);
        }
    }

    /// For a packet that its shortcut has not sent.
    #[cold]
    pub(super) fn report_settled(&mut self, ops: &[Op]) {
        let met =
            || ops.iter().filter_map(|op| if let Op::Matched(met) = op { Some(met.rules()) } else { None }).flatten();
        self.last_flow = self.last_flow.or_else(|| met().next_back());
        let ruled = |flow: u32| {
            let Ruling { outcome, reason, .. } = *self.pipeline.rules()[flow as usize].ruling()?;
            Some(Pronounced { flow, outcome, reason, copy: 0, link: self.link() })
        };
        let verdict = if self.pipeline.needs.verdicts { met().filter_map(ruled).next_back() } else { None };
        self.report(verdict, self.party());
    }

    fn report(&mut self, verdict: Option<Pronounced>, party: Option<Party>) {
        let (outcome, reason, detector) = self.outcome(verdict);
        let (key, own) = (&self.prepared.headers.key, self.own_tuple());
        let cause = Cause {
            epoch: self.pipeline.epoch,
            flow: self.flow(verdict),
            verdict: outcome,
            reason,
            detector,
            in_port: self.entrance(),
            eth_type: key.eth_type(),
            has_connection: party.is_some_and(|party| party.is_spoken_for),
        };
        let source = own.map_or_else(|| key.get(Field::EthSrc), |tuple| tuple.src.bits());
        let (packets, time) = (self.fate.weight.packets, self.frame.meta.time);
        let dropped = Dropped { cause, tuple: self.tuple(party), source, packets, time };
        if let Some(novelty) = self.state.docket.drops.fold(&dropped, self.state.now) {
            let decision = self.describe(Scope::Packets(packets), verdict, party);
            self.state.docket.drops.report(novelty, decision, &mut self.outbox.events);
        }
    }

    fn describe(&self, scope: Scope, verdict: Option<Pronounced>, party: Option<Party>) -> Box<Decision> {
        let about = (self.tuple(party), party.map(|party| party.slot));
        let mut decision = self.state.decision(self.pipeline, scope, self.judgement(verdict, party), about);
        let (key, meta) = (&self.prepared.headers.key, &self.frame.meta);
        (decision.time, decision.packet_number, decision.eth_type) = (meta.time, meta.number, key.eth_type());
        decision.is_reply = party.is_some_and(|party| party.is_reply);
        decision.tcp_flags = self.packet_view().tcp().map_or(0, |segment| segment.flags);
        let unnamed =
            self.flow(verdict).filter(|_| decision.judgement.rule.is_none() && decision.judgement.origin.is_some());
        decision.flow = unnamed.map(|flow| self.pipeline.rules()[flow as usize].text.clone());
        decision.repeats_connections =
            scope.packets() > 0 && self.fate.sent && party.is_some_and(|party| party.is_spoken_for);
        let is_routine = |reason| matches!(reason, Reason::IngressPort | Reason::ReservedAddress);
        let is_astray = verdict.is_none() && matches!(self.fate.reason, Reason::Rule | Reason::NoRule);
        decision.is_refusal &= !is_astray && !decision.judgement.reason.is_some_and(is_routine);
        decision
    }

    fn judgement(&self, verdict: Option<Pronounced>, party: Option<Party>) -> Judgement {
        let flow = self.flow(verdict).map(|flow| &self.pipeline.rules()[flow as usize]);
        let unruled = || {
            let link = self.link();
            Link { sender: Whereabouts { port: Some(self.entrance()), ..link.sender }, ..link }
        };
        let Link { sender, receiver, vlan } = verdict.map_or_else(unruled, |verdict| verdict.link);
        let (client, server) =
            if party.is_some_and(|party| party.is_reply) { (receiver, sender) } else { (sender, receiver) };
        let (outcome, reason, detector) = self.outcome(verdict);
        Judgement {
            verdict: outcome,
            rule: verdict.and(flow).and_then(|flow| flow.ruling()?.rule.clone()),
            origin: flow.map(|flow| &flow.origin).filter(|origin| origin.line > 0).cloned(),
            epoch: self.pipeline.epoch,
            reason,
            detector,
            client,
            server,
            vlan,
        }
    }

    fn outcome(&self, verdict: Option<Pronounced>) -> (Outcome, Option<Reason>, Option<&'static str>) {
        match verdict {
            Some(Pronounced { outcome, reason, .. }) if self.fate.sent => (outcome, reason, None),
            _ if self.fate.reason == Reason::Discarded => {
                (Outcome::Deny, Some(Reason::Discarded), Some(self.fate.culprit))
            }
            Some(Pronounced { outcome: Outcome::Reject, .. }) => (Outcome::Reject, Some(self.fate.reason), None),
            _ => (Outcome::Deny, Some(self.fate.reason), None),
        }
    }

    fn flow(&self, verdict: Option<Pronounced>) -> Option<u32> {
        verdict.map(|verdict| verdict.flow).or(self.last_flow.filter(|_| self.fate.reason != Reason::NoRule))
    }

    fn party(&self) -> Option<Party> {
        let connections = &self.state.connections;
        let party = |slot, side, is_valid: bool| {
            let connection = connections.get(slot);
            let lasts = connection.is_committed() && self.state.tracks.on_approval != Some(slot);
            let is_spoken_for = is_valid && (self.fate.sent || lasts);
            Party { slot, side, is_reply: side != connection.initiator(), is_spoken_for }
        };
        if let Some(Settled { slot, side }) = self.recorder.settled() {
            return Some(party(slot, side, true));
        }
        let stays =
            || self.state.tracks.visits.iter().filter(|stay| self.state.tracks.enabled && stay.visit.slot.is_some());
        let committed = stays().find(|stay| stay.visit.slot.is_some_and(|slot| connections.get(slot).is_committed()));
        let stay = committed.or_else(|| stays().next())?;
        let is_valid = stay.visit.invalid.is_none() && !stay.visit.bad_checksum && stay.key.role != Role::Error;
        Some(party(stay.visit.slot?, stay.visit.side, is_valid))
    }

    fn tuple(&self, party: Option<Party>) -> Option<Tuple> {
        party.map(|party| self.state.connections.get(party.slot).original()).or_else(|| self.own_tuple())
    }

    /// For ARP it has the two addresses alone.
    fn own_tuple(&self) -> Option<Tuple> {
        let key = &self.prepared.headers.key;
        let [src, dst] = [Field::ArpSpa, Field::ArpTpa].map(|field| Address::from_v4(key.get(field) as u32));
        if key.eth_type() == ether::ARP {
            Some(Tuple { src, dst, ..Tuple::default() })
        } else {
            self.packet_view().tuple()
        }
    }

    fn link(&self) -> Link {
        let key = &self.prepared.headers.key;
        let (tag, out_port) = (key.get(Field::VlanTci) as u16, key.get(Field::OutPort) as u32);
        Link {
            sender: Whereabouts { mac: key.get(Field::EthSrc) as u64, port: Some(self.frame.meta.in_port) },
            receiver: Whereabouts {
                mac: key.get(Field::EthDst) as u64,
                port: one_port(out_port).filter(|_| self.flood == Flood::No),
            },
            vlan: (tag & VLAN_PRESENT != 0).then_some(key.vlan()),
        }
    }

    /// Grows with each copy that is sent.
    fn outputs(&self) -> usize {
        if R::MODE == Mode::Forward { self.outbox.len() } else { self.fate.sent.into() }
    }

    /// What `reject` sends is among the outputs too, so none counts under a verdict that refuses. Audit does not
    /// report a flood that would still get somewhere.
    fn note_delivery(&mut self) {
        let Some((mut latest, before)) = self.state.docket.latest else { return };
        if !(self.fate.sent && self.outputs() > before && latest.outcome.passes()) {
            return;
        }
        if R::MODE == Mode::Forward {
            latest.link.receiver.port = self.outbox.only_port_since(before).and_then(one_port);
        }
        if let Some(earlier) = self.state.docket.delivered {
            latest = if earlier.outcome == Outcome::Allow && earlier.copy != latest.copy { earlier } else { latest };
            latest.link.receiver.port = None;
        }
        self.state.docket.delivered = Some(latest);
    }
}

fn one_port(number: u32) -> Option<u32> {
    (number != 0 && number != port::FLOOD).then_some(number)
}
