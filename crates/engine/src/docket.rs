//! A worker's record of verdicts: those of the packet that is running, what audit has counted, and what is reported.

use std::sync::Arc;

use weir_wire::Tuple;
use weir_wire::numbers::ether;

use crate::drops::{Cause, Dropped, Drops};
use crate::fragments::Loss;
use crate::run::State;
use crate::{Decision, Event, Judgement, Outbox, Outcome, Pipeline, Reason, Scope, Side, Whereabouts, Worker};

/// Rules that judge a connection's packets differently would otherwise report each of them.
const MAX_CHANGES: u8 = 8;

/// A `verdict()` that a packet has met, with what the packet then was.
#[derive(Clone, Copy)]
pub struct Pronounced {
    pub flow: u32,
    pub outcome: Outcome,
    pub reason: Option<Reason>,
    /// The `out_port`, which tells the copies of a flood apart.
    pub copy: u32,
    pub link: Link,
}

#[derive(Clone, Copy)]
pub struct Link {
    pub sender: Whereabouts,
    pub receiver: Whereabouts,
    pub vlan: Option<u16>,
}

pub struct Docket {
    /// The running packet's last verdict, and how many parcels the outbox had before it.
    pub latest: Option<(Pronounced, usize)>,
    /// The last verdict under which a copy of it was sent.
    pub delivered: Option<Pronounced>,
    /// By flow, the packets on shortcuts and routes that it would drop. They are in no `Stats` yet.
    pub audited: Vec<u64>,
    pub drops: Drops,
}

/// A connection's judgement.
#[derive(Clone)]
pub struct Case {
    pub judgement: Judgement,
    /// Under the same rules.
    changes: u8,
    /// A reload has counted it as cut, and no packet has been judged since.
    pub is_cut: bool,
}

impl Docket {
    pub fn new() -> Self {
        Self { latest: None, delivered: None, audited: Vec::new(), drops: Drops::new() }
    }

    /// Each verdict that has let packets pass, with their number.
    pub fn audited<'a>(&'a self, pipeline: &'a Pipeline) -> impl Iterator<Item = (Option<Arc<str>>, Reason, u64)> {
        (0..self.audited.len() as u32).filter_map(|flow| self.audited_by(pipeline, flow))
    }

    pub fn take_audited(&mut self, pipeline: &Pipeline, flow: u32) -> Option<(Option<Arc<str>>, Reason, u64)> {
        let audited = self.audited_by(pipeline, flow);
        *self.audited.get_mut(flow as usize)? = 0;
        audited
    }

    fn audited_by(&self, pipeline: &Pipeline, flow: u32) -> Option<(Option<Arc<str>>, Reason, u64)> {
        let packets = *self.audited.get(flow as usize).filter(|&&packets| packets > 0)?;
        let ruling = pipeline.rules().get(flow)?.ruling()?;
        Some((ruling.rule.clone(), ruling.reason.unwrap_or(Reason::Rule), packets))
    }
}

impl State {
    /// Gives a connection the judgement that a packet from `side` has had. The scope is that of a report, if one is due.
    pub fn sentence(&mut self, slot: u32, side: Side, mut new: Judgement) -> Option<Scope> {
        let connection = self.connections.get_mut(slot);
        let is_reply = side != connection.initiator();
        let Some(Case { judgement: old, changes, is_cut }) = connection.case_mut() else {
            connection.set_case(Case { judgement: new, changes: 0, is_cut: false });
            return Some(Scope::Connection { is_first: true });
        };
        // Only an end's own packets show for certain where it is.
        if is_reply {
            (new.client, old.server) = (old.client, new.server);
        } else if old.server.port.is_some() {
            new.server = old.server;
        }
        // Flows often pass all replies by one rule, which says nothing of why the connection was let in.
        if is_reply && (new.epoch, new.verdict) == (old.epoch, old.verdict) && new.rule.is_none() {
            return None;
        }
        let is_changed = (new.verdict, &new.rule, new.reason) != (old.verdict, &old.rule, old.reason);
        *changes = if new.epoch == old.epoch { changes.saturating_add(is_changed.into()) } else { 0 };
        (*old, *is_cut) = (new, false);
        (is_changed && *changes <= MAX_CHANGES).then_some(Scope::Connection { is_first: false })
    }

