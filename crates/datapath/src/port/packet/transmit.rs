//! Sending on a packet socket, a burst to a system call.
//!
//! A transmit ring would save nothing on veth or TAP, where the kernel copies the ring's pages anyway. Frames go
//! through the interface's qdisc, so shaping holds and the kernel segments for a NIC that cannot.

use std::io::IoSlice;
use std::sync::Arc;

use crate::kernel::socket::Socket;
use crate::port::{BURST, Outgoing, PortCounters, Transmitter};

pub struct BatchTransmitter {
    socket: Arc<Socket>,
}

impl BatchTransmitter {
    pub fn new(socket: Arc<Socket>) -> Self {
        Self { socket }
    }
}

impl Transmitter for BatchTransmitter {
    fn takes_offloads(&self) -> bool {
        true
    }

    fn send(&mut self, frames: &[Outgoing], counters: &mut PortCounters) {
        let messages = frames.iter().map(|frame| (None, [IoSlice::new(&frame.header), IoSlice::new(frame.bytes)]));
        self.socket.send_each::<BURST>(messages, |at, sent| counters.settle(frames[at].traffic, sent));
    }
}
