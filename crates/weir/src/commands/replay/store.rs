//! Packets in memory, laid out for playing.
//!
//! Each worker has a queue of its own, as on a NIC, and one more queue holds fragments, which are played in turn.
//! The whole is cut into *slices*, in capture order. A slice has either a part of each worker's queue, which the
//! workers may play side by side, or a part of that last queue.

use std::ops::Range;

use weir_capture::Ethernet;

/// What 32-bit positions reach, less room for what one read may add.
pub const MAX_SIZE: usize = 3 << 30;
/// What a packet weighs beside its bytes: about its cost to the engine, next to theirs.
const PACKET_WEIGHT: usize = 64;
/// Bounds the outputs and events that gather before they are written.
const MAX_SLICE_WEIGHT: usize = 4 << 20;

/// What is added to the times and numbers of a store's packets in a later round.
#[derive(Clone, Copy, Default)]
pub struct Shift {
    pub time: u64,
    pub number: u64,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub time: u64,
    /// Counted from [`Store::first_number`].
    pub number: u32,
    pub start: u32,
    pub len: u32,
    pub missing: u32,
}

#[derive(Clone, Default)]
pub struct Queue {
    pub entries: Vec<Entry>,
    pub bytes: Vec<u8>,
}

#[derive(Clone)]
pub struct Slice {
    /// Its entries in each queue.
    pub parts: Box<[Range<usize>]>,
    pub in_turn: bool,
    pub first_time: u64,
    pub last_time: u64,
    pub weight: usize,
}

/// A packet on its way into the store.
pub struct Arrival<'a> {
    pub frame: Ethernet<'a>,
    pub number: u64,
    /// On the engine's clock.
    pub time: u64,
    /// On the capture's.
    pub stamp: u64,
    /// None to have it played in turn.
    pub worker: Option<usize>,
}

#[derive(Clone)]
pub struct Store {
    queues: Vec<Queue>,
    slices: Vec<Slice>,
    max_skew: u64,
    first_number: u64,
    /// The numbers and stamps of the packets whose time is not their stamp.
    stamps: Vec<(u64, u64)>,
    size: usize,
    out_of_numbers: bool,
}

impl Store {
    /// No slice spans more time than `max_skew`, if there are workers to be kept in step.
    pub fn new(workers: usize, max_skew: u64) -> Self {
        Self {
            queues: vec![Queue::default(); workers + 1],
            slices: Vec::new(),
            max_skew: if workers > 1 { max_skew } else { u64::MAX },
            first_number: 0,
            stamps: Vec::new(),
            size: 0,
            out_of_numbers: false,
        }
    }

    #[inline]
    pub fn push(&mut self, Arrival { frame, number, time, stamp, worker }: Arrival) {
        if self.slices.is_empty() {
            self.first_number = number;
        }
        if stamp != time {
            self.stamps.push((number, stamp));
        }
        let in_turn = worker.is_none();
        let fits = |slice: &Slice| {
            let in_step = in_turn || time.saturating_sub(slice.first_time) < self.max_skew;
            slice.in_turn == in_turn && slice.weight < MAX_SLICE_WEIGHT && in_step
        };
        if !self.slices.last().is_some_and(fits) {
            let parts: Box<[_]> = self.queues.iter().map(|queue| queue.entries.len()..queue.entries.len()).collect();
            self.size += size_of::<Slice>() + size_of_val(&*parts);
            self.slices.push(Slice { parts, in_turn, first_time: time, last_time: time, weight: 0 });
        }
        let (at, last) = (worker.unwrap_or(self.in_turn_queue()), self.slices.len() - 1);
        let (queue, slice, len) = (&mut self.queues[at], &mut self.slices[last], frame.bytes.len());
        self.out_of_numbers |= number - self.first_number > u32::MAX.into();
        let (number, start) = ((number - self.first_number) as u32, queue.bytes.len() as u32);
        queue.entries.push(Entry { time, number, start, len: len as u32, missing: frame.cut });
        queue.bytes.extend_from_slice(frame.bytes);
        slice.parts[at].end += 1;
        slice.last_time = slice.last_time.max(time);
        slice.weight += len + PACKET_WEIGHT;
        self.size += len + size_of::<Entry>();
    }

    /// Keeps the memory.
    pub fn clear(&mut self) {
        for queue in &mut self.queues {
            queue.entries.clear();
            queue.bytes.clear();
        }
        self.slices.clear();
        self.stamps.clear();
        self.size = 0;
    }

    pub fn is_full(&self) -> bool {
        self.size > MAX_SIZE || self.out_of_numbers
    }

    pub fn slices(&self) -> &[Slice] {
        &self.slices
    }

    pub fn queue(&self, at: usize) -> &Queue {
        &self.queues[at]
    }

    pub fn in_turn_queue(&self) -> usize {
        self.queues.len() - 1
    }

    pub fn first_number(&self) -> u64 {
        self.first_number
    }

    /// The stamp of a packet, if it is not its time.
    pub fn stamp_of(&self, number: u64) -> Option<u64> {
        self.stamps.binary_search_by_key(&number, |&(number, _)| number).ok().map(|at| self.stamps[at].1)
    }
}
