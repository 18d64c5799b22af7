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
mod quarantine;
pub mod reject;
mod router;
mod shortcut;
mod study;
mod track;
mod uplink;

use std::sync::Arc;

use weir_facts::Condition;
use weir_wire::{Flaw, Frame, Headers, Packet, Tuple};

pub use credit::inspect_in_hindsight;
pub use lists::packet_out;
pub use reject::Refusals;
pub use shortcut::{Settled, forward, only_connection};
pub use track::Tracks;

use crate::action_set::ActionSet;
use crate::cache::{Cache, Cursor};
use crate::clock::Clock;
use crate::connections::{Connections, Key, Role};
use crate::docket::Docket;
use crate::folding::Folder;
use crate::journal::Journal;
use crate::learning::Stations;
use crate::neighbours::Waiter;
use crate::petitions::Petitions;
use crate::pipeline::Step;
use crate::security::{Findings, Inspectors};
use crate::upcall::Conditions;
use crate::uplinks::Uplink;
use crate::{Action, Judgement, Note, Outbox, Pipeline, Ports, Reason, Stats, Switch, TableCounters, Traffic, port};

use controller::Acting;
use copies::Flood;

const MAX_LOOKUPS: u32 = 4096;
const MAX_DEPTH: u32 = 64;
const MAX_OUTPUTS: u16 = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Forward,
    /// Changes nothing but the frame, which is a copy.
    Probe,
    /// Changes nothing but the frame and a scratch table of connections.
    Trace,
}

pub trait Recorder {
    const MODE: Mode;
    /// The packet stands for others that have been forwarded already.
    const IN_HINDSIGHT: bool = false;
    /// It is told the judgement of a packet that is forwarded for real.
    const IS_WITNESS: bool = false;

    #[inline(always)]
    fn note(&mut self, _note: impl FnOnce() -> Note) {}

    /// Called with what each lookup finds.
    #[inline(always)]
    fn met(&mut self, _table: u8, _rule: Option<u32>) {}

    /// Called with the place in its group of each bucket that is run.
    #[inline(always)]
    fn chose(&mut self, _bucket: u32) {}

    #[inline(always)]
    fn sent(&mut self, _port: u32) {}

    /// Called in a trace and for a witness, unless the packet is sent without a verdict.
    fn judged(&mut self, _judgement: Judgement) {}

    /// Called if any action of a rule that was met is not run, or a like packet might go another way.
    #[inline(always)]
    fn cut_short(&mut self) {}

    /// Called with each value that goes from a field to a port, or to a field that [has an effect](crate::slices::has_effect),
    /// and with each choice of a link.
    #[inline(always)]
    fn took(&mut self, _value: u128) {}

    /// Called with the sender and the receiver, when either form of `normal` looks them up.
    #[inline(always)]
    fn switched(&mut self, _stations: Stations) {}

    /// Called when `normal(table)` takes the packet itself to one port, with the VLAN in which it has looked.
    #[inline(always)]
    fn crossed(&mut self, _port: u32, _vlan: u16) {}

    /// The packet's connection, if the packet is on a shortcut.
    #[inline(always)]
    fn settled(&self) -> Option<Settled> {
        None
    }

    /// Called before a tuple is looked up.
    #[inline(always)]
    fn prepare(&mut self, _connections: &mut Connections, _tuple: &Tuple, _zone: u16) {}

    /// A `ct_state` to use in place of what tracking says.
    #[inline(always)]
    fn assumed_state(&self) -> Option<u8> {
        None
    }

    /// The port at which `normal` is taken to find every receiver.
    #[inline(always)]
    fn assumed_out_port(&self) -> Option<u32> {
        None
    }

    /// What every `clock()` is taken to read.
    #[inline(always)]
    fn assumed_minute(&self) -> Option<u16> {
        None
    }

    /// Facts that every connection is taken to have.
    #[inline(always)]
    fn assumed_facts(&self) -> &[Condition] {
        &[]
    }
}

struct Forward;

impl Recorder for Forward {
    const MODE: Mode = Mode::Forward;
}

pub struct Probe;

impl Recorder for Probe {
    const MODE: Mode = Mode::Probe;
}

/// What packets change in a worker.
pub struct State {
    pub switch: Arc<Switch>,
    pub worker: usize,
    pub ports: Ports,
    pub conditions: Conditions,
    /// Empty between packets.
    pub action_set: ActionSet,
    pub now: u64,
    /// Counts the packets that security actions have seen.
    pub serial: u64,
    pub cache: Cache,
    pub journal: Journal,
    pub clock: Clock,
    pub refusals: Refusals,
    pub petitions: Box<Petitions>,
    /// Only as much of it is valid as the running packet has pushed.
    pub stack: Vec<u128>,
    pub connections: Connections,
    pub tracks: Tracks,
    pub inspectors: Inspectors,
    pub findings: Findings,
    pub folder: Folder,
    pub docket: Docket,
    pub rule_counters: Vec<Traffic>,
    /// What the counters of the rules do not tell: the misses, and what rules that are gone have matched.
    pub table_counters: Box<[TableCounters; 256]>,
    pub stats: Stats,
    /// Frames whose next hop has answered, to be run again.
    pub released: Vec<Waiter>,
    /// When a frame that waits for its next hop is to be given up.
    pub patience: u64,
    /// Those that are usable, if anybody watches them.
    pub uplinks: Option<Arc<[Uplink]>>,
}

/// What is worked out for a whole batch before any of its packets runs.
#[derive(Clone, Default)]
#[repr(C, align(64))]
pub struct Prepared {
    /// Where the packet is tracked, with the hash of that tuple. Filled in only if the pipeline has connections.
    pub key: Key,
    pub hash: u64,
    /// The slot in which its connection most likely is.
    pub candidate: Option<u32>,
    /// Why there is no key.
    pub keyless: Option<Reason>,
    pub first_lookup: FirstLookup,
    pub headers: Headers,
}

impl AsRef<[u64]> for Prepared {
    fn as_ref(&self) -> &[u64] {
        self.headers.key.words()
    }
}

impl Prepared {
    #[inline(always)]
    pub fn find_key(&mut self, frame: &Frame, connections: &Connections) {
        // Apart from the rest, the usual tuple stays in registers until it is hashed.
        match Packet::new(frame, &self.headers).tuple() {
            Some(tuple) if self.headers.layout.flaw.is_none() && !tuple.is_icmp() => {
                (self.hash, self.keyless) = (connections.hash(&tuple), None);
                self.key = Key { tuple, role: Role::Plain };
            }
            _ => self.find_any_key(frame, connections),
        }
    }

    #[inline(never)]
    fn find_any_key(&mut self, frame: &Frame, connections: &Connections) {
        match Key::of(&Packet::new(frame, &self.headers)) {
            Ok(key) => (self.key, self.hash, self.keyless) = (key, connections.hash(&key.tuple), None),
            Err(reason) => self.keyless = Some(reason),
        }
    }
}

/// What the batch already knows of a packet's lookup in the first table.
#[derive(Clone, Copy, Default)]
pub enum FirstLookup {
    #[default]
    Unknown,
    CacheHash(u64),
    Found(Option<u32>),
}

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
