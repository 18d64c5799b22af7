//! One thread's share of the switch.
//!
//! A batch is gone through three times. The first pass parses each frame, and starts loading the index buckets and
//! cache entries that it will need. The second starts loading the connections that those buckets name. The third runs
//! the packets one by one, in order, so the result does not depend on where batches begin and end.

use std::sync::Arc;

use weir_wire::numbers::frag;
use weir_wire::{Field, Frame, Packet};

use crate::cache::Cache;
use crate::connections::Connections;
use crate::folding::Folder;
use crate::fragments::Fragments;
use crate::run::{Fate, FirstLookup, Forward, Prepared, Probe, Run, State};
use crate::security::{Inspectors, Seat};
use crate::{Destination, Flow, NEVER, Outbox, Pipeline, Ports, Reason, Stats, Switch, Traffic};

/// The number of frames that are worked on together. A longer batch is taken in parts of this size.
pub const BATCH: usize = 64;

pub struct Worker {
    pub(crate) index: usize,
    pub(crate) pipeline: Arc<Pipeline>,
    pub(crate) state: State,
    prepared: Box<[Prepared]>,
    fragments: Fragments,
}

impl Worker {
    /// `index` is below the switch's number of workers. Every port exists until [`Worker::set_ports`].
    pub fn new(switch: &Arc<Switch>, index: usize, pipeline: Arc<Pipeline>) -> Self {
        let state = State {
            switch: switch.clone(),
            ports: Ports::Any,
            now: 0,
            serial: 0,
            cache: Cache::new(switch.settings.caching),
            connections: Connections::new(switch.clone(), index),
            tracks: Default::default(),
            inspectors: Inspectors::new(Seat { worker: index, workers: switch.settings.workers }),
            findings: Default::default(),
            folder: Folder::new(),
            rule_counters: Vec::new(),
            stats: Stats::default(),
        };
        let prepared = vec![Prepared::default(); BATCH].into();
        let mut worker = Self { index, pipeline: pipeline.clone(), state, prepared, fragments: Fragments::default() };
        worker.install(pipeline);
        worker
    }

    /// Every later packet meets the new rules. Connections stay. Returns the old pipeline, which is slow to drop if
    /// it is large.
    pub fn install(&mut self, pipeline: Arc<Pipeline>) -> Arc<Pipeline> {
        let state = &mut self.state;
        let old = std::mem::take(&mut state.rule_counters);
        state.rule_counters = match pipeline.ancestry.as_ref().filter(|(epoch, _)| *epoch == self.pipeline.epoch) {
            Some((_, numbers)) => {
                numbers.iter().map(|number| number.map_or_else(Traffic::default, |at| old[at as usize])).collect()
            }
            None => vec![Traffic::default(); pipeline.rules().len()],
        };
        state.cache.reset(2 * pipeline.stages.len());
        state.inspectors.install(&pipeline.clusters);
        state.tracks.observing = pipeline.needs.observation || state.switch.settings.track;
        state.tracks.enabled = pipeline.needs.connections || state.tracks.observing;
        std::mem::replace(&mut self.pipeline, pipeline)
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
    }

    /// Runs a batch. The outbox's parcels are replaced by those of this batch, and its events are added to.
    pub fn process(&mut self, frames: &mut [Frame], outbox: &mut Outbox) {
        outbox.clear_parcels();
        let mut prepared = std::mem::take(&mut self.prepared);
        let pipeline = self.pipeline.clone();
        for (part, frames) in frames.chunks_mut(BATCH).enumerate() {
            let prepared = &mut prepared[..frames.len()];
            self.prepare(frames, prepared);
            let mut deadline = self.next_deadline();
            for (at, (frame, prepared)) in frames.iter_mut().zip(prepared).enumerate() {
                self.state.now = self.state.now.max(frame.meta.time);
                // A detector may have asked for a tick within this batch.
                if self.state.now >= deadline.min(self.state.inspectors.deadline()) {
                    self.advance(self.state.now, outbox);
                    // Work that is left over waits for the next batch.
                    deadline = self.next_deadline().max(self.state.now + 1);
                }
                let position = Some((part * BATCH + at) as u32);
                if prepared.headers.layout.flaw.is_some() || frame.meta.reassembled.is_some() {
                    self.run_unusual(&pipeline, frame, prepared, position, outbox);
                } else {
                    self.run(&pipeline, frame, prepared, position, outbox);
                }
            }
        }
        self.prepared = prepared;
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
        if state.now >= state.folder.deadline() {
            state.folder.summarise(state.now, &mut outbox.events);
        }
        self.fragments.expire(state.now, &mut state.stats.dropped);
        state.connections.expire(state.now);
        outbox.events.append(&mut state.connections.events);
    }

    /// When [`Worker::advance`] has something to do, or [`NEVER`].
    pub fn next_deadline(&self) -> u64 {
        let state = &self.state;
        state
            .connections
            .deadline()
            .min(state.inspectors.deadline())
            .min(state.folder.deadline())
            .min(self.fragments.deadline())
    }

    /// Drops the fragments that still wait, writes the last summaries, and ends every connection. That can be many
    /// events, so it stops after some thousands: call it until it returns true, and take the events in between.
    pub fn finish(&mut self, outbox: &mut Outbox) -> bool {
        let state = &mut self.state;
        self.fragments.expire(NEVER - 1, &mut state.stats.dropped);
        state.folder.summarise(state.now, &mut outbox.events);
        let finished = state.connections.remove_some();
        outbox.events.append(&mut state.connections.events);
        finished
    }

