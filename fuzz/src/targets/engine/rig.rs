//! A switch with what its daemon would do for it.

use std::sync::Arc;

use weir_engine::{
    Destination, Outbox, Pipeline, Ports, Record, Rule, Settings, Stats, Switch, Tables, Traffic, Upcall, Uplink,
    Worker,
};
use weir_wire::{Frame, Headers, Meta, Packet};

use super::Scene;

/// What is done to a switch.
pub enum Deed<'a> {
    Frame(Vec<u8>, Meta),
    WaitUntil(u64),
    /// Also adds the rules that packets have asked for.
    EndBatch,
    Reload(&'a Scene),
    Remove(u16),
    /// Puts the rule back that was removed last, or else tidies the tables.
    PutBack,
    /// Saves the connections and starts again. The bits are flipped in one byte of what was saved.
    Restart {
        at: u16,
        bits: u8,
    },
    Link {
        port: u32,
        is_up: bool,
    },
    Trace(Vec<u8>, u32),
}

pub struct Rig {
    switch: Arc<Switch>,
    workers: Vec<Worker>,
    /// Made when they are first needed.
    tables: Option<Tables>,
    removed: Vec<Arc<Rule>>,
    batch: usize,
    waiting: Vec<(Vec<u8>, Meta)>,
    now: u64,
    /// A trace changes nothing, so only one twin makes them.
    pub is_traced: bool,
    pub outbox: Outbox,
    pub sent: Vec<(u32, Vec<u8>, Meta)>,
    /// The packets that have come in.
    pub given: u64,
    /// Of the workers that have finished.
    pub stats: Stats,
}

fn build((entries, learning): &Scene, previous: Option<&Pipeline>) -> Option<Arc<Pipeline>> {
    Some(Arc::new(Pipeline::build(entries.clone(), previous).ok()?.learning(learning.clone())))
}

fn uplinks(ports: impl Iterator<Item = u32>) -> Arc<[Uplink]> {
    ports.map(|port| Uplink { port, next_hops: [Some([2, 0, 0, 0, 0, port as u8]); 2] }).collect()
}

impl Rig {
    pub fn new(settings: Settings, scene: &Scene, batch: usize) -> Option<Self> {
        let (workers, tables, removed, waiting, is_traced, outbox, sent, given, stats) = Default::default();
        let (switch, now) = (Switch::new(settings), weir::fuzz::NOW);
        let mut rig =
            Self { switch, workers, tables, removed, batch, waiting, now, is_traced, outbox, sent, given, stats };
        rig.start(&build(scene, None)?);
        Some(rig)
    }

    fn start(&mut self, pipeline: &Arc<Pipeline>) {
        for index in 0..self.switch.settings().workers {
            let mut worker = Worker::new(&self.switch, index, pipeline.clone());
            worker.set_ports(Ports::Only((1..=4).collect()));
            worker.set_uplinks(uplinks(3..=4));
            worker.advance(self.now, &mut self.outbox);
            self.workers.push(worker);
        }
    }

    pub fn apply(&mut self, deed: &Deed) {
        if !matches!(deed, Deed::Frame(..)) {
            self.flush();
        }
        match *deed {
            Deed::Frame(ref bytes, meta) => {
                self.now = meta.time;
                self.waiting.push((bytes.clone(), meta));
                if self.waiting.len() >= self.batch {
                    self.flush();
                }
            }
            Deed::WaitUntil(time) => self.wait_until(time),
            Deed::EndBatch => {
                for upcall in std::mem::take(&mut self.outbox.upcalls) {
                    let Upcall::Amend(amendment) = upcall else { continue };
                    self.edit(|tables, now| tables.amend(*amendment, now));
                }
            }
            Deed::Reload(scene) => {
                let pipeline = build(scene, Some(self.workers[0].pipeline())).expect("the scene was built before");
                self.workers.iter_mut().for_each(|worker| drop(worker.install(pipeline.clone())));
                (self.tables, self.removed) = Default::default();
            }
            Deed::Remove(number) => {
                let number = u32::from(number) % (self.workers[0].rule_counters().len() as u32).max(1);
                let rule = self.edit(|tables, _| tables.remove(number));
                self.removed.extend(rule);
            }
            Deed::PutBack => match self.removed.pop() {
                Some(rule) => drop(self.edit(|tables, now| tables.put(Rule::clone(&rule), false, now))),
                None => self.edit(|tables, _| tables.tidy()),
            },
            Deed::Restart { at, bits } => self.restart(at.into(), bits),
            Deed::Link { port, is_up } => self.workers.iter_mut().for_each(|worker| {
                worker.set_link(port, is_up);
                worker.set_uplinks(uplinks((3..=4).filter(|&link| link != port || is_up)));
            }),
            Deed::Trace(ref bytes, port) if self.is_traced => {
                weir::fuzz::explain(&self.workers[0].trace(bytes, port, None))
            }
            Deed::Trace(..) => {}
        }
    }

