//! Packet sockets: the default kind of port, which works on any Ethernet interface and leaves its offloads on.
//!
//! Each worker has one socket. With several, they form a fanout group whose program picks the connection's owner.

mod receive;
mod steering;
mod transmit;

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::{Arc, Weak};

use libc::{SOL_PACKET, SOL_SOCKET};

use self::receive::RingReceiver;
pub use self::steering::Steering;
use self::transmit::BatchTransmitter;
use super::{Queue, Transmitter};
use crate::kernel::During;
use crate::kernel::filter::{answer, load_fact, skip_if};
use crate::kernel::isolation::MARK;
use crate::kernel::socket::Socket;

/// Ring slots for a whole port. They are divided among the workers, down to a least share.
const RING_FRAMES: usize = 2048;
const LEAST_SLOTS: usize = 512;
/// What a socket may hold of frames that are too long for a slot, and of frames on their way out. The kernel doubles it.
const BUFFER_BYTES: u32 = 8 << 20;

/// A port's sockets, for as long as its queues have them open.
#[derive(Default)]
pub struct Sockets(Vec<Weak<Socket>>);

impl Sockets {
    pub fn filter(&self, gatekeeper: Option<BorrowedFd>) -> io::Result<()> {
        // A fanout group pays no heed to `PACKET_IGNORE_OUTGOING`, so the filter says it again.
        let incoming =
            [load_fact(libc::SKF_AD_PKTTYPE), skip_if(libc::PACKET_OUTGOING.into(), 0, 1), answer(0), answer(u32::MAX)];
        let filtered = self.0.iter().filter_map(Weak::upgrade).try_for_each(|socket| match gatekeeper {
            Some(program) => socket.set(SOL_SOCKET, libc::SO_ATTACH_BPF, &(program.as_raw_fd() as u32)),
            None => socket.set_program(SOL_SOCKET, libc::SO_ATTACH_FILTER, &incoming),
        });
        filtered.during("filter a packet socket")
    }
}

/// The `gatekeeper` keeps from the sockets what the kernel forwards.
pub fn open(index: u32, steering: Steering, gatekeeper: Option<BorrowedFd>) -> io::Result<(Sockets, Vec<Queue>)> {
    let slots = (RING_FRAMES / steering.workers).max(LEAST_SLOTS).next_power_of_two();
    let (mut queues, mut sockets, mut backlogs, mut group) = (Vec::new(), Vec::new(), Vec::new(), None);
    for _ in 0..steering.workers {
        let socket = Arc::new(new_socket().during("open a packet socket")?);
        let receiver = RingReceiver::new(Arc::clone(&socket), slots).during("map a receive ring")?;
        socket.bind_to_interface(index, libc::ETH_P_ALL as u16).during("bind a packet socket")?;
        if steering.workers > 1 {
            group = Some(steering.join(&socket, group).during("spread packets over the workers")?);
        }
        let transmitter = Box::new(BatchTransmitter::new(Arc::clone(&socket)));
        backlogs.push(receiver.backlog());
        queues.push(Queue { receivers: vec![Box::new(receiver)], transmitter, backlogs: Vec::new() });
        sockets.push(Arc::downgrade(&socket));
    }
    queues.iter_mut().for_each(|queue| queue.backlogs.clone_from(&backlogs));
    let sockets = Sockets(sockets);
    sockets.filter(gatekeeper)?;
    Ok((sockets, queues))
}

/// Every worker sends. Only the first receives, so that all frames stay in order.
pub fn open_in_order(index: u32, steering: Steering) -> io::Result<(Sockets, Vec<Queue>)> {
    let (sockets, mut queues) = open(index, Steering { workers: 1, ..steering }, None)?;
    for _ in 1..steering.workers {
        queues.push(Queue { receivers: Vec::new(), transmitter: transmitter(index)?, backlogs: Vec::new() });
    }
    Ok((sockets, queues))
}

fn new_socket() -> io::Result<Socket> {
    let socket = Socket::new(libc::AF_PACKET, 0)?;
    // Deaf until the whole group stands, or each member would get its own copy of a frame.
    socket.set_program(SOL_SOCKET, libc::SO_ATTACH_FILTER, &[answer(0)])?;
    socket.set(SOL_PACKET, libc::PACKET_VNET_HDR, &1u32)?;
    socket.set(SOL_PACKET, libc::PACKET_IGNORE_OUTGOING, &1u32)?;
    socket.set(SOL_SOCKET, libc::SO_MARK, &MARK)?;
    socket.size_buffers(BUFFER_BYTES).map(|()| socket)
}

/// For sending through an interface's qdisc, and receiving nothing.
pub fn transmitter(index: u32) -> io::Result<Box<dyn Transmitter>> {
    let socket = new_socket().during("open a packet socket")?;
    socket.bind_to_interface(index, 0).during("bind a packet socket")?;
    Ok(Box::new(BatchTransmitter::new(Arc::new(socket))))
}
