//! The interpreter: takes one packet through the tables.
//!
//! It is the only code that runs actions. A [`Recorder`] decides what for: forwarding, probing whether a fragment's
//! rules need its whole datagram, or tracing. The recorder is a type parameter, so forwarding pays for neither of the
//! others.

mod controller;
mod copies;
mod credit;
mod edit;
mod group;
mod inspect;
mod judge;
mod learn;
mod lists;
mod lookup;
mod moves;
mod neighbour;
mod output;
mod pickup;
mod prepared;
mod quarantine;
mod recorder;
pub mod reject;
mod router;
mod shortcut;
mod state;
mod study;
mod track;
mod uplink;
mod visits;

use weir_wire::{Flaw, Frame, Packet};

pub use credit::inspect_in_hindsight;
pub use lists::packet_out;
pub use prepared::{FirstLookup, Prepared};
pub use recorder::{Mode, Probe, Recorder};
pub use shortcut::{Settled, forward, only_connection};
pub use state::State;

use crate::cache::Cursor;
use crate::pipeline::Step;
use crate::{Action, Note, Outbox, Pipeline, Reason, Stats, Traffic, Verdict, port};
use controller::Acting;
use copies::Flood;
use recorder::Forward;
use reject::Refusals;
use visits::Tracks;

const MAX_LOOKUPS: u32 = 4096;
const MAX_DEPTH: u32 = 64;
const MAX_OUTPUTS: u16 = 4096;

/// Ends the packet's run at once. What was already sent stays sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Done,
    /// The packet is a fragment, and a rule or an action needs more than it has.
    NeedsDatagram,
    /// Ends only the copy that is running, if it is one. Its action set is still run.
    Exit,
    /// The same, without the action set.
    Dropped,
}

/// What became of a packet.
#[derive(Clone, Copy)]
pub struct Fate {
    pub sent: bool,
    pub needs_datagram: bool,
    /// Why it was not sent.
    pub reason: Reason,
    /// The security action that discarded it.
    pub culprit: &'static str,
    pub weight: Traffic,
}

impl Fate {
    pub fn verdict(&self) -> Verdict {
        match self.reason {
            _ if self.needs_datagram => Verdict::Held,
            _ if self.sent => Verdict::Forwarded,
            Reason::Discarded => Verdict::Discarded(self.culprit),
            reason => Verdict::Dropped(reason),
        }
    }

    #[inline(always)]
    pub fn count(&self, stats: &mut Stats) {
        match self.reason {
            _ if self.sent => stats.forwarded += self.weight.packets,
            Reason::Discarded => stats.dropped.add_discarded(self.culprit, self.weight.packets),
            reason => stats.dropped.add(reason, self.weight.packets),
        }
    }
}

/// A packet to run.
pub struct Job<'a, 'buffer> {
    pub frame: &'a mut Frame<'buffer>,
    pub prepared: &'a mut Prepared,
    /// The frame's position in the caller's batch. A reassembled datagram has none.
    pub position: Option<u32>,
}

pub struct Run<'a, 'buffer, R> {
    pipeline: &'a Pipeline,
    state: &'a mut State,
    outbox: &'a mut Outbox,
    recorder: &'a mut R,
    frame: &'a mut Frame<'buffer>,
    prepared: &'a mut Prepared,
    position: Option<u32>,
    lookups: u32,
    depth: u32,
    /// The open cache entry, and the depth at which it was opened.
    cursor: Cursor,
    cursor_depth: u32,
    /// The packet's number among those that security actions have seen, or 0.
    serial: u64,
    /// Why `ct()` last found the packet invalid.
    invalid: Option<Reason>,
    flood: Flood,
    /// The link header with which it came is in [`State::refusals`].
    has_kept_link: bool,
    is_answered: bool,
    /// How many values it has on [`State::stack`].
    stacked: u16,
    /// The rule that it met last, or whose security action has stopped it.
    last_flow: Option<u32>,
    acting: Acting,
    /// Those after the first.
    outputs: u16,
    fate: Fate,
}

impl<'a, 'buffer, R: Recorder> Run<'a, 'buffer, R> {
    #[inline(always)]
    fn new(
        pipeline: &'a Pipeline,
        state: &'a mut State,
        outbox: &'a mut Outbox,
        recorder: &'a mut R,
        Job { frame, prepared, position }: Job<'a, 'buffer>,
    ) -> Self {
        let (packets, bytes) = Packet::new(frame, &prepared.headers).weight();
        let weight = Traffic { packets, bytes };
        Self {
            pipeline,
            state,
            outbox,
            recorder,
            frame,
            prepared,
            position,
            lookups: 0,
            depth: 0,
            cursor: Cursor::default(),
            cursor_depth: 0,
            serial: 0,
            invalid: None,
            flood: Flood::No,
            has_kept_link: false,
            is_answered: false,
            stacked: 0,
            last_flow: None,
            acting: Acting::default(),
            outputs: 0,
            fate: Fate { sent: false, needs_datagram: false, reason: Reason::NoRule, culprit: "", weight },
        }
    }

    #[inline(always)]
    pub fn packet(
        pipeline: &'a Pipeline,
        state: &'a mut State,
        outbox: &'a mut Outbox,
        recorder: &'a mut R,
        job: Job<'a, 'buffer>,
    ) -> Fate {
        Self::whole(
            pipeline,
            state,
            outbox,
            recorder,
            job,
            #[inline(always)]
            |run| run.tables(0, true, None),
        )
    }