    pub fn stats(&self) -> Stats {
        let State { connections, cache, stats, .. } = &self.state;
        Stats {
            connections: connections.opened,
            open_connections: connections.len() as u64,
            evicted_connections: connections.evicted,
            held_fragments: self.fragments.held(),
            cache_hits: cache.hits,
            cache_misses: cache.misses,
            ..stats.clone()
        }
    }

    /// What each of the pipeline's [rules](Pipeline::rules) has matched on this worker.
    pub fn rule_counters(&self) -> &[Traffic] {
        &self.state.rule_counters
    }

    /// The connections in up to `limit` places of the table from `start` on, and where to go on if there are more.
    pub fn connections(&self, start: usize, limit: usize) -> (Vec<Flow>, Option<usize>) {
        self.state.connections.page(start, limit, self.state.now)
    }

    #[inline(always)]
    fn prepare(&self, frames: &[Frame], prepared: &mut [Prepared]) {
        let State { cache, connections, tracks, .. } = &self.state;
        let (stage, zone) =
            (&self.pipeline.stages[0], if tracks.observing { 0 } else { self.pipeline.needs.likely_zone });
        let cached = cache.serves(stage);
        for (frame, prepared) in frames.iter().zip(&mut *prepared) {
            prepared.headers.parse(frame);
            prepared.first_lookup = FirstLookup::Unknown;
            if cached {
                let key = &prepared.headers.key;
                let hash = cache.hash(stage.shape(key), key);
                cache.prefetch(stage.shape(key), hash);
                prepared.first_lookup = FirstLookup::CacheHash(hash);
            }
            if tracks.enabled {
                prepared.find_key(frame, connections);
                connections.prefetch_index(prepared.hash, zone);
            }
        }
        if !cached {
            let found = &mut [None; BATCH][..prepared.len()];
            self.pipeline.tables[0].search_many(prepared, found);
            prepared.iter_mut().zip(found).for_each(|(one, found)| one.first_lookup = FirstLookup::Found(*found));
        }
        if tracks.enabled {
            prepared.iter().for_each(|prepared| connections.prefetch_connection(prepared.hash, zone));
        }
    }

    #[inline(always)]
    fn run(
        &mut self,
        pipeline: &Pipeline,
        frame: &mut Frame,
        prepared: &mut Prepared,
        position: Option<u32>,
        outbox: &mut Outbox,
    ) {
        let state = &mut self.state;
        if state.switch.settings.workers > 1 && state.tracks.enabled && prepared.keyless.is_none() {
            let owner = state.switch.owners.of(&prepared.key.tuple);
            if owner != self.index {
                return self.hand_over(owner, frame, position, outbox);
            }
        }
        let fate = Run::packet(pipeline, state, outbox, &mut Forward, frame, prepared, position);
        self.count(fate);
    }

    #[inline(never)]
    fn run_unusual(
        &mut self,
        pipeline: &Pipeline,
        frame: &mut Frame,
        prepared: &mut Prepared,
        position: Option<u32>,
        outbox: &mut Outbox,
    ) {
        let is_fragment = prepared.headers.layout.flaw.is_some_and(|flaw| flaw.is_fragment());
        prepared.first_lookup = FirstLookup::Unknown;
        if let Some(whole) = frame.meta.reassembled {
            if is_fragment {
                return self.state.stats.dropped.add(Reason::FragmentInvalid, whole.fragments.get().into());
            }
            // Until `ct()` has had it, the datagram matches the rules that its first fragment would.
            prepared.headers.key.set(Field::IpFrag, frag::ANY.into());
        } else if is_fragment && self.needs_datagram(pipeline, frame, prepared, outbox) {
            return self.hold(pipeline, frame, prepared, position, outbox);
        }
        self.run(pipeline, frame, prepared, position, outbox);
    }

    fn needs_datagram(&mut self, pipeline: &Pipeline, frame: &Frame, prepared: &Prepared, outbox: &mut Outbox) -> bool {
        let mut storage = Vec::new();
        let mut copy = Frame::copy_into(&mut storage, frame.bytes(), frame.meta);
        Run::packet(pipeline, &mut self.state, outbox, &mut Probe, &mut copy, &mut prepared.clone(), None)
            .needs_datagram
    }

    fn hold(
        &mut self,
        pipeline: &Pipeline,
        frame: &Frame,
        prepared: &Prepared,
        position: Option<u32>,
        outbox: &mut Outbox,
    ) {
        let packet = Packet::new(frame, &prepared.headers);
        let owner = packet.tuple().map_or(self.index, |tuple| self.state.switch.owners.of_fragments(&tuple));
        if owner != self.index {
            return self.hand_over(owner, frame, position, outbox);
        }
        if let Some((bytes, meta)) = self.fragments.add(&packet, self.state.now, &mut self.state.stats.dropped) {
            let (mut storage, mut prepared) = (Vec::new(), Prepared::default());
            let mut whole = Frame::copy_into(&mut storage, &bytes, meta);
            prepared.headers.parse(&whole);
            prepared.find_key(&whole, &self.state.connections);
            self.run_unusual(pipeline, &mut whole, &mut prepared, None, outbox);
        }
    }

    #[inline(never)]
    fn hand_over(&mut self, owner: usize, frame: &Frame, position: Option<u32>, outbox: &mut Outbox) {
        self.state.stats.handed_over += 1;
        outbox.hands_over = true;
        outbox.send(Destination::Worker(owner as u32), frame, position);
    }

    #[inline(always)]
    fn count(&mut self, fate: Fate) {
        let (stats, packets) = (&mut self.state.stats, fate.weight.packets);
        match fate.reason {
            _ if fate.sent => stats.forwarded += packets,
            Reason::Discarded => stats.dropped.add_discarded(fate.culprit, packets),
            reason => stats.dropped.add(reason, packets),
        }
    }
}
