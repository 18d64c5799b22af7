//! TAP ports: weir is the wire, and the interface is the far end of it.
//!
//! With a queue for each worker, the kernel sends a connection's frames to the queue that last wrote to it, which is
//! its owner's.

use std::fs::File;
use std::io::{self, IoSlice, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use super::{BURST, Intake, Outgoing, PortCounters, PortDrop, Queue, Receiver, Transmitter};
use crate::kernel::tun::{self, Whereabouts};

/// The open queues of a TAP interface. One that weir created goes when they close.
pub struct Tap {
    files: Vec<Arc<File>>,
}

impl Tap {
    pub fn create(name: &str, workers: usize) -> io::Result<Self> {
        let files = (0..workers).map(|_| tun::open(name, workers > 1).map(Arc::new));
        Ok(Self { files: files.collect::<io::Result<_>>()? })
    }

    /// Joins a persistent interface. Only one with a single queue can be had without sharing it with another program.
    pub fn join(name: &str) -> io::Result<Self> {
        let refuse = |error: io::Error, why| io::Error::new(error.kind(), why);
        match tun::open(name, false) {
            Ok(file) => Ok(Self { files: vec![Arc::new(file)] }),
            Err(error) => Err(match error.raw_os_error() {
                Some(libc::EBUSY) => refuse(error, "another program has this TAP interface open"),
                Some(libc::EINVAL) => refuse(error, "an interface of that name exists, and is no single-queue TAP"),
                _ => error,
            }),
        }
    }

    pub fn locate(&self) -> io::Result<Whereabouts> {
        tun::locate(&self.files[0])
    }

    pub fn queues(&self, workers: usize) -> Vec<Queue> {
        let queue = |worker: usize| Queue {
            receivers: Vec::from_iter(self.files.get(worker).map(|file| Box::new(TapQueue(Arc::clone(file))) as _)),
            transmitter: Box::new(TapQueue(Arc::clone(&self.files[worker % self.files.len()]))),
            backlogs: Vec::new(),
        };
        (0..workers).map(queue).collect()
    }
}

struct TapQueue(Arc<File>);

impl Receiver for TapQueue {
    fn receive<'a>(&'a mut self, intake: &mut Intake<'a>) {
        for _ in 0..BURST {
            let Some(Ok(length)) = intake.room().map(|room| (&*self.0).read(room)) else { break };
            let frame = intake.keep(length, intake.meta);
            intake.take(frame);
        }
    }
}

impl Transmitter for TapQueue {
    fn takes_offloads(&self) -> bool {
        true
    }

    fn send(&mut self, frames: &[Outgoing], counters: &mut PortCounters) {
        for frame in frames {
            match (&*self.0).write_vectored(&[IoSlice::new(&frame.header), IoSlice::new(frame.bytes)]) {
                Ok(0) => counters.lose(PortDrop::TxError, frame.traffic.packets),
                Ok(_) => counters.sent += frame.traffic,
                Err(error) => counters.lose(PortDrop::of(&error), frame.traffic.packets),
            }
        }
    }
}

impl AsFd for TapQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
