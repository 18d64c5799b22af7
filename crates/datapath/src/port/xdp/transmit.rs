//! Sending on an AF_XDP socket.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex};

use super::ring::Ring;
use super::{BUFFER, Endpoint};
use crate::lock;
use crate::port::{Outgoing, PortCounters, PortDrop, Transmitter};

pub struct SendRings {
    pub(super) endpoint: Arc<Endpoint>,
    pub outgoing: Ring<libc::xdp_desc>,
    pub completed: Ring<u64>,
    pub free: Vec<u64>,
}

impl SendRings {
    fn push(&mut self, bytes: &[u8]) -> Result<(), PortDrop> {
        if bytes.len() > BUFFER {
            return Err(PortDrop::TxOversize);
        }
        if self.free.is_empty() {
            self.kick();
        }
        let buffer = self.free.pop().ok_or(PortDrop::TxQueueFull)?;
        // SAFETY: a free buffer is ours alone, and the frame fits it.
        unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), self.endpoint.memory.at(buffer as usize), bytes.len()) };
        self.outgoing.push(libc::xdp_desc { addr: buffer, len: bytes.len() as u32, options: 0 });
        Ok(())
    }

    /// In copy mode each call sends only part of the ring, so it is repeated for as long as that gets anywhere.
    fn kick(&mut self) {
        let mut waiting = self.outgoing.len();
        while waiting > 0 {
            // The ring shows better than the error what was taken.
            let _ = self.endpoint.socket.send(&[]);
            let left = self.outgoing.len();
            waiting = if left < waiting { left } else { 0 };
        }
        self.free.extend(std::iter::from_fn(|| self.completed.pop()));
    }
}

/// The lock is contended only when there are more workers than the interface has queues.
pub struct XdpTransmitter(pub Arc<Mutex<SendRings>>);

impl Transmitter for XdpTransmitter {
    fn takes_offloads(&self) -> bool {
        false
    }

    fn send(&mut self, frames: &[Outgoing], counters: &mut PortCounters) {
        let mut rings = lock(&self.0);
        for frame in frames {
            match rings.push(frame.bytes) {
                Ok(()) => counters.sent += frame.traffic,
                Err(reason) => counters.lose(reason, 1),
            }
        }
    }

    fn flush(&mut self) {
        lock(&self.0).kick();
    }
}