    fn flush(&mut self) {
        let frames = std::mem::take(&mut self.waiting);
        let weight = |(bytes, meta): &(Vec<u8>, Meta)| {
            let mut storage = Vec::new();
            let frame = Frame::copy_into(&mut storage, bytes, *meta);
            Packet::new(&frame, &Headers::of(&frame)).weight().0
        };
        if !frames.is_empty() {
            self.given += frames.iter().map(weight).sum::<u64>();
            self.process(self.given as usize % self.workers.len(), &frames);
        }
    }

    fn process(&mut self, worker: usize, frames: &[(Vec<u8>, Meta)]) {
        let mut storage = vec![Vec::new(); frames.len()];
        let copies = frames.iter().zip(&mut storage).map(|((bytes, meta), room)| Frame::copy_into(room, bytes, *meta));
        let (mut batch, mut handed_over) = (Vec::from_iter(copies), Vec::new());
        self.workers[worker].process(&mut batch, &mut self.outbox);
        for parcel in self.outbox.parcels(&batch) {
            match parcel.to {
                Destination::Port(port) => self.sent.push((port, parcel.bytes.into(), *parcel.meta)),
                Destination::Worker(owner) => handed_over.push((owner, (parcel.bytes.into(), *parcel.meta))),
            }
        }
        handed_over.into_iter().for_each(|(owner, frame)| self.process(owner as usize, &[frame]));
    }

    fn edit<T>(&mut self, change: impl FnOnce(&mut Tables, u64) -> T) -> T {
        let tables = self.tables.get_or_insert_with(|| Tables::new(self.workers[0].pipeline().clone(), self.now));
        let outcome = change(tables, self.now);
        if let Some(pipeline) = tables.publish() {
            self.workers.iter_mut().for_each(|worker| drop(worker.install(pipeline.clone())));
        }
        outcome
    }

    fn wait_until(&mut self, time: u64) {
        self.now = time;
        if self.tables.is_some() {
            let counters = self.workers[0].rule_counters().to_vec();
            let count = |rules: &[u32]| rules.iter().map(|&rule| counters[rule as usize]).collect();
            self.edit(|tables, now| tables.expire(now, count));
        }
        for worker in &mut self.workers {
            worker.advance(time, &mut self.outbox);
            while worker.next_deadline() <= time {
                worker.advance(time, &mut self.outbox);
            }
        }
    }

    /// The connections as the state directory has them.
    pub fn saved(&self) -> Vec<u8> {
        let write = |record: &Record| {
            let mut bytes = Vec::new();
            record.write(&mut bytes, Record::MAX_BYTES);
            bytes
        };
        let records = self.workers.iter().flat_map(|worker| worker.records(0, usize::MAX).0);
        let mut each = Vec::from_iter(records.map(|record| write(&record)));
        each.sort();
        each.concat()
    }

    fn restart(&mut self, at: usize, bits: u8) {
        let (mut saved, pipeline, mut records) = (self.saved(), self.workers[0].pipeline().clone(), Vec::new());
        saved.get_mut(at).into_iter().for_each(|byte| *byte ^= bits);
        let mut unread = &saved[..];
        while let Some((record, rest)) = Record::read(unread) {
            records.push(record);
            unread = rest;
        }
        self.finish();
        (self.switch, self.workers) = (Switch::new(self.switch.settings().clone()), Vec::new());
        self.start(&pipeline);
        for (record, owner) in records.iter().zip(Record::owners(records.iter(), &self.switch)) {
            self.workers[owner].restore(record);
        }
    }

    pub fn finish(&mut self) {
        self.flush();
        for worker in &mut self.workers {
            while !worker.finish(&mut self.outbox) {}
            self.stats.merge(&worker.stats());
        }
    }

    /// What does not depend on caches and batches.
    pub fn counts(&self) -> (Stats, Vec<&[Traffic]>) {
        let stats = Stats { cache_hits: 0, cache_misses: 0, ..self.stats.clone() };
        (stats, self.workers.iter().map(Worker::rule_counters).collect())
    }
}