    /// With all that is known of the connection, if there is one, and nothing of the packet.
    pub fn decision(
        &self,
        pipeline: &Pipeline,
        scope: Scope,
        judgement: Judgement,
        (tuple, slot): (Option<Tuple>, Option<u32>),
    ) -> Box<Decision> {
        let connection = slot.map(|slot| self.connections.get(slot));
        let wants_names = pipeline.needs.names && judgement.verdict != Outcome::Allow;
        let expired = |tuple: Tuple| self.switch.identities.expired(tuple.src, tuple.dst, self.now);
        Box::new(Decision {
            time: self.now,
            packet_number: 0,
            scope,
            tuple,
            eth_type: if tuple.is_some_and(|tuple| tuple.v6) { ether::IPV6 } else { ether::IPV4 },
            is_reply: false,
            tcp_flags: 0,
            repeats_connections: false,
            flow: None,
            connection: connection.filter(|one| one.is_committed()).map(|one| (one.flow_id(), one.phase())),
            facts: connection.and_then(|connection| connection.facts()).cloned().map(Box::new),
            expired: tuple.filter(|_| wants_names).map(expired).unwrap_or_default(),
            is_refusal: pipeline.needs.verdicts && judgement.verdict != Outcome::Allow,
            judgement,
        })
    }

    /// Counts and reports fragments that no rule has seen.
    pub fn lose(&mut self, pipeline: &Pipeline, losses: impl Iterator<Item = Loss>, events: &mut Vec<Event>) {
        for Loss { reason, fragments, tuple, in_port } in losses {
            self.stats.dropped.add(reason, fragments);
            if !self.switch.settings.decisions || fragments == 0 {
                continue;
            }
            let (epoch, verdict, reason, eth_type) = (pipeline.epoch, Outcome::Deny, Some(reason), 0);
            let cause =
                Cause { epoch, flow: None, verdict, reason, detector: None, in_port, eth_type, has_connection: false };
            let dropped =
                Dropped { cause, tuple: Some(tuple), source: tuple.src.bits(), packets: fragments, time: self.now };
            if let Some(novelty) = self.docket.drops.fold(&dropped, self.now) {
                let (client, server) = (Whereabouts { mac: 0, port: Some(in_port) }, Whereabouts::default());
                let (rule, origin, detector, vlan) = (None, None, None, None);
                let judgement = Judgement { verdict, rule, origin, epoch, reason, detector, client, server, vlan };
                let decision = self.decision(pipeline, Scope::Packets(fragments), judgement, (Some(tuple), None));
                self.docket.drops.report(novelty, decision, events);
            }
        }
    }
}

impl Worker {
    /// Reports the dropped packets that have been counted, without waiting for the end of their interval.
    pub fn summarise_drops(&mut self, outbox: &mut Outbox) {
        self.state.docket.drops.summarise(&mut outbox.events);
    }

    /// For a connection that is judged again without a packet, because a tier has those.
    pub(crate) fn retry(&mut self, slot: u32, side: Side, judgement: Judgement) {
        let state = &mut self.state;
        let scope = state.sentence(slot, side, judgement).filter(|_| state.switch.settings.decisions);
        let connection = state.connections.get(slot);
        if let (Some(scope), Some(judgement)) = (scope, connection.judgement().filter(|it| it.verdict.passes())) {
            let decision =
                state.decision(&self.pipeline, scope, judgement.clone(), (Some(connection.original()), Some(slot)));
            state.connections.events.push(Event::Decision(decision));
        }
    }
}
