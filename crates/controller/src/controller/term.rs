//! The time in which a controller is the master: its parts, their orders, and the rounds that write the programs.

use std::any::Any;

use weir_engine::{NEVER, SECOND};
use weir_openflow::message::Body;

use super::waiting::{self, Letter, Waiting};
use super::{Controller, Report};
use crate::note::TooLong;
use crate::session::Session;
use crate::{Context, Dpid, Event, Fabric, Heard, Order, Part, Program, Revisions, Wait};

/// The pause after a round, for each page of each program. So rounds take only part of the time in a large fabric.
const PAUSE_FOR_A_PAGE: u64 = 400;
const MAX_PAUSE: u64 = SECOND / 4;

pub(super) struct Term {
    pub generation: u64,
    parts: Vec<Box<dyn Part>>,
    pub waiting: Waiting,
    /// The number of the last round, and the fabric that it was for. None if a part has asked for another.
    round: u64,
    written: Option<Revisions>,
    rested_at: u64,
    /// The revision of the last round's policy, and the first round that had it.
    policy: Option<(u64, u64)>,
}

impl Term {
    pub fn new(generation: u64, parts: Vec<Box<dyn Part>>) -> Self {
        Self { generation, parts, waiting: Waiting::default(), round: 0, written: None, rested_at: 0, policy: None }
    }

    /// That whose programs are for the fabric as it is now. It may be still to come.
    pub fn latest_round(&self, fabric: &Fabric) -> u64 {
        self.round + u64::from(self.written != Some(fabric.revisions))
    }

    /// The same for the policy alone.
    pub fn policy_round(&self, fabric: &Fabric) -> u64 {
        let written = self.policy.filter(|&(revision, _)| revision == fabric.revisions.policy);
        written.map_or(self.round + 1, |(_, round)| round)
    }

    pub fn next_round_at(&self, fabric: &Fabric) -> u64 {
        if self.latest_round(fabric) > self.round { self.rested_at } else { NEVER }
    }
}

impl Controller {
    /// None on a standby.
    pub fn part<T: Part>(&self) -> Option<&T> {
        self.term.as_ref()?.parts.iter().find_map(|part| (&**part as &dyn Any).downcast_ref())
    }

    /// Lets a part act outside any event. None on a standby.
    pub fn with_part<T: Part, R>(&mut self, now: u64, work: impl FnOnce(&mut T, &mut Context) -> R) -> Option<R> {
        self.set_time(now);
        self.with_parts_in(0, |parts, context| {
            let part = parts.iter_mut().find_map(|part| (&mut **part as &mut dyn Any).downcast_mut())?;
            Some(work(part, context))
        })?
    }

    pub(super) fn tell(&mut self, event: &Event) -> Heard {
        let is_taken = self.with_parts_in(0, |parts, context| {
            parts.iter_mut().any(|part| part.handle(event, context) == Heard::Taken)
        });
        if is_taken == Some(true) { Heard::Taken } else { Heard::PassOn }
    }

    pub(super) fn write_programs(&mut self) {
        let Some(round) = self.term.as_ref().map(|term| term.round + 1) else { return };
        self.with_parts_in(round, |parts, context| parts.iter_mut().for_each(|part| part.prepare(context)));
        let Some(term) = &mut self.term else { return };
        let (mut pages, mut faults, policy_round) = (0, Vec::new(), term.policy_round(&self.fabric));
        term.policy = Some((self.fabric.revisions.policy, policy_round));
        for (&dpid, id) in &self.seats {
            let mastery = self.sessions.get_mut(id).and_then(Session::as_master);
            let Some((mastery, ..)) = mastery.filter(|(mastery, ..)| mastery.has_joined) else { continue };
            let mut program = Program::default();
            term.parts.iter_mut().for_each(|part| part.write(&self.fabric, dpid, &mut program));
            pages += program.pages.len() as u64;
            mastery.reconciler.forgive_before(policy_round);
            faults.extend(mastery.reconciler.want(self.shelf.edition(program), round).map(|fault| (dpid, fault)));
        }
        (term.round, term.written) = (round, Some(self.fabric.revisions));
        term.rested_at = self.now + MAX_PAUSE.min(pages * PAUSE_FOR_A_PAGE);
        faults.into_iter().for_each(|(dpid, fault)| self.report_switch(dpid, "out_of_step", Some(&fault)));
    }

