//! One worker, with what stands in for its NIC: a receive buffer, and a place for what it sends.

use std::ops::Range;

use arrayvec::ArrayVec;
use weir_capture::MAX_RECORD;
use weir_engine::{BATCH, Destination, Outbox, Worker};
use weir_wire::{Checksum, Frame, HEADROOM, Meta};

use super::keeper::Keeper;
use super::sharing;
use super::store::{Entry, Queue, Shift, Store};

const CACHE_LINE: usize = 64;
/// Holds the longest frame, or a batch of usual ones. Frames lie close together, so small ones touch little of it.
const BUFFER: usize = MAX_RECORD + (64 << 10);

pub struct Lane {
    pub worker: Worker,
    pub outbox: Outbox,
    pub outputs: Outputs,
    /// Made at the first packet, if rules come and go. There is no other lane then.
    pub keeper: Option<Box<Keeper>>,
    changes_tables: bool,
    buffer: Box<[u8]>,
    in_port: u32,
}

#[derive(Default)]
pub struct Outputs {
    keep_sent: bool,
    /// The frames sent to ports, each with its port and its place in `bytes`. Only `--out` has them kept.
    pub sent: Vec<(u32, Meta, Range<usize>)>,
    pub bytes: Vec<u8>,
    /// The frames for other workers.
    pub handed_over: Vec<(usize, Meta, Vec<u8>)>,
}

impl Lane {
    pub fn new(worker: Worker, in_port: u32, keep_sent: bool) -> Self {
        let outputs = Outputs { keep_sent, ..Outputs::default() };
        let (changes_tables, buffer) = (sharing::changes_tables(worker.pipeline()), vec![0; BUFFER].into());
        Self { worker, outbox: Outbox::default(), outputs, keeper: None, changes_tables, buffer, in_port }
    }

    /// Plays some entries of one of the store's queues.
    pub fn play(&mut self, store: &Store, queue: usize, part: Range<usize>, shift: Shift) {
        if !self.changes_tables {
            return self.play_through(store, queue, part, shift);
        }
        let (entries, mut start) = (&store.queue(queue).entries[..part.end], part.start);
        while let Some(first) = entries.get(start) {
            let now = first.time + shift.time;
            let mut keeper = self.keeper.take().unwrap_or_else(|| Box::new(Keeper::new(&self.worker, now)));
            let due = keeper.catch_up(&mut self.worker, now);
            let batch = entries[start..].iter().take(if keeper.learns { 1 } else { BATCH });
            let end = start + batch.take_while(|entry| entry.time + shift.time < due).count();
            self.play_through(store, queue, start..end, shift);
            keeper.amend(&mut self.worker, &mut self.outbox, now);
            (self.keeper, start) = (Some(keeper), end);
        }
    }

    /// The same, with tables that stay as they are.
    #[inline(never)]
    fn play_through(&mut self, store: &Store, queue: usize, part: Range<usize>, shift: Shift) {
        let (queue, first_number) = (store.queue(queue), store.first_number() + shift.number);
        let usual = Meta { in_port: self.in_port, checksum: Checksum::Captured, ..Meta::default() };
        let mut entries = &queue.entries[part];
        while !entries.is_empty() {
            let mut frames = ArrayVec::<Frame, BATCH>::new();
            let mut free = &mut self.buffer[..];
            for entry in &entries[..entries.len().min(BATCH)] {
                let Some(slot) = receive(&mut free, queue, entry) else { break };
                let (time, number) = (entry.time + shift.time, first_number + u64::from(entry.number));
                frames.push(Frame::new(slot, HEADROOM, Meta { time, number, missing: entry.missing, ..usual }));
            }
            entries = &entries[frames.len()..];
            self.worker.process(&mut frames, &mut self.outbox);
            self.outputs.collect(&self.outbox, &frames);
        }
    }

    /// Plays a frame that another worker has handed over.
    pub fn take_over(&mut self, bytes: &[u8], meta: Meta) {
        let mut storage = Vec::new();
        let mut frames = [Frame::copy_into(&mut storage, bytes, meta)];
        self.worker.process(&mut frames, &mut self.outbox);
        self.outputs.collect(&self.outbox, &frames);
    }

    /// Does what has come due without a packet.
    #[inline]
    pub fn catch_up(&mut self, now: u64) {
        if self.worker.next_deadline() <= now {
            self.worker.advance(now, &mut self.outbox);
        }
    }
}

/// Copies a packet into the next slot of `free`, behind headroom, and gives the slot up to the packet's end.
#[inline(always)]
fn receive<'a>(free: &mut &'a mut [u8], queue: &Queue, entry: &Entry) -> Option<&'a mut [u8]> {
    let (source, len) = (&queue.bytes[entry.start as usize..], entry.len as usize);
    let slot = free.split_off_mut(..HEADROOM + len.next_multiple_of(CACHE_LINE))?;
    let data = &mut slot[HEADROOM..];
    // A copy of a fixed length is a few instructions, where any other is a call.
    match (<&mut [u8; CACHE_LINE]>::try_from(&mut *data), source.first_chunk()) {
        (Ok(line), Some(bytes)) => *line = *bytes,
        _ => data[..len].copy_from_slice(&source[..len]),
    }
    Some(&mut slot[..HEADROOM + len])
}

impl Outputs {
    #[inline]
    fn collect(&mut self, outbox: &Outbox, frames: &[Frame]) {
        if !self.keep_sent && !outbox.hands_over() {
            return;
        }
        for parcel in outbox.parcels(frames) {
            match parcel.to {
                Destination::Worker(to) => self.handed_over.push((to as usize, *parcel.meta, parcel.bytes.to_vec())),
                Destination::Port(port) if self.keep_sent => {
                    let start = self.bytes.len();
                    self.bytes.extend_from_slice(parcel.bytes);
                    self.sent.push((port, *parcel.meta, start..self.bytes.len()));
                }
                Destination::Port(_) => {}
            }
        }
    }
}