    /// Runs a packet from its first action, to which `start` leads, to its end.
    #[inline(always)]
    fn whole(
        pipeline: &'a Pipeline,
        state: &'a mut State,
        outbox: &'a mut Outbox,
        recorder: &'a mut R,
        job: Job<'a, 'buffer>,
        start: impl FnOnce(&mut Self) -> Result<(), Stop>,
    ) -> Fate {
        let mut run = Self::new(pipeline, state, outbox, recorder, job);
        let tracking = run.state.tracks.enabled && R::MODE != Mode::Probe;
        if tracking {
            run.begin_tracking();
        }
        let outcome = start(&mut run);
        if outcome.is_err() || !run.state.action_set.is_empty() {
            run.fate.needs_datagram = run.conclude(outcome, 0) == Err(Stop::NeedsDatagram);
        }
        let is_curious = R::MODE == Mode::Trace || R::IS_WITNESS;
        if !run.fate.sent && (pipeline.needs.verdicts || is_curious || run.state.switch.settings.decisions) {
            run.adjourn();
        }
        if tracking {
            run.end_tracking();
        }
        if pipeline.needs.verdicts && run.fate.sent {
            run.adjourn();
        }
        if let (Reason::Rule | Reason::NoRule, Some(invalid)) = (run.fate.reason, run.invalid) {
            run.fate.reason = invalid;
        }
        run.fate
    }

    /// Runs the rule that matches in a table, and whatever it leads to. `last` says that no action is left after that.
    /// `found` is the result of the first lookup, if that has been made.
    #[inline(always)]
    fn tables(&mut self, mut table: u8, last: bool, mut found: Option<Option<u32>>) -> Result<(), Stop> {
        let pipeline = self.pipeline;
        'lookups: while let Some(rule) = if let Some(found) = found.take() { found } else { self.lookup(table)? } {
            self.acting = Acting { rule: Some(rule), is_deferred: false };
            let mut steps = pipeline.rules().program(rule).iter();
            while let Some(step) = steps.next() {
                let ends_rule = steps.len() == 0;
                match step {
                    Step::Act(Action::Output(port)) => self.output(*port),
                    Step::Act(Action::Resubmit(next)) if ends_rule => {
                        table = *next;
                        continue 'lookups;
                    }
                    Step::Act(Action::Resubmit(next)) => {
                        self.nested(*next, false)?;
                        self.recorder.note(|| Note::Resumed { rule });
                    }
                    Step::Act(Action::Normal(normal)) => {
                        if self.switch(*normal, ends_rule && last)? {
                            table = normal.table;
                            continue 'lookups;
                        } else if !ends_rule {
                            self.recorder.note(|| Note::Resumed { rule });
                        }
                    }
                    Step::Act(Action::Ct(ct)) => {
                        self.cursor = Cursor::default();
                        self.track(ct)?;
                        match ct.table {
                            Some(next) if ends_rule && last => {
                                table = next;
                                continue 'lookups;
                            }
                            Some(next) if ends_rule => self.fork(next)?,
                            Some(next) => {
                                self.fork(next)?;
                                self.recorder.note(|| Note::Resumed { rule });
                            }
                            None => {}
                        }
                        self.prepared.headers.key.clear_tracking();
                    }
                    Step::Act(Action::Group(id)) => {
                        self.group(*id, ends_rule && last)?;
                        if !ends_rule {
                            self.recorder.note(|| Note::Resumed { rule });
                        }
                    }
                    Step::Act(Action::Verdict(ruling)) => self.pronounce(rule, ruling),
                    Step::Inspect(inspection) => self.inspect(inspection)?,
                    Step::Act(action) => {
                        if !self.edit(action)? {
                            self.recorder.cut_short();
                            break;
                        }
                    }
                }
            }
            return Ok(());
        }
        if R::MODE == Mode::Forward {
            self.state.table_counters[usize::from(table)].lookups += self.fate.weight.packets;
        }
        if last {
            self.clear_actions();
        }
        Ok(())
    }

    #[inline(always)]
    fn nested(&mut self, table: u8, last: bool) -> Result<(), Stop> {
        self.nested_with(table, last, None)
    }

    #[inline(never)]
    fn nested_with(&mut self, table: u8, last: bool, found: Option<Option<u32>>) -> Result<(), Stop> {
        if self.depth == MAX_DEPTH {
            return Err(self.stop(Reason::TooManyLookups));
        }
        self.depth += 1;
        let acting = self.acting;
        self.tables(table, last, found)?;
        self.acting = acting;
        // An entry knows only what follows from the table at which it was opened.
        if self.cursor_depth == self.depth {
            self.cursor = Cursor::default();
        }
        self.depth -= 1;
        Ok(())
    }

    fn stop(&mut self, reason: Reason) -> Stop {
        self.fate.reason = reason;
        Stop::Done
    }

    /// Stops a packet that lacks something that a rule or an action needs.
    #[cold]
    fn stop_for(&mut self, flaw: Flaw) -> Stop {
        self.fate.reason = self.reason_for(flaw);
        if flaw.is_fragment() { Stop::NeedsDatagram } else { Stop::Done }
    }

    fn reason_for(&self, flaw: Flaw) -> Reason {
        if self.frame.meta.missing > 0 && flaw != Flaw::HeaderChain { Reason::Truncated } else { flaw.into() }
    }

    #[inline(always)]
    fn flaw(&self) -> Option<Flaw> {
        self.prepared.headers.layout.flaw.filter(|_| self.recorder.settled().is_none())
    }

    /// The port by which the packet came to the switch, also while it is [in a built-in function](weir_wire::Meta::for_built_in).
    fn entrance(&self) -> u32 {
        let meta = &self.frame.meta;
        if port::is_built_in(meta.in_port) { meta.queue } else { meta.in_port }
    }

    #[inline(always)]
    fn packet_view(&self) -> Packet<'_> {
        Packet::new(self.frame, &self.prepared.headers)
    }
}
