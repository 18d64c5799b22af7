//! Packet sockets: the default kind of port, which works on any Ethernet interface and leaves its offloads on.
//!
//! Each worker has one socket. With several, they form a fanout group whose program picks the connection's owner.

mod receive;
mod steering;
mod transmit;

use std::io;
use std::sync::Arc;

use libc::{SOL_PACKET, SOL_SOCKET};

use self::receive::RingReceiver;
pub use self::steering::Steering;
use self::transmit::BatchTransmitter;
use super::Queue;
use crate::kernel::During;
use crate::kernel::filter::{answer, load_fact, skip_if};
use crate::kernel::isolation::MARK;
use crate::kernel::socket::{Plain, Socket};

/// Ring slots for a whole port. They are divided among the workers, down to a least share.
const SLOTS: usize = 2048;
const LEAST_SLOTS: usize = 512;
/// What a socket may hold of frames that are too long for a slot, and of frames on their way out. The kernel doubles it.
const BUFFER_BYTES: u32 = 8 << 20;

pub fn open(index: u32, steering: Steering) -> io::Result<Vec<Queue>> {
    let slots = (SLOTS / steering.workers).max(LEAST_SLOTS).next_power_of_two();
    let (mut queues, mut sockets, mut group) = (Vec::new(), Vec::new(), None);
    for _ in 0..steering.workers {
        let socket = Arc::new(new_socket().during("open a packet socket")?);
        let receiver = RingReceiver::new(Arc::clone(&socket), slots).during("map a receive ring")?;
        bind(&socket, index).during("bind a packet socket")?;
        if steering.workers > 1 {
            group = Some(steering.join(&socket, group).during("spread packets over the workers")?);
        }
        let transmitter = Box::new(BatchTransmitter::new(Arc::clone(&socket)));
        queues.push(Queue { receivers: vec![Box::new(receiver)], transmitter });
        sockets.push(socket);
    }
    // A fanout group pays no heed to `PACKET_IGNORE_OUTGOING`, so the filter says it again.
    let incoming =
        [load_fact(libc::SKF_AD_PKTTYPE), skip_if(libc::PACKET_OUTGOING.into(), 0, 1), answer(0), answer(u32::MAX)];
    for socket in sockets {
        socket.set_program(SOL_SOCKET, libc::SO_ATTACH_FILTER, &incoming).during("filter a packet socket")?;
    }
    Ok(queues)
}

fn new_socket() -> io::Result<Socket> {
    let socket = Socket::new(libc::AF_PACKET, 0)?;
    // Deaf until the whole group stands, or each member would get its own copy of a frame.
    socket.set_program(SOL_SOCKET, libc::SO_ATTACH_FILTER, &[answer(0)])?;
    socket.set(SOL_PACKET, libc::PACKET_VNET_HDR, &1u32)?;
    socket.set(SOL_PACKET, libc::PACKET_IGNORE_OUTGOING, &1u32)?;
    socket.set(SOL_SOCKET, libc::SO_MARK, &MARK)?;
    for (forced, capped) in [(libc::SO_RCVBUFFORCE, libc::SO_RCVBUF), (libc::SO_SNDBUFFORCE, libc::SO_SNDBUF)] {
        // The root of a user namespace may not pass the system's cap.
        socket.set(SOL_SOCKET, forced, &BUFFER_BYTES).or_else(|_| socket.set(SOL_SOCKET, capped, &BUFFER_BYTES))?;
    }
    Ok(socket)
}

fn bind(socket: &Socket, index: u32) -> io::Result<()> {
    let mut address = libc::sockaddr_ll::zeroed();
    address.sll_family = libc::AF_PACKET as u16;
    address.sll_protocol = (libc::ETH_P_ALL as u16).to_be();
    address.sll_ifindex = index as i32;
    socket.bind(&address)
}

/// Keeps an interface promiscuous for as long as it lives, which is never longer than the daemon does.
pub struct Promiscuity {
    _member: Socket,
}

impl Promiscuity {
    pub fn new(index: u32) -> io::Result<Self> {
        let socket = Socket::new(libc::AF_PACKET, 0).during("open a packet socket")?;
        let mut request = libc::packet_mreq::zeroed();
        request.mr_ifindex = index as i32;
        request.mr_type = libc::PACKET_MR_PROMISC as u16;
        socket.set(SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, &request).during("make it promiscuous")?;
        Ok(Self { _member: socket })
    }
}
