//! The controller: its sessions with switches, and its parts while it is their master.
//!
//! Whoever drives it gives it each connection's bytes, calls [`Controller::advance`], and writes what has come out.
//! As a standby it only keeps its connections, in the role of a slave.

mod roster;
mod status;
mod term;
#[cfg(test)]
mod tests;
mod waiting;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use weir_engine::{NEVER, SECOND};
use weir_openflow::message::{Header, PacketIn, frame};
use weir_policy::Policy;
use weir_wire::Headers;

pub use self::status::{Rejection, Report, SwitchStatus, Tally};
use self::term::Term;
use crate::reconcile::Shelf;
use crate::session::{News, Session};
use crate::{Dpid, Event, Fabric, Heard, Jack, Packet, Part, Records, Revisions, Stored, TICK};

/// The packet-ins that one call takes, so that a switch that floods keeps the others waiting only so long.
const PACKETS_AT_A_TIME: usize = 64;

/// Makes the parts of a term.
pub type Parts = Box<dyn Fn() -> Vec<Box<dyn Part>> + Send>;
pub type NameCheck = Box<dyn Fn(&str) -> bool + Send>;

/// One connection. Numbers are never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SessionId(u64);

/// What is known of a connection before it has said anything.
#[derive(Default)]
pub struct Caller {
    /// For people.
    pub address: String,
    /// Whether its certificate has a switch's name. Without one, it may be any switch.
    pub is_certified_as: Option<NameCheck>,
}

pub struct Controller {
    name: String,
    parts: Parts,
    fabric: Fabric,
    term: Option<Term>,
    highest_generation: u64,
    now: u64,
    tick_at: u64,
    tidy_at: u64,

    sessions: BTreeMap<SessionId, Session>,
    last_session: u64,
    /// The sessions that have been admitted.
    seats: BTreeMap<Dpid, SessionId>,
    shelf: Shelf,

    /// Why the last session of each has ended.
    partings: BTreeMap<Dpid, String>,
    rejections: BTreeMap<Dpid, Rejection>,
    unsaved: BTreeSet<Dpid>,
    writes: BTreeMap<String, Option<Vec<u8>>>,
    reports: Vec<Report>,
}

impl Controller {
    /// It begins as a standby.
    pub fn new(name: &str, policy: Arc<Policy>) -> Self {
        Self::with_parts(name, policy, crate::parts::all)
    }

    pub fn with_parts(
        name: &str,
        policy: Arc<Policy>,
        parts: impl Fn() -> Vec<Box<dyn Part>> + Send + 'static,
    ) -> Self {
        let (term, highest_generation, now, tick_at, tidy_at, sessions, last_session) = Default::default();
        let (seats, shelf, partings, rejections, unsaved, writes, reports) = Default::default();
        Self {
            name: name.into(),
            parts: Box::new(parts),
            fabric: Fabric { policy, ..Fabric::default() },
            term,
            highest_generation,
            now,
            tick_at,
            tidy_at,
            sessions,
            last_session,
            seats,
            shelf,
            partings,
            rejections,
            unsaved,
            writes,
            reports,
        }
    }

    /// Begins a term, from what the last master has stored. Gives the keys of the damaged records, which are passed over.
    pub fn lead(&mut self, generation: u64, stored: &Stored, now: u64) -> Vec<String> {
        self.end_term();
        self.set_time(now);
        self.term = Some(Term::new(generation, (self.parts)()));
        let records = Records::of(stored);
        self.restore(&records);
        self.tell(&Event::Elected(&records));
        self.take_roles();
        records.damaged()
    }

    /// The switches keep what they have.
    pub fn step_down(&mut self, now: u64) {
        self.set_time(now);
        if self.term.is_some() {
            self.end_term();
            self.take_roles();
        }
    }

    /// The generation under which it leads. It steps down by itself when a switch shows that it has another master.
    pub fn term(&self) -> Option<u64> {
        self.term.as_ref().map(|term| term.generation)
    }

