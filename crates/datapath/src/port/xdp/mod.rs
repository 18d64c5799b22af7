//! AF_XDP ports, for real NICs: frames leave the driver before the kernel has built anything around them.
//!
//! There is one socket for each of the interface's queues, and the workers share them out. Each socket has a memory of
//! its own, cut into buffers: some go round through the fill and receive rings, the others through the transmit and
//! completion rings. A buffer is ours from when we pop its address until we push it.

mod program;
mod receive;
mod ring;
mod transmit;

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use libc::SOL_XDP;

pub use self::program::Redirect;
use self::receive::XdpReceiver;
use self::ring::Ring;
use self::transmit::{SendRings, XdpTransmitter};
use super::{Backlog, Queue, packet};
use crate::kernel::During;
use crate::kernel::link::Link;
use crate::kernel::mapping::{Mapping, SharedArray};
use crate::kernel::socket::{Plain, Socket};
use crate::offload::Maps;

const BUFFER: usize = 2048;
/// Together 2.5 MB, all of it locked, where the usual limit is 8 MB.
const RECEIVE_BUFFERS: u32 = 1024;
const SEND_BUFFERS: u32 = 256;
/// What is left of a buffer behind the kernel's headroom, an Ethernet header and a tag.
const MAX_MTU: u32 = BUFFER as u32 - 256 - 18;

/// A socket and the memory that is registered with it.
struct Endpoint {
    socket: Socket,
    memory: Mapping,
    queue: u32,
    /// The frames that have been received and dealt with.
    done: AtomicU64,
}

impl Endpoint {
    /// All the frames that the kernel has had no room for.
    fn overruns(&self) -> io::Result<u64> {
        let statistics: libc::xdp_statistics = self.socket.get(SOL_XDP, libc::XDP_STATISTICS)?;
        Ok(statistics.rx_dropped + statistics.rx_ring_full)
    }
}

/// The NIC chooses a frame's queue, so it may be in any.
struct AllQueues {
    endpoints: Vec<Arc<Endpoint>>,
    given: SharedArray<AtomicU64>,
}

impl AllQueues {
    fn is_empty_at(&self, queue: usize) -> bool {
        let (endpoint, given) = (&self.endpoints[queue], &self.given[queue]);
        let waiting = given.load(SeqCst).saturating_sub(endpoint.done.load(SeqCst));
        waiting == 0
            || endpoint.overruns().is_ok_and(|lost| lost > 0 && given.load(SeqCst) <= lost + endpoint.done.load(SeqCst))
    }
}

impl Backlog for AllQueues {
    fn is_empty(&self) -> bool {
        (0..self.endpoints.len()).all(|queue| self.is_empty_at(queue))
    }

    fn horizon(&self) -> Vec<u64> {
        self.endpoints.iter().map(|endpoint| endpoint.done.load(SeqCst) + u64::from(RECEIVE_BUFFERS)).collect()
    }

    fn is_past(&self, horizon: &[u64]) -> bool {
        let mut queues = self.endpoints.iter().zip(horizon).enumerate();
        queues.all(|(queue, (endpoint, &end))| endpoint.done.load(SeqCst) >= end || self.is_empty_at(queue))
    }

    fn lost(&self) -> u64 {
        self.endpoints.iter().filter_map(|endpoint| endpoint.overruns().ok()).sum()
    }

    fn is_shared(&self) -> bool {
        true
    }
}

