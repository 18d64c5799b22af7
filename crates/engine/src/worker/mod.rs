//! One thread's share of the switch: how it is set up, what it does as time passes, and what it can be asked.

mod batch;

use std::any::Any;
use std::sync::Arc;

use crate::balance::Lanes;
use crate::connections::Connections;
use crate::fragments::Fragments;
use crate::run::{Prepared, State};
use crate::security::{Meter, Reading};
use crate::shortcuts::Shortcuts;
use crate::tap::Taps;
use crate::{Flow, NEVER, Outbox, Pipeline, Ports, Stats, Switch, TableCounters, Traffic};

/// The number of frames that are worked on together. A longer batch is taken in parts of this size.
pub const BATCH: usize = 64;

pub struct Worker {
    pub(crate) pipeline: Arc<Pipeline>,
    pub(crate) state: State,
    pub(crate) lanes: Lanes,
    pub(crate) taps: Taps,
    prepared: Box<[Prepared]>,
    fragments: Fragments,
    pub(crate) shortcuts: Shortcuts,
    /// Other workers exist, and packets must go to the one that has their connection.
    steers: bool,
    /// Packets of settled connections are reported, for the sake of a faster tier.
    lends: bool,
    /// Packets are shown to the identities.
    identifies: bool,
    /// Something wants more of packets than their forwarding.
    is_watched: bool,
    /// For traces, and empty between them.
    pub(crate) scratch: Option<Connections>,
}

impl Worker {
    /// `index` is below the switch's number of workers. Every port exists until [`Worker::set_ports`].
    pub fn new(switch: &Arc<Switch>, index: usize, pipeline: Arc<Pipeline>) -> Self {
        let state = State::new(switch, index);
        let prepared = vec![Prepared::default(); BATCH].into();
        let (fragments, shortcuts) = (Fragments::default(), Shortcuts::new());
        let mut worker = Self {
            pipeline: pipeline.clone(),
            state,
            lanes: Lanes::default(),
            taps: Taps::default(),
            prepared,
            fragments,
            shortcuts,
            steers: false,
            lends: false,
            identifies: false,
            is_watched: false,
            scratch: None,
        };
        worker.install(pipeline);
        worker
    }

    pub(crate) fn configure_tracking(&mut self) {
        let (State { tracks, switch, connections, .. }, needs) = (&mut self.state, self.pipeline.needs);
        self.lends = connections.lending.tier.is_some();
        let wants_connections = self.lends || switch.settings.meter;
        tracks.observing = needs.observation || switch.settings.track || wants_connections && !needs.connections;
        tracks.enabled = needs.connections || tracks.observing;
        tracks.ignores_checksums = switch.settings.ignore_checksums;
        tracks.studying = needs.facts || switch.settings.study;
        connections.set_learning(tracks.studying.then(|| self.pipeline.learning.clone()));
        self.identifies = needs.names || switch.settings.study || switch.settings.identify;
        self.is_watched = wants_connections || self.identifies || !self.taps.is_empty();
        self.steers = tracks.enabled && switch.settings.workers > 1;
    }

    pub fn pipeline(&self) -> &Arc<Pipeline> {
        &self.pipeline
    }

    pub fn set_ports(&mut self, mut ports: Ports) {
        if let Ports::Only(numbers) = &mut ports {
            numbers.sort_unstable();
            numbers.dedup();
        }
        self.state.ports = ports;
        // A bucket may watch a port that has come or gone.
        self.shortcuts.reset(&mut self.state.connections);
    }

    /// Tells groups whether a port has a link. Routes must be made again afterwards.
    pub fn set_link(&mut self, port: u32, is_up: bool) {
        if self.state.conditions.set_down(port, !is_up) {
            self.shortcuts.reset(&mut self.state.connections);
        }
    }

    /// Says whether packets from a port may go to the controllers.
    pub fn allow_packet_ins(&mut self, port: u32, are_allowed: bool) {
        self.state.conditions.set_muted(port, !are_allowed);
    }