    /// The highest that a switch has shown. A term with a lower one would be refused.
    pub fn highest_generation(&self) -> u64 {
        self.highest_generation
    }

    pub fn set_policy(&mut self, policy: Arc<Policy>, now: u64) {
        self.set_time(now);
        self.fabric.policy = policy;
        self.fabric.revisions.policy += 1;
        self.review_members();
    }

    /// A standby's has only the policy.
    pub fn fabric(&self) -> &Fabric {
        &self.fabric
    }

    /// Its hello is in the output.
    pub fn connect(&mut self, caller: Caller, now: u64) -> SessionId {
        self.set_time(now);
        self.last_session += 1;
        self.sessions.insert(SessionId(self.last_session), Session::new(caller, self.now));
        SessionId(self.last_session)
    }

    pub fn disconnect(&mut self, id: SessionId, why: &str, now: u64) {
        self.set_time(now);
        self.end(id, why);
        self.sessions.remove(&id);
    }

    /// Acts on whole messages at the front of `bytes`, and gives their length. It may leave some for the next call.
    pub fn receive(&mut self, id: SessionId, bytes: &[u8], now: u64) -> usize {
        self.set_time(now);
        let (mut rest, mut packets) = (bytes, 0);
        while let Some(session) = self.sessions.get_mut(&id).filter(|session| session.ending.is_none()) {
            if let Err(refusal) = frame(rest) {
                session.end(format!("it does not speak OpenFlow: {refusal}"));
            } else if let Some((header, message)) = Header::of(rest).zip(frame(rest).ok().flatten())
                && packets < PACKETS_AT_A_TIME
            {
                rest = &rest[message.len()..];
                let (news, dpid) = (session.hear(header, message, &mut self.shelf, self.now), session.dpid);
                packets += usize::from(matches!(news, Some(News::Packet(_))));
                news.zip(dpid).into_iter().for_each(|(news, dpid)| self.act(id, dpid, news));
            } else {
                return bytes.len() - rest.len();
            }
        }
        self.end(id, "");
        bytes.len()
    }

    /// What is to be written to the switch. More may follow once that has been written.
    pub fn output(&self, id: SessionId) -> &[u8] {
        self.sessions.get(&id).map_or(&[], |session| session.channel.output())
    }

    pub fn written(&mut self, id: SessionId, bytes: usize) {
        if let Some(session) = self.sessions.get_mut(&id).filter(|_| bytes > 0) {
            session.channel.written(bytes);
            session.pump(self.now);
        }
    }

    /// Why the connection is to be closed.
    pub fn ending(&self, id: SessionId) -> Option<&str> {
        self.sessions.get(&id)?.ending.as_deref()
    }

    /// Whether it has said who it is, and so has been admitted or refused.
    pub fn is_introduced(&self, id: SessionId) -> bool {
        self.sessions.get(&id).is_some_and(Session::is_introduced)
    }

    /// Does what the time and the last input call for. It belongs before every look at the output.
    pub fn advance(&mut self, now: u64) {
        self.set_time(now);
        let now = self.now;
        if now >= self.tick_at {
            self.tick_at = now + TICK;
            self.sessions.values_mut().for_each(|session| session.keep_time(now));
            let ended = self.seats.values().filter(|id| self.ending(**id).is_some());
            Vec::from_iter(ended.copied()).into_iter().for_each(|id| self.end(id, ""));
            self.tell(&Event::Tick);
        }
        if now >= self.next_round_at() {
            self.write_programs();
        }
        self.sessions.values_mut().for_each(|session| session.pump(now));
        self.release();
        if now >= self.tidy_at {
            self.tidy_at = now + SECOND;
            self.shelf.tidy();
        }
    }

    pub fn next_deadline(&self) -> u64 {
        self.tick_at.min(self.next_round_at())
    }