    /// Sends what has waited long enough, and the barriers for what still waits.
    pub(super) fn release(&mut self) {
        let Some(term) = &mut self.term else { return };
        let (sessions, now) = (&self.sessions, self.now);
        let is_through = |round| {
            let masteries = sessions.values().filter(|session| session.ending.is_none()).filter_map(Session::mastery);
            masteries.filter(|mastery| mastery.has_joined).all(|mastery| {
                let is_slow = mastery.reconciler.busy_since().is_some_and(|since| now >= since + waiting::PATIENCE);
                is_slow || mastery.reconciler.is_through(round)
            })
        };
        let (due, barriers) = (term.waiting.take_due(is_through, now), term.waiting.barriers());
        for Letter { to, body, round, .. } in due {
            let mastery = self.session_of(to).and_then(Session::mastery);
            // Sent through tables that are not ready for it, a frame would only come back.
            if !matches!(body, Body::PacketOut(_)) || mastery.is_some_and(|it| it.reconciler.has_confirmed(round)) {
                self.send(to, round, body);
            }
        }
        barriers.into_iter().for_each(|switch| self.send(switch, 0, Body::BarrierRequest));
    }

    /// What the parts send follows the changes of `round`, unless that is 0.
    fn with_parts_in<R>(
        &mut self,
        round: u64,
        work: impl FnOnce(&mut [Box<dyn Part>], &mut Context) -> R,
    ) -> Option<R> {
        let mut orders = Vec::new();
        let mut context = Context { fabric: &mut self.fabric, now: self.now, name: &self.name, orders: &mut orders };
        let term = self.term.as_mut()?;
        let outcome = work(&mut term.parts, &mut context);
        if orders.iter().any(|order| matches!(order, Order::Rewrite)) {
            term.written = None;
        }
        orders.into_iter().for_each(|order| self.obey(order, round));
        Some(outcome)
    }

    fn obey(&mut self, order: Order, round: u64) {
        match order {
            Order::Send(switch, body) => self.send(switch, round, body),
            Order::Tell(switch, note) if self.session_of(switch).is_some_and(Session::is_weir) => match note.bodies() {
                Ok(bodies) => bodies.into_iter().for_each(|body| self.send(switch, round, body)),
                Err(TooLong) => self.session_mut(switch).into_iter().for_each(|session| session.tally.shed += 1),
            },
            Order::SendAfter(wait, to, body) => {
                let (Some(term), fabric) = (&mut self.term, &self.fabric) else { return };
                let letter = Letter { to, body, round, since: self.now };
                match wait {
                    Wait::Programs => {
                        term.waiting.for_programs(Letter { round: round.max(term.latest_round(fabric)), ..letter });
                    }
                    Wait::Switches(mut switches) => {
                        switches.retain(|&dpid| fabric.is_connected(dpid));
                        term.waiting.for_switches(&switches, letter);
                    }
                }
            }
            Order::Store(key, record) => drop(self.writes.insert(key, record)),
            Order::Report(kind, about) => self.report(Report::Event(kind, about)),
            Order::Rewrite | Order::Tell(..) => {}
        }
    }

    fn send(&mut self, switch: Dpid, round: u64, body: Body) {
        let mastery = self.session_mut(switch).and_then(Session::as_master);
        if let Some((mastery, channel, tally)) = mastery.filter(|(mastery, ..)| mastery.has_joined) {
            mastery.order(round, body, channel, tally);
        }
    }
}
