//! What a controller tells people.

use serde_json::Value;
use weir_openflow::message::Alert;

use super::Controller;
use crate::Dpid;
use crate::events::SwitchChange;
use crate::session::Session;

/// Those that the rim has not taken. Further ones are lost.
const MAX_REPORTS: usize = 1 << 16;
/// The datapath ids outside the policy whose refusal is remembered.
const MAX_STRANGERS: usize = 32;

/// For the event log.
#[derive(Clone, Debug, PartialEq)]
pub enum Report {
    Alert(Dpid, Box<Alert>),
    /// An `event_type`, and what stands under `weir`.
    Event(&'static str, Value),
}

/// What has passed on one connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub packet_ins: u64,
    /// Packet-ins and packet-outs that were dropped, since the switch was behind, and messages too long to send.
    pub shed: u64,
    /// The flows and groups of programs that were added, replaced or removed.
    pub changes: u64,
    /// Updates and orders that the switch has not taken.
    pub refused: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SwitchStatus {
    /// None while it has no connection.
    pub address: Option<String>,
    pub software: Option<String>,
    pub is_weir: bool,
    /// It has confirmed the latest program.
    pub is_in_step: bool,
    /// Why it cannot be brought into step, or why its last connection has ended.
    pub trouble: Option<String>,
    /// Those of the program that it has.
    pub flows: usize,
    pub groups: usize,
    pub tally: Tally,
}

/// A switch that was turned away.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub address: String,
    pub cause: String,
    pub time: u64,
}

impl Controller {
    pub fn status(&self, switch: Dpid) -> SwitchStatus {
        let Some(session) = self.session_of(switch) else {
            return SwitchStatus { trouble: self.partings.get(&switch).cloned(), ..SwitchStatus::default() };
        };
        let reconciler = session.mastery().map(|mastery| &mastery.reconciler);
        let held = reconciler.and_then(|reconciler| reconciler.held());
        let is_in_step = self.term.as_ref().zip(reconciler).is_some_and(|(term, reconciler)| {
            let is_repaired = reconciler.busy_since().is_none() && reconciler.trouble().is_none();
            is_repaired && held.is_some() && reconciler.has_confirmed(term.latest_round(&self.fabric))
        });
        SwitchStatus {
            address: Some(session.caller.address.clone()),
            software: session.software(),
            is_weir: session.is_weir(),
            is_in_step,
            trouble: reconciler.and_then(|reconciler| reconciler.trouble()).map(str::to_owned),
            flows: held.map_or(0, |held| held.flows()),
            groups: held.map_or(0, |held| held.groups()),
            tally: session.tally,
        }
    }

    /// Whether every switch that is connected has its program.
    pub fn is_in_step(&self) -> bool {
        self.term.is_some() && self.seats.keys().all(|&switch| self.status(switch).is_in_step)
    }

    /// Whether every switch that is connected has the latest policy, or is known to refuse it.
    pub fn has_tried_policy(&self) -> bool {
        let Some(round) = self.term.as_ref().map(|term| term.policy_round(&self.fabric)) else { return true };
        let mut masteries = self.seats.keys().map(|&switch| self.session_of(switch).and_then(Session::mastery));
        masteries.all(|mastery| mastery.is_some_and(|mastery| mastery.reconciler.is_through(round)))
    }

    /// Unlike being in step, this does not end when a host or a link comes.
    pub fn switches_with_policy(&self) -> Vec<Dpid> {
        let round = self.term.as_ref().map_or(u64::MAX, |term| term.policy_round(&self.fabric));
        let mastery = |switch| self.session_of(switch).and_then(Session::mastery);
        let has_it = |&switch: &Dpid| mastery(switch).is_some_and(|mastery| mastery.reconciler.has_confirmed(round));
        self.seats.keys().copied().filter(has_it).collect()
    }

    /// The last for each datapath id.
    pub fn rejections(&self) -> impl Iterator<Item = (Dpid, &Rejection)> {
        self.rejections.iter().map(|(&dpid, rejection)| (dpid, rejection))
    }

    /// A switch that is turned away calls again and again, so only a new cause is reported.
    pub(super) fn reject(&mut self, dpid: Dpid, address: String, cause: String) {
        let strangers = self.rejections.iter().filter(|(dpid, _)| self.member(**dpid).is_none());
        let is_crowded = strangers.clone().count() >= MAX_STRANGERS && !self.rejections.contains_key(&dpid);
        if let Some((&oldest, _)) = strangers.min_by_key(|(_, rejection)| rejection.time).filter(|_| is_crowded) {
            self.rejections.remove(&oldest);
        }
        if self.rejections.get(&dpid).is_none_or(|last| last.cause != cause) && !is_crowded {
            self.report_switch(dpid, "refused", Some(&cause));
        }
        self.rejections.insert(dpid, Rejection { address, cause, time: self.now });
    }

    pub(super) fn report_switch(&mut self, dpid: Dpid, state: &str, cause: Option<&str>) {
        let switch = self.member(dpid).map(|member| &*member.name);
        self.report(Report::event(&SwitchChange { switch, dpid: format!("{dpid:016x}"), state, cause }));
    }

    pub fn report(&mut self, report: Report) {
        if self.reports.len() < MAX_REPORTS {
            self.reports.push(report);
        }
    }
}
