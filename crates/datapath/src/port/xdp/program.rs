//! Attaches the XDP program that hands an interface's frames to the AF_XDP socket of their queue.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicU64;

use libbpf_rs::{MapCore, MapFlags};

use crate::kernel::mapping::SharedArray;
use crate::kernel::socket::Socket;
use crate::offload::{Maps, failure, load_xdp, map_in};

/// The kernel detaches the program when this is dropped or the daemon dies.
pub struct Redirect {
    _link: libbpf_rs::Link,
}

impl Redirect {
    /// `sockets` are in the order of the interface's queues. Also returns the count of frames given to each.
    pub fn attach(index: u32, sockets: &[&Socket], maps: Option<&Maps>) -> io::Result<(Self, SharedArray<AtomicU64>)> {
        let object = load_xdp(sockets.len() as u32, maps)?;
        let by_queue = map_in(&object, "weir_sockets")?;
        for (queue, socket) in (0u32..).zip(sockets) {
            by_queue.update(&queue.to_ne_bytes(), &socket.raw().to_ne_bytes(), MapFlags::ANY).map_err(failure)?;
        }
        let given = SharedArray::new(map_in(&object, "weir_given")?.as_fd(), sockets.len())?;
        let program = object.progs_mut().next().ok_or(io::ErrorKind::NotFound)?;
        Ok((Self { _link: program.attach_xdp(index as i32).map_err(failure)? }, given))
    }
}
