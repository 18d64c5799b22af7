//! What a thread needs to watch a port's interface by itself, without ever waiting for a worker.
//!
//! A packet socket sees each frame before tc does, so these work whichever path the port's traffic takes. A filter in
//! the kernel keeps that traffic from them.
#![allow(unsafe_code)]

use std::io;
use std::num::NonZeroU64;
use std::os::fd::{AsFd, BorrowedFd};

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_K, BPF_LD, BPF_W, SOL_PACKET, SOL_SOCKET};
use weir_wire::{Frame, Meta};

pub use crate::kernel::doorbell::Doorbell;
use crate::kernel::filter::{Instruction, answer, load_fact, skip_if, statement};
use crate::kernel::isolation::MARK;
pub use crate::kernel::link::{Link, LinkMonitor};
pub use crate::kernel::netlink::octets;
pub use crate::kernel::poll::{Poller, Readiness};
use crate::kernel::socket::Socket;
use crate::port::virtio;

/// The bytes that a frame must have, each with its offset. A frame that ends before one of them fits no later pattern.
pub type Pattern = Vec<(usize, Vec<u8>)>;

/// `TC_PRIO_CONTROL`, which the kernel's qdiscs with bands send first.
const CONTROL_PRIORITY: u32 = 7;
/// Above all ordinary threads, and below those of interrupts.
const REAL_TIME_PRIORITY: i32 = 10;

/// Receives the untagged frames that fit a pattern, and sends through the interface's qdisc.
pub struct Listener {
    socket: Socket,
    /// It only sends. Setting its priority takes a capability, which the thread that sends has not.
    urgent: Socket,
}

impl Listener {
    pub fn open(index: u32, wanted: &[Pattern]) -> io::Result<Self> {
        let open = |priority: u32| {
            let socket = Socket::new(libc::AF_PACKET, 0)?;
            socket.set(SOL_PACKET, libc::PACKET_VNET_HDR, &1u32)?;
            socket.set(SOL_SOCKET, libc::SO_MARK, &MARK)?;
            socket.set(SOL_SOCKET, libc::SO_PRIORITY, &priority).map(|()| socket)
        };
        let urgent = open(CONTROL_PRIORITY)?;
        urgent.bind_to_interface(index, 0)?;
        Ok(Self { socket: listen(open(0)?, index, &program(&[], wanted))?, urgent })
    }

    /// Takes a frame without waiting. One that is too long for the buffer is cut short.
    pub fn receive<'a>(&self, buffer: &'a mut [u8]) -> Option<Frame<'a>> {
        let length = self.socket.receive(buffer).ok()?.min(buffer.len());
        let meta = virtio::read(buffer.first_chunk()?, Meta::default()).unwrap_or_default();
        Some(Frame::new(&mut buffer[..length], virtio::HEADER_LEN, meta))
    }

    /// An urgent frame passes those that wait, if the qdisc lets it.
    pub fn send(&self, frame: &[u8], is_urgent: bool) -> io::Result<()> {
        let socket = if is_urgent { &self.urgent } else { &self.socket };
        socket.send(&[&virtio::Header::default(), frame].concat())
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Counts frames in the kernel. It is a socket that is never read: once it is full, a frame costs no copy and no wake-up.
pub struct Tally(Socket);

impl Tally {
    pub fn open(index: u32, except: &[Pattern], wanted: &[Pattern]) -> io::Result<Self> {
        let socket = Socket::new(libc::AF_PACKET, 0)?;
        socket.set(SOL_SOCKET, libc::SO_RCVBUF, &0u32)?;
        listen(socket, index, &program(except, wanted)).map(Self)
    }

    pub fn count_instead(&self, wanted: &[Pattern]) -> io::Result<()> {
        self.0.set_program(SOL_SOCKET, libc::SO_ATTACH_FILTER, &program(&[], wanted))
    }

    /// Since the last call.
    pub fn take(&self) -> u32 {
        self.0.get::<libc::tpacket_stats>(SOL_PACKET, libc::PACKET_STATISTICS).map_or(0, |counts| counts.tp_packets)
    }
}

/// Has the calling thread woken on time, as far as its privileges allow.
pub fn be_punctual() {
    let _ = rustix::thread::set_current_timer_slack(NonZeroU64::new(1000));
    let priority = libc::sched_param { sched_priority: REAL_TIME_PRIORITY };
    // SAFETY: the kernel only reads the structure, which outlives the call.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO | libc::SCHED_RESET_ON_FORK, &priority) };
}

fn listen(socket: Socket, index: u32, program: &[Instruction]) -> io::Result<Socket> {
    socket.set_program(SOL_SOCKET, libc::SO_ATTACH_FILTER, program)?;
    socket.set(SOL_PACKET, libc::PACKET_IGNORE_OUTGOING, &1u32)?;
    socket.bind_to_interface(index, libc::ETH_P_ALL as u16).map(|()| socket)
}

fn program(except: &[Pattern], wanted: &[Pattern]) -> Vec<Instruction> {
    // The kernel has taken a tag out of the frame by now. One that has only a priority is as none.
    let mut program = vec![load_fact(libc::SKF_AD_VLAN_TAG_PRESENT), skip_if(0, 4, 0)];
    program.extend([load_fact(libc::SKF_AD_VLAN_TAG), statement(BPF_ALU | BPF_AND | BPF_K, 0xfff)]);
    program.extend([skip_if(0, 1, 0), answer(0)]);
    program.extend(except.iter().flat_map(|pattern| answer_if(pattern, 0)));
    program.extend(wanted.iter().flat_map(|pattern| answer_if(pattern, u32::MAX)));
    program.push(answer(0));
    program
}

fn answer_if(pattern: &Pattern, verdict: u32) -> Vec<Instruction> {
    let mut tests = Vec::new();
    for (offset, bytes) in pattern {
        let mut rest = &bytes[..];
        for (width, size) in [(4, BPF_W), (2, BPF_H), (1, BPF_B)] {
            while let Some((part, after)) = rest.split_at_checked(width) {
                let load = statement(BPF_LD | size | BPF_ABS, (offset + bytes.len() - rest.len()) as u32);
                tests.push((load, part.iter().fold(0, |value, &byte| value << 8 | u32::from(byte))));
                rest = after;
            }
        }
    }
    let steps = tests.iter().zip((0..tests.len()).rev());
    let steps = steps.flat_map(|(&(load, value), later)| [load, skip_if(value, 0, 2 * later as u8 + 1)]);
    steps.chain([answer(verdict)]).collect()
}
