//! Sending on a packet socket, a burst to a system call.
//!
//! A transmit ring would save nothing on veth or TAP, where the kernel copies the ring's pages anyway. Frames go
//! through the interface's qdisc, so shaping holds and the kernel segments for a NIC that cannot.
#![allow(unsafe_code)]

use std::io::IoSlice;
use std::sync::Arc;

use arrayvec::ArrayVec;

use crate::kernel::check;
use crate::kernel::socket::Socket;
use crate::port::{BURST, Outgoing, PortCounters, PortDrop, Transmitter};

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
        let parts: ArrayVec<_, BURST> =
            frames.iter().map(|frame| [IoSlice::new(&frame.header), IoSlice::new(frame.bytes)]).collect();
        let mut messages: ArrayVec<_, BURST> = parts.iter().map(message).collect();
        let mut done = 0;
        while done < frames.len() {
            let rest = &mut messages[done..];
            // SAFETY: each message points at two slices that outlive the call, and the kernel only reads those.
            match check(unsafe {
                libc::sendmmsg(self.socket.raw(), rest.as_mut_ptr(), rest.len() as _, libc::MSG_DONTWAIT as _)
            }) {
                Ok(sent) => {
                    frames[done..][..sent as usize].iter().for_each(|frame| counters.sent += frame.traffic);
                    done += sent as usize;
                }
                Err(error) => {
                    counters.lose(PortDrop::of(&error), frames[done].traffic.packets);
                    done += 1;
                }
            }
        }
    }
}

fn message(parts: &[IoSlice; 2]) -> libc::mmsghdr {
    // SAFETY: zero is valid for its integers and raw pointers.
    let mut message: libc::mmsghdr = unsafe { std::mem::zeroed() };
    // An `IoSlice` is laid out as an `iovec`.
    message.msg_hdr.msg_iov = parts.as_ptr().cast_mut().cast();
    message.msg_hdr.msg_iovlen = parts.len() as _;
    message
}