pub fn open(link: &Link, workers: usize, maps: Option<&Maps>) -> io::Result<(Redirect, Vec<Queue>)> {
    if link.mtu > MAX_MTU {
        return Err(io::Error::other(format!("its MTU is {}, and an xdp port takes at most {MAX_MTU}", link.mtu)));
    }
    let (mut receivers, mut senders) = (Vec::new(), Vec::new());
    for queue in 0..link.queues.max(1) {
        match open_queue(link, queue) {
            // An interface may use fewer queues than it could have.
            Err(error) if queue > 0 && error.kind() == io::ErrorKind::InvalidInput => break,
            opened => {
                let (receiver, sender) = opened?;
                receivers.push(receiver);
                senders.push(Arc::new(Mutex::new(sender)));
            }
        }
    }
    let endpoints: Vec<_> = receivers.iter().map(XdpReceiver::endpoint).collect();
    let sockets: Vec<_> = endpoints.iter().map(|endpoint| &endpoint.socket).collect();
    let (redirect, given) = Redirect::attach(link.index, &sockets, maps).during("attach the XDP program")?;
    let backlog: Arc<dyn Backlog> = Arc::new(AllQueues { endpoints, given });
    let queue = |sender| {
        // AF_XDP sends past the qdisc.
        let transmitter =
            if link.is_shaped { packet::transmitter(link.index)? } else { Box::new(XdpTransmitter(sender)) };
        Ok(Queue { receivers: Vec::new(), transmitter, backlogs: vec![backlog.clone(); workers] })
    };
    let mut queues = senders.into_iter().cycle().take(workers).map(queue).collect::<io::Result<Vec<_>>>()?;
    for (number, receiver) in receivers.into_iter().enumerate() {
        queues[number % workers].receivers.push(Box::new(receiver));
    }
    Ok((redirect, queues))
}

fn open_queue(link: &Link, queue: u32) -> io::Result<(XdpReceiver, SendRings)> {
    let socket = Socket::new(libc::AF_XDP, 0).during("open an AF_XDP socket")?;
    let length = (RECEIVE_BUFFERS + SEND_BUFFERS) as usize * BUFFER;
    let memory = Mapping::anonymous(length)?;
    let mut registration = libc::xdp_umem_reg::zeroed();
    registration.addr = memory.at::<u8>(0).expose_provenance() as u64;
    registration.len = length as u64;
    registration.chunk_size = BUFFER as u32;
    socket
        .set(SOL_XDP, libc::XDP_UMEM_REG, &registration)
        .during("lock memory for AF_XDP (see ulimit -l, or CAP_IPC_LOCK)")?;
    for (ring, size) in [
        (libc::XDP_UMEM_FILL_RING, RECEIVE_BUFFERS),
        (libc::XDP_RX_RING, RECEIVE_BUFFERS),
        (libc::XDP_TX_RING, SEND_BUFFERS),
        (libc::XDP_UMEM_COMPLETION_RING, SEND_BUFFERS),
    ] {
        socket.set(SOL_XDP, ring, &size).during("size an AF_XDP ring")?;
    }
    let offsets: libc::xdp_mmap_offsets = socket.get(SOL_XDP, libc::XDP_MMAP_OFFSETS)?;
    let mut fill = Ring::map(&socket, libc::XDP_UMEM_PGOFF_FILL_RING, offsets.fr, RECEIVE_BUFFERS)?;
    let received = Ring::map(&socket, libc::XDP_PGOFF_RX_RING as u64, offsets.rx, RECEIVE_BUFFERS)?;
    let outgoing = Ring::map(&socket, libc::XDP_PGOFF_TX_RING as u64, offsets.tx, SEND_BUFFERS)?;
    let completed = Ring::map(&socket, libc::XDP_UMEM_PGOFF_COMPLETION_RING, offsets.cr, SEND_BUFFERS)?;

    let mut buffers = (0..length as u64).step_by(BUFFER);
    buffers.by_ref().take(RECEIVE_BUFFERS as usize).for_each(|address| fill.push(address));
    bind(&socket, link.index, queue).during("bind an AF_XDP socket")?;
    let endpoint = Arc::new(Endpoint { socket, memory, queue, done: 0.into() });
    let receiver = XdpReceiver::new(Arc::clone(&endpoint), fill, received, link.is_veth);
    Ok((receiver, SendRings { endpoint, outgoing, completed, free: buffers.collect() }))
}

/// The kernel chooses zero-copy if the driver has it.
fn bind(socket: &Socket, index: u32, queue: u32) -> io::Result<()> {
    let mut address = libc::sockaddr_xdp::zeroed();
    address.sxdp_family = libc::AF_XDP as u16;
    address.sxdp_ifindex = index;
    address.sxdp_queue_id = queue;
    // The kernel frees a queue some time after its last socket has closed.
    for _ in 0..100 {
        match socket.bind(&address) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => std::thread::sleep(Duration::from_millis(20)),
            bound => return bound,
        }
    }
    Err(io::ErrorKind::ResourceBusy.into())
}
