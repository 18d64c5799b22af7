//! One of an AF_XDP socket's four rings.
//!
//! Each has one producer and one consumer, of which the kernel is one. Both indexes only ever count up. Entries from
//! the consumer's index to the producer's belong to the consumer and all others to the producer; a release store of
//! an index hands entries over.
#![allow(unsafe_code)]

use std::io;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU32, Ordering};

use libc::xdp_ring_offset;

use crate::kernel::mapping::Mapping;
use crate::kernel::socket::{Plain, Socket};

pub struct Ring<T> {
    memory: Mapping,
    offsets: xdp_ring_offset,
    /// A power of two.
    size: u32,
    entries: PhantomData<T>,
}

impl<T: Plain> Ring<T> {
    pub fn map(socket: &Socket, page: u64, offsets: xdp_ring_offset, size: u32) -> io::Result<Self> {
        let memory = Mapping::of_socket(socket, page, offsets.desc as usize + size as usize * size_of::<T>())?;
        Ok(Self { memory, offsets, size, entries: PhantomData })
    }

    /// Takes the oldest entry of a ring that the kernel fills.
    pub fn pop(&mut self) -> Option<T> {
        let (producer, consumer) = self.indexes();
        let next = consumer.load(Ordering::Relaxed);
        if next == producer.load(Ordering::Acquire) {
            return None;
        }
        // SAFETY: the entry is in the mapping, and is the consumer's until the store below.
        let entry = unsafe { self.entry(next).read() };
        consumer.store(next.wrapping_add(1), Ordering::Release);
        Some(entry)
    }

    /// Adds an entry to a ring that the kernel drains. There is always room, since each ring is as large as the
    /// number of buffers that can be in it.
    pub fn push(&mut self, entry: T) {
        let next = self.indexes().0.load(Ordering::Relaxed);
        // SAFETY: the entry is in the mapping, and is the producer's until the store below.
        unsafe { self.entry(next).write(entry) };
        self.indexes().0.store(next.wrapping_add(1), Ordering::Release);
    }

    pub fn len(&self) -> u32 {
        let (producer, consumer) = self.indexes();
        producer.load(Ordering::Acquire).wrapping_sub(consumer.load(Ordering::Acquire))
    }

    fn indexes(&self) -> (&AtomicU32, &AtomicU32) {
        // SAFETY: the kernel put an aligned word at each offset, and uses it only atomically.
        let index = |offset| unsafe { AtomicU32::from_ptr(self.memory.at(offset as usize)) };
        (index(self.offsets.producer), index(self.offsets.consumer))
    }

    fn entry(&self, index: u32) -> *mut T {
        self.memory.at(self.offsets.desc as usize + (index & (self.size - 1)) as usize * size_of::<T>())
    }
}
