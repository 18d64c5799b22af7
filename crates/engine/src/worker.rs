//! One thread's share of the switch.
//!
//! A batch is gone through three times. The first pass parses each frame, and starts loading the index buckets and
//! cache entries that it will need. The second starts loading the connections that those buckets name. The third runs
//! the packets one by one, in order, so the result does not depend on where batches begin and end.

use std::any::Any;
use std::sync::Arc;

use weir_wire::{Frame, Meta, Packet};

use crate::balance::Lanes;
use crate::cache::Cache;
use crate::connections::Connections;
use crate::docket::Docket;
use crate::folding::Folder;
use crate::fragments::Fragments;
use crate::lessons::Lesson;
use crate::run::{self, FirstLookup, Job, Prepared, Probe, Run, State};
use crate::security::{Inspectors, Meter, Reading, Seat};
use crate::shortcuts::Shortcuts;
use crate::tap::Taps;
use crate::tier::Envelope;
use crate::{
    Action, Destination, Entrance, Flow, NEVER, Outbox, PacketOut, Pipeline, Ports, Reason, Stats, Switch,
    TableCounters, Traffic, port,
};

/// The number of frames that are worked on together. A longer batch is taken in parts of this size.
pub const BATCH: usize = 64;

pub struct Worker {
    pub(crate) index: usize,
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
        let state = State {
            switch: switch.clone(),
            worker: index,
            ports: Ports::Any,
            conditions: Default::default(),
            action_set: Default::default(),
            table_counters: Box::new([TableCounters::default(); 256]),
            now: 0,
            serial: 0,
            cache: Cache::new(switch.settings.caching),
            journal: Default::default(),
            clock: Default::default(),
            refusals: Default::default(),
            petitions: Default::default(),
            stack: Vec::new(),
            connections: Connections::new(switch.clone(), index),
            tracks: Default::default(),
            inspectors: Inspectors::new(Seat { worker: index, workers: switch.settings.workers }),
            findings: Default::default(),
            folder: Folder::new(),
            docket: Docket::new(),
            rule_counters: Vec::new(),
            stats: Stats::default(),
            released: Vec::new(),
            patience: NEVER,
            uplinks: None,
        };
        let prepared = vec![Prepared::default(); BATCH].into();
        let (fragments, shortcuts) = (Fragments::default(), Shortcuts::new());
        let mut worker = Self {
            index,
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

    /// Runs a packet that a controller sends, as [`Worker::process`] would a batch with no frames.
    pub fn send(&mut self, packet: &PacketOut, outbox: &mut Outbox) {
        outbox.clear_parcels();
        let (pipeline, meta) =
            (self.pipeline.clone(), Meta { time: self.state.now, in_port: packet.in_port, ..Meta::default() });
        if packet.actions == [Action::Output(port::TABLE)] {
            // Only this way can a fragment wait for the rest of its datagram.
            self.run_copy(&pipeline, &packet.frame, meta, outbox);
        } else {
            let (mut storage, prepared) = (Vec::new(), &mut Prepared::default());
            let frame = &mut Frame::copy_into(&mut storage, &packet.frame, meta);
            prepared.headers.parse(frame);
            prepared.find_key(frame, &self.state.connections);
            let job = Job { frame, prepared, position: None };
            run::packet_out(&pipeline, &mut self.state, outbox, job, &packet.actions).count(&mut self.state.stats);
        }
        self.end_batch(&pipeline, outbox);
    }

    /// Runs a batch. The outbox's parcels are replaced by those of this batch, and its events are added to.
    pub fn process(&mut self, frames: &mut [Frame], outbox: &mut Outbox) {
        outbox.clear_parcels();
        let mut prepared = std::mem::take(&mut self.prepared);
        let pipeline = self.pipeline.clone();
        for (part, frames) in frames.chunks_mut(BATCH).enumerate() {
            let prepared = &mut prepared[..frames.len()];
            self.state.cache.count_down(frames.len());
            if !self.lanes.prepare(&self.state, frames, prepared) {
                self.prepare(frames, prepared);
            }
            self.lanes.sample(&self.state, frames, prepared);
            let mut deadline = self.next_deadline();
            for (at, (frame, prepared)) in frames.iter_mut().zip(prepared).enumerate() {
                self.state.now = self.state.now.max(frame.meta.time);
                // A detector may have asked for a tick within this batch.
                if self.state.now >= deadline.min(self.state.inspectors.deadline()) {
                    self.advance(self.state.now, outbox);
                    // Work that is left over waits for the next batch.
                    deadline = self.next_deadline().max(self.state.now + 1);
                }
                let Meta { reassembled, tunnel, .. } = &frame.meta;
                let unusual = prepared.headers.layout.flaw.is_some() || reassembled.is_some() || tunnel.dst != 0;
                let job = Job { frame, prepared, position: Some((part * BATCH + at) as u32) };
                if unusual { self.run_unusual(&pipeline, job, outbox) } else { self.run(&pipeline, job, outbox) }
            }
        }
        self.prepared = prepared;
        self.end_batch(&pipeline, outbox);
    }

    #[inline(always)]
    fn end_batch(&mut self, pipeline: &Pipeline, outbox: &mut Outbox) {
        if !self.state.released.is_empty() {
            std::mem::take(&mut self.state.released)
                .iter()
                .for_each(|(bytes, meta)| self.run_copy(pipeline, bytes, *meta, outbox));
        }
        self.state.connections.share_visits();
        outbox.events.append(&mut self.state.connections.events);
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

    #[inline(never)]
    fn prepare(&self, frames: &[Frame], prepared: &mut [Prepared]) {
        let State { connections, tracks, .. } = &self.state;
        if !tracks.enabled {
            frames.iter().zip(&mut *prepared).for_each(|(frame, prepared)| prepared.headers.parse(frame));
            return self.prepare_first_lookups(prepared);
        }
        for (frame, prepared) in frames.iter().zip(&mut *prepared) {
            prepared.headers.parse(frame);
            prepared.find_key(frame, connections);
            connections.prefetch_index(prepared.hash, tracks.likely_zone(frame.meta.in_port));
        }
        let mut unknown = 0;
        for (frame, prepared) in frames.iter().zip(&mut *prepared) {
            prepared.candidate = connections.prefetch_connection(prepared.hash, tracks.likely_zone(frame.meta.in_port));
            prepared.first_lookup = FirstLookup::Unknown;
            unknown += usize::from(prepared.candidate.is_none());
        }
        // Packets of known connections mostly have shortcuts, and look nothing up.
        if unknown * 2 > prepared.len() {
            self.prepare_first_lookups(prepared);
        }
    }

    #[inline(always)]
    fn prepare_first_lookups(&self, prepared: &mut [Prepared]) {
        let (cache, stage, table) = (&self.state.cache, &self.pipeline.stages[0], &self.pipeline.tables[0]);
        if cache.serves(stage) && !cache.is_resting() {
            for Prepared { headers, first_lookup, .. } in prepared {
                let shape = stage.shape(&headers.key);
                let hash = cache.hash(shape, &headers.key);
                cache.prefetch(shape, hash);
                *first_lookup = FirstLookup::CacheHash(hash);
            }
        } else if stage.worth_caching {
            let found = &mut [None; BATCH][..prepared.len()];
            let is_done = table.search_many(prepared, found);
            for (one, found) in prepared.iter_mut().zip(found) {
                one.first_lookup = if is_done { FirstLookup::Found(*found) } else { FirstLookup::Unknown };
            }
        } else {
            for Prepared { headers, first_lookup, .. } in prepared {
                *first_lookup = FirstLookup::Found(table.search(&headers.key, self.pipeline.rules()));
            }
        }
    }

    #[inline(always)]
    fn run(&mut self, pipeline: &Pipeline, job: Job, outbox: &mut Outbox) {
        if self.steers && job.prepared.keyless.is_none() {
            let owner = self.state.switch.owners.of(&job.prepared.key.tuple);
            if owner != self.index {
                return self.hand_over(owner, job.frame, job.position, outbox);
            }
        }
        if self.is_watched {
            return self.run_watched(pipeline, job, outbox);
        }
        run::forward(pipeline, &mut self.shortcuts, &mut self.state, outbox, job);
    }

    /// Runs a packet of which a tier, the identities or a tap may want to hear.
    #[inline(never)]
    fn run_watched(&mut self, pipeline: &Pipeline, job: Job, outbox: &mut Outbox) {
        let before = if self.lends { self.before_sighting(&job) } else { None };
        let lesson = if self.identifies { Lesson::of(job.frame, &job.prepared.headers) } else { None };
        if self.state.switch.settings.meter {
            self.state.connections.entrance = Some(Entrance::of(job.frame, &job.prepared.headers));
        }
        let forwarded = self.state.stats.forwarded;
        let refused = self.state.connections.lending.is_blind.then(|| self.state.stats.dropped.refusals());
        let Job { frame, prepared, position } = job;
        if !self.taps.is_empty() && self.taps.want(frame.bytes()) {
            self.run_tapped(pipeline, Job { frame, prepared, position }, outbox);
        } else {
            run::forward(pipeline, &mut self.shortcuts, &mut self.state, outbox, Job { frame, prepared, position });
        }
        let was_forwarded = self.state.stats.forwarded > forwarded;
        // A built-in function may be shown what the rules are yet to refuse.
        if let Some(lesson) = lesson.filter(|_| !port::is_built_in(frame.meta.in_port)) {
            self.learn(&lesson, &Packet::new(frame, &prepared.headers), was_forwarded);
        }
        match before {
            Some((envelope, weight)) if was_forwarded => self.sight(prepared, envelope, weight),
            Some((envelope, _)) if refused.is_some_and(|before| self.state.stats.dropped.refusals() > before) => {
                self.report_refusal(frame, prepared, envelope)
            }
            _ => {}
        }
    }

    /// What the actions are about to change.
    #[inline(always)]
    fn before_sighting(&mut self, Job { frame, prepared, .. }: &Job) -> Option<(Envelope, Traffic)> {
        self.state.tracks.forget_visits();
        let (packets, bytes) = Packet::new(frame, &prepared.headers).weight();
        Some((Envelope::of(frame, &prepared.headers)?, Traffic { packets, bytes }))
    }

    #[inline(never)]
    fn run_unusual(&mut self, pipeline: &Pipeline, job: Job, outbox: &mut Outbox) {
        let is_fragment = job.prepared.headers.layout.flaw.is_some_and(|flaw| flaw.is_fragment());
        // Without a candidate there is no shortcut, which could not tell one tunnel from another.
        (job.prepared.first_lookup, job.prepared.candidate) = (FirstLookup::Unknown, None);
        job.frame.meta.tunnel.write_to(&mut job.prepared.headers.key);
        if let Some(whole) = job.frame.meta.reassembled {
            if is_fragment {
                return self.state.stats.dropped.add(Reason::FragmentInvalid, whole.fragments.get().into());
            }
            // Until `ct()` has had it, the datagram matches the rules that its first fragment would.
            job.prepared.headers.mark_reassembled();
        } else if is_fragment && self.needs_datagram(pipeline, &job, outbox) {
            return self.hold_fragment(pipeline, &job, outbox);
        }
        self.run(pipeline, job, outbox);
    }

    fn needs_datagram(&mut self, pipeline: &Pipeline, job: &Job, outbox: &mut Outbox) -> bool {
        let mut storage = Vec::new();
        let frame = &mut Frame::copy_into(&mut storage, job.frame.bytes(), job.frame.meta);
        let copy = Job { frame, prepared: &mut job.prepared.clone(), position: None };
        Run::packet(pipeline, &mut self.state, outbox, &mut Probe, copy).needs_datagram
    }

    fn hold_fragment(&mut self, pipeline: &Pipeline, job: &Job, outbox: &mut Outbox) {
        let packet = Packet::new(job.frame, &job.prepared.headers);
        let owner = packet.tuple().map_or(self.index, |tuple| self.state.switch.owners.of_fragments(&tuple));
        if owner != self.index {
            return self.hand_over(owner, job.frame, job.position, outbox);
        }
        let whole = self.fragments.add(&packet, self.state.now);
        self.state.lose(pipeline, self.fragments.take_losses(), &mut outbox.events);
        if let Some((bytes, meta)) = whole {
            self.run_copy(pipeline, &bytes, meta, outbox);
        }
    }

    /// Runs a frame that is not in the batch.
    fn run_copy(&mut self, pipeline: &Pipeline, bytes: &[u8], meta: Meta, outbox: &mut Outbox) {
        let (mut storage, prepared) = (Vec::new(), &mut Prepared::default());
        let frame = &mut Frame::copy_into(&mut storage, bytes, meta);
        prepared.headers.parse(frame);
        prepared.find_key(frame, &self.state.connections);
        self.run_unusual(pipeline, Job { frame, prepared, position: None }, outbox);
    }

    #[inline(never)]
    fn hand_over(&mut self, owner: usize, frame: &Frame, position: Option<u32>, outbox: &mut Outbox) {
        self.state.stats.handed_over += 1;
        outbox.hands_over = true;
        outbox.send(Destination::Worker(owner as u32), frame, position);
    }
}
