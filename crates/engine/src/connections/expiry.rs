//! When to look at each connection next.
//!
//! A packet only writes the time into its connection. The schedule here is a lower bound, kept in ticks of about a
//! second: when it comes, the connection has either expired or is scheduled again. Slots are grouped in blocks, each
//! with its earliest tick, so finding what is due reads little of a large table.

use crate::NEVER;

const TICK_SHIFT: u32 = 30;
const BLOCK: usize = 256;
const UNSCHEDULED: u32 = u32::MAX;
/// Enough to keep up with any rate of new connections, and few enough not to hold up packets.
const MAX_AT_ONCE: usize = 1024;

pub struct Expiry {
    by_slot: Vec<u32>,
    by_block: Vec<u32>,
    earliest: u32,
}

impl Expiry {
    pub fn new() -> Self {
        Self { by_slot: Vec::new(), by_block: Vec::new(), earliest: UNSCHEDULED }
    }

    pub fn deadline(&self) -> u64 {
        if self.earliest == UNSCHEDULED { NEVER } else { u64::from(self.earliest) << TICK_SHIFT }
    }

    #[inline]
    pub fn schedule(&mut self, slot: u32, time: u64) {
        let (slot, tick) = (slot as usize, u32::try_from((time >> TICK_SHIFT) + 1).unwrap_or(UNSCHEDULED));
        if slot >= self.by_slot.len() {
            self.by_block.resize(slot / BLOCK + 1, UNSCHEDULED);
            self.by_slot.resize(self.by_block.len() * BLOCK, UNSCHEDULED);
        }
        self.by_slot[slot] = tick;
        self.by_block[slot / BLOCK] = self.by_block[slot / BLOCK].min(tick);
        self.earliest = self.earliest.min(tick);
    }

    pub fn cancel(&mut self, slot: u32) {
        self.by_slot[slot as usize] = UNSCHEDULED;
    }

    /// Some of the slots that are due, which are no longer scheduled afterwards.
    pub fn take_due(&mut self, now: u64) -> Vec<u32> {
        let mut due = Vec::new();
        if now < self.deadline() {
            return due;
        }
        let now = (now >> TICK_SHIFT).min(u64::from(UNSCHEDULED - 1)) as u32;
        for (block, (earliest, ticks)) in self.by_block.iter_mut().zip(self.by_slot.chunks_mut(BLOCK)).enumerate() {
            if *earliest > now {
                continue;
            }
            if due.len() >= MAX_AT_ONCE {
                return due;
            }
            for (at, tick) in ticks.iter_mut().enumerate().filter(|(_, tick)| **tick <= now) {
                *tick = UNSCHEDULED;
                due.push((block * BLOCK + at) as u32);
            }
            *earliest = ticks.iter().copied().min().unwrap_or(UNSCHEDULED);
        }
        self.earliest = self.by_block.iter().copied().min().unwrap_or(UNSCHEDULED);
        due
    }
}