    /// The records to write, or to remove.
    pub fn take_writes(&mut self) -> Vec<(String, Option<Vec<u8>>)> {
        let (switches, others) = (std::mem::take(&mut self.unsaved), std::mem::take(&mut self.writes));
        switches.into_iter().map(|dpid| self.record(dpid)).chain(others).collect()
    }

    pub fn take_reports(&mut self) -> Vec<Report> {
        std::mem::take(&mut self.reports)
    }

    fn act(&mut self, id: SessionId, dpid: Dpid, news: News) {
        let has_joined = self.fabric.is_connected(dpid);
        match news {
            News::Introduced => self.admit(id),
            News::Generation(generation) => self.see_generation(generation),
            News::Deposed(generation) => {
                self.see_generation(generation);
                self.report_switch(dpid, "taken_over", Some(&format!("its master has generation {generation}")));
                self.step_down(self.now);
            }
            News::Ready(fleeting) => self.join(dpid, &fleeting),
            News::Alert(alert) => {
                if !has_joined || self.tell(&Event::Alert(dpid, &alert)) == Heard::PassOn {
                    self.report(Report::Alert(dpid, alert));
                }
            }
            _ if !has_joined => {}
            News::PortChanged(port) => self.change_port(Jack { switch: dpid, port }),
            News::Packet(packet) => self.take_packet(dpid, &packet),
            News::FlowRemoved(flow) => _ = self.tell(&Event::FlowRemoved(dpid, &flow)),
            News::Reply(reply) => _ = self.tell(&Event::Reply(dpid, &reply)),
            News::Refused(error) => _ = self.tell(&Event::Refused(dpid, &error)),
            News::Note(note) => _ = self.tell(&Event::Note(dpid, &note)),
            News::Confirmed => self.term.iter_mut().for_each(|term| term.waiting.confirmed(dpid)),
            News::OutOfStep(cause) => self.report_switch(dpid, "out_of_step", Some(&cause)),
        }
    }

    fn take_packet(&mut self, switch: Dpid, PacketIn { table, matches, frame, .. }: &PacketIn) {
        let Some(port) = matches.in_port() else { return };
        let (from, headers) = (Jack { switch, port }, &Headers::of_bytes(frame));
        self.tell(&Event::Packet(Packet { from, table: *table, frame, headers }));
    }

    /// A reason that the session has already is the better one.
    fn end(&mut self, id: SessionId, why: &str) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        let cause = session.ending.get_or_insert_with(|| why.into()).clone();
        if let Some(dpid) = session.dpid.filter(|dpid| self.seats.get(dpid) == Some(&id)) {
            self.leave(dpid, &cause);
        }
    }

    fn end_term(&mut self) {
        let Fabric { policy, revisions: Revisions { policy: revision, .. }, .. } = std::mem::take(&mut self.fabric);
        self.fabric =
            Fabric { policy, revisions: Revisions { policy: revision, ..Revisions::default() }, ..Fabric::default() };
        (self.term, self.unsaved, self.writes) = Default::default();
    }

    fn take_roles(&mut self) {
        let (term, now) = (self.term(), self.now);
        for id in self.seats.values() {
            self.sessions.get_mut(id).into_iter().for_each(|session| session.take_role(term, now));
        }
    }

    /// Generations wrap around, which also leaves out the one that stands for none.
    fn see_generation(&mut self, generation: u64) {
        if generation.wrapping_sub(self.highest_generation).cast_signed() > 0 {
            self.highest_generation = generation;
        }
    }

    fn next_round_at(&self) -> u64 {
        self.term.as_ref().map_or(NEVER, |term| term.next_round_at(&self.fabric))
    }

    fn set_time(&mut self, now: u64) {
        self.now = self.now.max(now);
    }

    fn session_of(&self, switch: Dpid) -> Option<&Session> {
        self.sessions.get(self.seats.get(&switch)?)
    }

    fn session_mut(&mut self, switch: Dpid) -> Option<&mut Session> {
        self.sessions.get_mut(self.seats.get(&switch)?)
    }
}
