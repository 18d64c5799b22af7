//! Takes a packet of a settled connection along its [shortcut](crate::shortcuts).

use weir_wire::Packet;

use super::{Forward, Job, Mode, Prepared, Recorder, Run, State, Stop};
use crate::connections::{Arrival, Role};
use crate::journal::Answer;
use crate::learning::Link;
use crate::shortcuts::{Context, LEARNING, Op, Shortcut, Shortcuts, Way};
use crate::{Caching, Outbox, Pipeline, Reason, Side, Traffic};

/// A side that has sent fewer packets than this may never send enough to repay learning its way.
const PACKETS_TO_SETTLE: u64 = 4;

/// The connection of a packet that is on a shortcut, and has already updated it.
#[derive(Clone, Copy)]
pub struct Settled {
    pub slot: u32,
    pub side: Side,
}

impl Recorder for Settled {
    const MODE: Mode = Mode::Forward;

    #[inline(always)]
    fn settled(&self) -> Option<Settled> {
        Some(*self)
    }
}

/// Notes the way of a packet that is interpreted.
struct Learner {
    way: Way,
    complete: bool,
}

impl Recorder for Learner {
    const MODE: Mode = Mode::Forward;

    fn met(&mut self, table: u8, rule: Option<u32>) {
        self.complete &= self.way.meet(Answer::new(table, rule)).is_some();
    }

    fn chose(&mut self, bucket: u32) {
        self.complete &= self.way.meet(Answer::of_group(bucket)).is_some();
    }

    fn took(&mut self, value: u128) {
        self.complete &= self.way.take(value).is_some();
    }

    fn crossed(&mut self, port: u32, vlan: u16) {
        self.way.crossed = Some((port, vlan));
    }

    fn cut_short(&mut self) {
        self.complete = false;
    }
}

/// Runs a packet for real: by its shortcut if it has one, and else through the tables.
#[inline(always)]
pub fn forward(pipeline: &Pipeline, shortcuts: &mut Shortcuts, state: &mut State, outbox: &mut Outbox, job: Job) {
    if !state.tracks.enabled {
        return Run::packet(pipeline, state, outbox, &mut Forward, job).count(&mut state.stats);
    }
    if job.prepared.candidate.is_none_or(|slot| is_unsettled(state, slot)) {
        return interpret(pipeline, state, outbox, job);
    }
    let Some(mut settled) = known_connection(state, job.prepared, job.frame.meta.in_port) else {
        return interpret(pipeline, state, outbox, job);
    };
    let (headers, connection) = (&job.prepared.headers, state.connections.get(settled.slot));
    let context = Context::of(&headers.key, &pipeline.context_mask);
    let fits = |found: &&Shortcut| {
        found.is_for(&context)
            && found.crossing.as_ref().is_none_or(|crossing| crossing.holds_for(&headers.key, state, settled))
    };
    let Some(shortcut) = shortcuts.get(connection.shortcut(settled.side), pipeline).filter(fits) else {
        return learn(pipeline, shortcuts, state, outbox, job, settled);
    };
    let packet = Packet::new(job.frame, headers);
    let (packets, bytes) = packet.weight();
    let Prepared { key, hash, .. } = &*job.prepared;
    let arrival = Arrival { packet, key, hash: *hash, weight: Traffic { packets, bytes }, now: state.now };
    let is_stale = pipeline.needs.freshness
        && (pipeline.needs.names && connection.has_stale_names(&state.switch.identities)
            || pipeline.needs.hops && state.has_new_hop(settled, shortcut.is_routed));
    let sound = !is_stale && shortcut.admits(headers) && (state.tracks.ignores_checksums || packet.checksums_ok());
    if !sound || !state.connections.continue_with(settled.slot, settled.side, &arrival) {
        return interpret(pipeline, state, outbox, job);
    }
    state.cache.hits += 1;
    let mut run = Run::new(pipeline, state, outbox, &mut settled, job);
    let _ = run.follow(shortcut);
    if !run.fate.sent && run.state.switch.settings.decisions {
        run.report_settled(&shortcut.ops);
    }
    run.fate.count(&mut run.state.stats);
}

/// The connection of the packet that has just run, if it has exactly one. Visits must have been forgotten before.
pub fn only_connection(state: &State, prepared: &Prepared, in_port: u32) -> Option<Settled> {
    if !state.tracks.has_visits() {
        return known_connection(state, prepared, in_port);
    }
    state.tracks.only_visit().and_then(|visit| Some(Settled { slot: visit.slot?, side: visit.side }))
}

