//! Receiving on an AF_XDP socket.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrayvec::ArrayVec;
use weir_wire::Frame;
use weir_wire::offload::unfinished_checksum;

use super::ring::Ring;
use super::{BUFFER, Endpoint};
use crate::port::{BURST, Intake, Receiver};

pub struct XdpReceiver {
    endpoint: Arc<Endpoint>,
    fill: Ring<u64>,
    received: Ring<libc::xdp_desc>,
    lent: ArrayVec<u64, BURST>,
    is_veth: bool,
    overruns: u64,
}

impl XdpReceiver {
    pub(super) fn new(endpoint: Arc<Endpoint>, fill: Ring<u64>, received: Ring<libc::xdp_desc>, is_veth: bool) -> Self {
        Self { endpoint, fill, received, lent: ArrayVec::new(), is_veth, overruns: 0 }
    }

    pub(super) fn endpoint(&self) -> Arc<Endpoint> {
        Arc::clone(&self.endpoint)
    }
}

impl Receiver for XdpReceiver {
    fn receive<'a>(&'a mut self, intake: &mut Intake<'a>) {
        while !self.lent.is_full()
            && let Some(descriptor) = self.received.pop()
        {
            let start = descriptor.addr as usize % BUFFER;
            let (buffer, end) = (descriptor.addr as usize - start, BUFFER.min(start + descriptor.len as usize));
            self.lent.push(buffer as u64);
            // SAFETY: the kernel returns only buffers that we gave it, each once. This one is ours until `release`,
            // which ends every loan by taking `self` mutably.
            let bytes = unsafe { std::slice::from_raw_parts_mut(self.endpoint.memory.at(buffer), end) };
            let mut frame = Frame::new(bytes, start, intake.meta);
            if self.is_veth {
                frame.meta.checksum = unfinished_checksum(&mut frame).unwrap_or_default();
            }
            intake.burst.push(frame);
        }
    }

    fn queue(&self) -> Option<u32> {
        Some(self.endpoint.queue)
    }

    fn release(&mut self) {
        self.endpoint.done.fetch_add(self.lent.len() as u64, Ordering::Release);
        self.lent.drain(..).for_each(|buffer| self.fill.push(buffer));
    }

    fn overruns(&mut self) -> u64 {
        let total = self.endpoint.overruns().unwrap_or(self.overruns);
        total - std::mem::replace(&mut self.overruns, total)
    }
}

impl AsFd for XdpReceiver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.endpoint.socket.as_fd()
    }
}
