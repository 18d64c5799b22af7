//! Plays slices through all workers.
//!
//! Between slices every lane is with the main thread. For a slice that is worth it, all but the first are lent to
//! threads of their own, and come back when they have played their part. So nothing is locked, and no worker is ever
//! more than a slice ahead of another.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use weir_engine::{Pipeline, Stats, Switch, Worker};
use weir_wire::{Frame, Meta};

use super::lane::Lane;
use super::store::{Shift, Store};

/// A lighter slice is over before another thread could start on it.
const WORTH_THREADS: usize = 16 << 10;
/// Waking a thread takes a good part of the time that a slice does, so a thread first waits this long awake.
const STAY_AWAKE: Duration = Duration::from_millis(1);

/// Boxed, to travel between threads as a pointer and to share no cache line with the next.
pub type Lanes = [Box<Lane>];

pub struct Crew {
    switch: Arc<Switch>,
    lanes: Vec<Box<Lane>>,
    threads: Vec<(Sender<Job>, Receiver<Box<Lane>>)>,
    now: u64,
    parsed: Vec<u8>,
}

struct Job {
    lane: Box<Lane>,
    store: Arc<Store>,
    slice: usize,
    shift: Shift,
}

impl Crew {
    pub fn new(switch: &Arc<Switch>, pipeline: &Arc<Pipeline>, in_port: u32, keep_sent: bool) -> anyhow::Result<Self> {
        let workers = switch.settings().workers;
        let lane = |index| Box::new(Lane::new(Worker::new(switch, index, pipeline.clone()), in_port, keep_sent));
        let threads = (1..workers).map(start_thread).collect::<anyhow::Result<_>>()?;
        Ok(Self {
            switch: switch.clone(),
            lanes: (0..workers).map(lane).collect(),
            threads,
            now: 0,
            parsed: Vec::new(),
        })
    }

    pub fn lanes(&mut self) -> &mut Lanes {
        &mut self.lanes
    }

    pub fn play(&mut self, store: &Arc<Store>, at: usize, shift: Shift) -> anyhow::Result<()> {
        let slice = &store.slices()[at];
        self.catch_up(slice.first_time + shift.time);
        if slice.in_turn {
            self.play_in_turn(store, at, shift);
        } else if slice.weight < WORTH_THREADS {
            for (index, lane) in self.lanes.iter_mut().enumerate() {
                lane.play(store, index, slice.parts[index].clone(), shift);
            }
        } else {
            self.play_side_by_side(store, at, shift).context("a worker's thread has ended")?;
        }
        self.carry_over();
        self.now = self.now.max(slice.last_time + shift.time);
        Ok(())
    }

    /// As [`Worker::finish`], for all workers.
    pub fn finish(&mut self) -> bool {
        self.catch_up(self.now);
        self.lanes.iter_mut().all(|lane| lane.worker.finish(&mut lane.outbox))
    }

    pub fn stats(&self) -> Stats {
        let mut sum = Stats::default();
        self.lanes.iter().for_each(|lane| sum.merge(&lane.worker.stats()));
        sum
    }

    /// How often a limit has kept a packet from changing the tables.
    pub fn unlearned(&self) -> u64 {
        self.stats().unlearned + self.lanes.iter().flat_map(|lane| &lane.keeper).map(|it| it.refusals()).sum::<u64>()
    }

    fn play_side_by_side(&mut self, store: &Arc<Store>, slice: usize, shift: Shift) -> Option<()> {
        for (lane, (jobs, _)) in self.lanes.drain(1..).zip(&self.threads) {
            jobs.send(Job { lane, store: store.clone(), slice, shift }).ok()?;
        }
        self.lanes[0].play(store, 0, store.slices()[slice].parts[0].clone(), shift);
        for (_, done) in &self.threads {
            self.lanes.push(receive(done)?);
        }
        Some(())
    }

    /// One packet at a time, so that a datagram reaches its owner before the packets that follow it.
    fn play_in_turn(&mut self, store: &Store, slice: usize, shift: Shift) {
        let number = store.in_turn_queue();
        let queue = store.queue(number);
        for at in store.slices()[slice].parts[number].clone() {
            let entry = queue.entries[at];
            let bytes = &queue.bytes[entry.start as usize..][..entry.len as usize];
            let frame = Frame::copy_into(&mut self.parsed, bytes, Meta { missing: entry.missing, ..Meta::default() });
            let owner = self.switch.owner_of(&frame).unwrap_or(0);
            self.catch_up(entry.time + shift.time);
            self.lanes[owner].play(store, number, at..at + 1, shift);
            self.carry_over();
        }
    }

    fn catch_up(&mut self, now: u64) {
        self.now = self.now.max(now);
        self.lanes.iter_mut().for_each(|lane| lane.catch_up(self.now));
    }

    fn carry_over(&mut self) {
        while let Some(lane) = self.lanes.iter_mut().find(|lane| !lane.outputs.handed_over.is_empty()) {
            for (owner, meta, bytes) in std::mem::take(&mut lane.outputs.handed_over) {
                self.lanes[owner].take_over(&bytes, meta);
            }
        }
    }
}

/// The thread ends when the crew is dropped.
fn start_thread(index: usize) -> anyhow::Result<(Sender<Job>, Receiver<Box<Lane>>)> {
    let ((jobs, inbox), (reply, done)) = (mpsc::channel(), mpsc::channel());
    let work = move || {
        while let Some(Job { mut lane, store, slice, shift }) = receive(&inbox) {
            lane.play(&store, index, store.slices()[slice].parts[index].clone(), shift);
            // The main thread refills the store as soon as it has the lanes back.
            drop(store);
            let _ = reply.send(lane);
        }
    };
    weir_datapath::spawn(format!("weir-worker-{index}"), work).context("cannot start a thread")?;
    Ok((jobs, done))
}

fn receive<T>(channel: &Receiver<T>) -> Option<T> {
    let began = Instant::now();
    while began.elapsed() < STAY_AWAKE {
        match channel.try_recv() {
            Err(TryRecvError::Empty) => thread::yield_now(),
            outcome => return outcome.ok(),
        }
    }
    channel.recv().ok()
}
