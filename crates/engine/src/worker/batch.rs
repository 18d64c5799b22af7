//! Runs frames.
//!
//! A batch is gone through three times. The first pass parses each frame, and starts loading the index buckets and
//! cache entries that it will need. The second starts loading the connections that those buckets name. The third runs
//! the packets one by one, in order, so the result does not depend on where batches begin and end.

use weir_wire::{Frame, Meta, Packet};

use super::{BATCH, Worker};
use crate::lessons::Lesson;
use crate::run::{self, FirstLookup, Job, Prepared, Probe, Run, State};
use crate::tier::Envelope;
use crate::{Action, Destination, Entrance, Outbox, PacketOut, Pipeline, Reason, Traffic, port};

impl Worker {
    /// Runs a packet that a controller sends, as [`Worker::process`] would a batch with no frames.
    pub fn send(&mut self, packet: &PacketOut, outbox: &mut Outbox) {
        outbox.clear_parcels();
        let (pipeline, meta) =
            (self.pipeline.clone(), Meta { time: self.state.now, in_port: packet.in_port, ..Meta::default() });
        if packet.actions == [Action::Output(port::TABLE)] {
            // Only this way can a fragment wait for the rest of its datagram.
            self.run_copy(&pipeline, &packet.frame, meta, outbox);
        } else {
            let mut storage = Vec::new();
            let frame = &mut Frame::copy_into(&mut storage, &packet.frame, meta);
            let prepared = &mut Prepared::of(frame, &self.state.connections);
            let job = Job { frame, prepared, position: None };
            run::packet_out(&pipeline, &mut self.state, outbox, job, &packet.actions).count(&mut self.state.stats);
        }
        self.run_released(&pipeline, outbox);
        self.end_batch(outbox);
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
                if unusual {
                    self.run_unusual(&pipeline, job, outbox)
                } else {
                    self.run(&pipeline, job, outbox)
                }
                if !self.state.released.is_empty() {
                    self.run_released(&pipeline, outbox);
                }
            }
        }
        self.prepared = prepared;
        self.end_batch(outbox);
    }

    /// Runs the frames that have waited for the neighbour that was just heard, before any later one can overtake them.
    #[cold]
    fn run_released(&mut self, pipeline: &Pipeline, outbox: &mut Outbox) {
        for (bytes, meta) in std::mem::take(&mut self.state.released) {
            self.run_copy(pipeline, &bytes, meta, outbox);
        }
    }

    #[inline(always)]
    fn end_batch(&mut self, outbox: &mut Outbox) {
        self.state.connections.share_visits();
        outbox.events.append(&mut self.state.connections.events);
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
            if owner != self.state.worker {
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
        let owner = packet.tuple().map_or(self.state.worker, |tuple| self.state.switch.owners.of_fragments(&tuple));
        if owner != self.state.worker {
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
        let mut storage = Vec::new();
        let frame = &mut Frame::copy_into(&mut storage, bytes, meta);
        let prepared = &mut Prepared::of(frame, &self.state.connections);
        self.run_unusual(pipeline, Job { frame, prepared, position: None }, outbox);
    }

    #[inline(never)]
    fn hand_over(&mut self, owner: usize, frame: &Frame, position: Option<u32>, outbox: &mut Outbox) {
        self.state.stats.handed_over += 1;
        outbox.hands_over = true;
        outbox.send(Destination::Worker(owner as u32), frame, position);
    }
}
