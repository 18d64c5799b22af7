//! The XDP program that hands every frame of an interface to the AF_XDP socket of its queue.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use super::socket::Socket;
use super::{During, check};

const MAP_CREATE: u32 = 0;
const MAP_UPDATE_ELEM: u32 = 2;
const PROG_LOAD: u32 = 5;
const LINK_CREATE: u32 = 28;
const MAP_TYPE_XSKMAP: u32 = 17;
const PROG_TYPE_XDP: u32 = 6;
const ATTACH_XDP: u32 = 37;

/// The attached program. The kernel detaches it when this is dropped or the daemon dies.
pub struct Redirect {
    _link: OwnedFd,
}

impl Redirect {
    /// `sockets` are in the order of the interface's queues.
    pub fn attach(index: u32, sockets: &[&Socket]) -> io::Result<Self> {
        let map =
            create(MAP_CREATE, &[MAP_TYPE_XSKMAP, 4, 4, sockets.len() as u32]).during("create an XDP socket map")?;
        for (queue, socket) in (0u32..).zip(sockets) {
            let descriptor = socket.raw();
            let update = [[map.as_raw_fd() as u32, 0], address(&queue), address(&descriptor)];
            bpf(MAP_UPDATE_ELEM, update.as_flattened()).during("fill the XDP socket map")?;
        }
        let code = program(&map);
        let load = [[PROG_TYPE_XDP, code.len() as u32], address(code.as_ptr()), address(c"Apache-2.0".as_ptr())];
        let program = create(PROG_LOAD, load.as_flattened()).during("load the XDP program")?;
        let link = create(LINK_CREATE, &[program.as_raw_fd() as u32, index, ATTACH_XDP]);
        Ok(Self { _link: link.during("attach the XDP program")? })
    }
}

/// `struct bpf_insn`.
#[repr(C)]
struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    constant: i32,
}

/// `return bpf_redirect_map(map, context->rx_queue_index, XDP_DROP);`
fn program(map: &OwnedFd) -> [Instruction; 6] {
    let step = |code, target: u8, source: u8, offset, constant| {
        let registers = if cfg!(target_endian = "little") { source << 4 | target } else { target << 4 | source };
        Instruction { code, registers, offset, constant }
    };
    [
        step(0x61, 2, 1, 16, 0),              // r2 = context->rx_queue_index
        step(0x18, 1, 1, 0, map.as_raw_fd()), // r1 = map, which takes two slots
        step(0x00, 0, 0, 0, 0),
        step(0xb7, 3, 0, 0, 1),  // r3 = XDP_DROP, for a queue without a socket
        step(0x85, 0, 0, 0, 51), // call bpf_redirect_map
        step(0x95, 0, 0, 0, 0),  // exit
    ]
}

/// A pointer as the two words of a 64-bit field.
fn address<T>(pointer: *const T) -> [u32; 2] {
    let value = pointer.expose_provenance() as u64;
    let (low, high) = (value as u32, (value >> 32) as u32);
    if cfg!(target_endian = "little") { [low, high] } else { [high, low] }
}

/// `fields` are the leading words of `union bpf_attr`. The kernel takes the rest as zero.
fn bpf(command: u32, fields: &[u32]) -> io::Result<libc::c_long> {
    // SAFETY: the four commands of this module only read the fields and what they point at.
    check(unsafe { libc::syscall(libc::SYS_bpf, command, fields.as_ptr(), size_of_val(fields)) })
}

fn create(command: u32, fields: &[u32]) -> io::Result<OwnedFd> {
    let descriptor = bpf(command, fields)?;
    // SAFETY: the commands that create something return a new descriptor, which has no other owner.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor as i32) })
}