/// Whether the connection has no shortcut, and is too young or too near its end to get one. Most never get further.
#[inline(always)]
fn is_unsettled(state: &State, slot: u32) -> bool {
    let connection = state.connections.get(slot);
    let is_young = || Side::BOTH.into_iter().all(|side| connection.traffic(side).packets < PACKETS_TO_SETTLE);
    !connection.has_shortcuts()
        && state.switch.settings.caching == Caching::WhereFaster
        && (is_young() || connection.phase().is_over())
}

#[inline(always)]
fn known_connection(state: &State, prepared: &Prepared, in_port: u32) -> Option<Settled> {
    let slot = prepared.candidate.filter(|_| prepared.keyless.is_none() && prepared.key.role == Role::Plain)?;
    let zone = state.tracks.likely_zone(in_port);
    Some(Settled { slot, side: state.connections.get(slot).side_of(&prepared.key.tuple, zone)? })
}

#[inline(never)]
fn interpret(pipeline: &Pipeline, state: &mut State, outbox: &mut Outbox, job: Job) {
    Run::packet(pipeline, state, outbox, &mut Forward, job).count(&mut state.stats);
}

#[inline(never)]
fn learn(
    pipeline: &Pipeline,
    shortcuts: &mut Shortcuts,
    state: &mut State,
    outbox: &mut Outbox,
    job: Job,
    Settled { slot, side }: Settled,
) {
    shortcuts.renew_if_due(state.now, &mut state.connections);
    let connection = state.connections.get_mut(slot);
    let worth_it = match state.switch.settings.caching {
        _ if connection.shortcut(side) == shortcuts.no_room() => false,
        Caching::WhereFaster => connection.traffic(side).packets >= PACKETS_TO_SETTLE,
        caching => caching == Caching::Always,
    };
    if !worth_it || connection.is_under_study() || !Shortcuts::can_learn_from(&job.prepared.headers) {
        return interpret(pipeline, state, outbox, job);
    }
    // If the packet changes what rules see of the connection, the connection forgets this, and nothing is learned.
    connection.set_shortcut(side, LEARNING);
    let context = Context::of(&job.prepared.headers.key, &pipeline.context_mask);
    let mut learner = Learner { way: Way::new(context, connection.is_committed()), complete: true };
    Run::packet(pipeline, state, outbox, &mut learner, job).count(&mut state.stats);
    let visited = state.tracks.only_visit().is_some_and(|visit| (visit.slot, visit.side) == (Some(slot), side));
    let connection = state.connections.get_mut(slot);
    if learner.complete && visited && connection.shortcut(side) == LEARNING {
        let number = shortcuts.learn(&learner.way, pipeline, &state.journal, state.tracks.observing, state.now);
        connection.set_shortcut(side, number);
    }
}

impl Run<'_, '_, Settled> {
    #[inline(always)]
    fn follow(&mut self, shortcut: &Shortcut) -> Result<(), Stop> {
        let weight = self.fate.weight;
        for op in &shortcut.ops {
            match op {
                Op::Matched(met) => {
                    met.rules().for_each(|rule| self.state.rule_counters[rule as usize] += weight);
                    self.fate.reason = Reason::Rule;
                }
                Op::Output(port) => self.output(*port),
                Op::Learn(normal) => {
                    let (key, macs) = (&self.prepared.headers.key, &self.state.switch.macs);
                    let [sender, _] = macs.stations_for(Link::of(key), *normal);
                    sender.inspect(|&sender| macs.learn(sender, key.in_port(), self.state.now));
                }
                Op::Audited(rule) => {
                    self.state.docket.audited[*rule as usize] += weight.packets * u64::from(self.fate.sent)
                }
                Op::Missed(table) => {
                    self.state.table_counters[usize::from(*table)].lookups += weight.packets;
                    self.fate.reason = Reason::NoRule;
                }
                Op::Grouped(entry, bucket) => {
                    entry.counters.add(self.state.worker, bucket.map(usize::from), weight);
                    self.fate.reason = Reason::Rule;
                }
                Op::Concluded => self.fate.reason = Reason::Rule,
                Op::Translate => self.translate_settled(*self.recorder),
                Op::Edit(action) => _ = self.edit(action)?,
                Op::Inspect(inspection) => self.inspect(inspection)?,
            }
        }
        Ok(())
    }
}

impl<R: Recorder> Run<'_, '_, R> {
    #[inline(always)]
    pub(super) fn translate_settled(&mut self, Settled { slot, side }: Settled) {
        if let Some(to) = self.state.connections.get(slot).translation(side) {
            self.editor().translate(&to, None);
        }
    }
}