    /// Moves the clock on without a packet, and does what is due. Much may be due at once; then the next deadline is
    /// not later than `now`.
    pub fn advance(&mut self, now: u64, outbox: &mut Outbox) {
        let state = &mut self.state;
        state.now = state.now.max(now);
        if state.now >= state.inspectors.deadline() {
            state.inspectors.tick(state.now, &state.connections);
        }
        if state.now >= state.clock.deadline && state.clock.advance(&self.pipeline.timetable, state.now) {
            self.shortcuts.reset(&mut state.connections);
        }
        if state.now >= state.folder.deadline() {
            state.folder.summarise(state.now, &mut outbox.events);
        }
        if state.now >= state.docket.drops.deadline() {
            state.docket.drops.summarise(&mut outbox.events);
        }
        state.lose(&self.pipeline, self.fragments.expire(state.now), &mut outbox.events);
        if state.now >= state.patience {
            state.give_up_waiting(&self.pipeline, state.now, &mut outbox.events);
        }
        state.connections.expire(state.now);
        outbox.events.append(&mut state.connections.events);
    }

    /// Says how far the time of day is ahead of the engine's time, which is never set.
    pub fn set_clock_lead(&mut self, lead: i64) {
        self.state.clock.set_lead(lead);
    }

    /// Changes when the time of the week makes a difference to some rule. Every route must then be made again.
    pub fn era(&self) -> u64 {
        self.state.clock.era
    }

    /// When [`Worker::advance`] has something to do, or [`NEVER`].
    pub fn next_deadline(&self) -> u64 {
        let state = &self.state;
        state
            .connections
            .deadline()
            .min(state.inspectors.deadline())
            .min(state.folder.deadline())
            .min(state.clock.deadline)
            .min(state.docket.drops.deadline())
            .min(state.patience)
            .min(self.fragments.deadline())
    }

    /// Drops the fragments that still wait, writes the last summaries, and ends every connection that is not held. That can be many
    /// events, so it stops after some thousands: call it until it returns true, and take the events in between.
    pub fn finish(&mut self, outbox: &mut Outbox) -> bool {
        self.taps.end();
        let state = &mut self.state;
        state.give_up_waiting(&self.pipeline, NEVER, &mut outbox.events);
        state.lose(&self.pipeline, self.fragments.expire(NEVER - 1), &mut outbox.events);
        state.docket.drops.summarise(&mut outbox.events);
        state.folder.summarise(state.now, &mut outbox.events);
        let finished = state.connections.remove_some();
        outbox.events.append(&mut state.connections.events);
        finished
    }

    pub fn stats(&self) -> Stats {
        let State { connections, cache, docket, .. } = &self.state;
        let mut stats = self.state.stats.clone();
        docket.audited(&self.pipeline).for_each(|(rule, reason, packets)| stats.add_would_drop(rule, reason, packets));
        Stats {
            connections: connections.opened,
            open_connections: connections.len() as u64,
            evicted_connections: connections.evicted,
            held_fragments: self.fragments.held(),
            cache_hits: cache.hits,
            cache_misses: cache.misses,
            ..stats
        }
    }

    /// What the pipeline's [rules](Pipeline::rules) have matched on this worker, by number.
    pub fn rule_counters(&self) -> &[Traffic] {
        &self.state.rule_counters
    }

    /// By table. They are summed from the counters of all rules, so that packets pay only for a miss.
    pub fn table_counters(&self) -> Vec<TableCounters> {
        let mut tables = self.state.table_counters.to_vec();
        for (number, rule) in self.pipeline.rules().numbered() {
            tables[usize::from(rule.table)].retire(self.state.rule_counters[number as usize].packets);
        }
        tables
    }

    /// For one of the pipeline's [meters](Pipeline::meters). Every worker gives the reading of the whole switch.
    pub fn read(&mut self, meter: &Meter) -> Option<Reading> {
        self.state.inspectors.read(&self.pipeline.clusters, meter, self.state.now)
    }

    /// Shows an envoy to the detector of each cluster that has an id and counts. One worker does it for all.
    pub fn confer(&mut self, envoy: &mut dyn Any) {
        self.state.inspectors.confer(&self.pipeline.clusters, envoy);
    }

    /// The connections in up to `limit` places of the table from `start` on, and where to go on if there are more.
    pub fn connections(&self, start: usize, limit: usize) -> (Vec<Flow>, Option<usize>) {
        self.state.connections.page(start, limit, self.state.now)
    }
}
