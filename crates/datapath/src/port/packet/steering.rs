//! Has the kernel give each frame straight to the worker that owns its connection.
//!
//! The program computes the engine's own hash. Where it cannot, as behind a second VLAN tag or an extension header, it
//! only costs a hand-over: the engine decides who owns a connection, not this.

use std::io;

use libc::{
    BPF_ABS, BPF_ALU, BPF_B, BPF_H, BPF_IND, BPF_K, BPF_LD, BPF_LDX, BPF_MEM, BPF_MISC, BPF_MSH, BPF_ST, BPF_W, BPF_X,
};
use weir_wire::numbers::{ether, ip};

use crate::kernel::filter::{Instruction, answer, load_fact, skip_if, statement};
use crate::kernel::socket::Socket;

const FROM_ACCUMULATOR: u32 = 0x10;
const COPY_TO_X: Instruction = statement(BPF_MISC, 0);

/// How frames are spread over the workers.
#[derive(Clone, Copy)]
pub struct Steering {
    pub workers: usize,
    /// The multiplier of the engine's owner hash.
    pub key: u32,
}

impl Steering {
    /// Adds a socket to a fanout group, or founds one. Members take the workers' numbers in the order that they join.
    pub(super) fn join(self, socket: &Socket, group: Option<u16>) -> io::Result<u16> {
        let option = |flags: u32, id: u16| (libc::PACKET_FANOUT_CBPF | flags) << 16 | u32::from(id);
        if let Some(id) = group {
            return socket.set(libc::SOL_PACKET, libc::PACKET_FANOUT, &option(0, id)).map(|()| id);
        }
        socket.set(libc::SOL_PACKET, libc::PACKET_FANOUT, &option(libc::PACKET_FANOUT_FLAG_UNIQUEID, 0))?;
        socket.set_program(libc::SOL_PACKET, libc::PACKET_FANOUT_DATA, &self.program())?;
        Ok(socket.get::<u32>(libc::SOL_PACKET, libc::PACKET_FANOUT)? as u16)
    }

    /// Offsets count from the IP header. The kernel takes the answer modulo the number of members.
    fn program(self) -> Vec<Instruction> {
        let load = |width, at| statement(BPF_LD | width | BPF_ABS, at);
        let ipv4 = self.hash(
            12..20,
            // The protocol, with any sign of a fragment above it, since a fragment may have no ports.
            &[load(BPF_W, 6), statement(BPF_ALU | libc::BPF_AND | BPF_K, 0x3fff_00ff)],
            statement(BPF_LDX | BPF_B | BPF_MSH, 0),
        );
        let ipv6 = self.hash(8..40, &[load(BPF_B, 6)], statement(BPF_LDX | libc::BPF_IMM, 40));
        let mut program = vec![load_fact(libc::SKF_AD_PROTOCOL)];
        for (kind, hash) in [(ether::IPV4, ipv4), (ether::IPV6, ipv6)] {
            program.push(skip_if(kind.into(), 0, hash.len() as u8));
            program.extend(hash);
        }
        program.push(answer(0));
        program
    }

    /// Hashes the words at `addresses`, and the ports if `load_protocol` finds a protocol that has them.
    fn hash(
        self,
        addresses: std::ops::Range<u32>,
        load_protocol: &[Instruction],
        find_ports: Instruction,
    ) -> Vec<Instruction> {
        let (save, recall) = (statement(BPF_ST, 0), statement(BPF_LD | BPF_MEM, 0));
        let mix = |load| [load, COPY_TO_X, recall, statement(BPF_ALU | libc::BPF_XOR | BPF_X, 0), save];
        let port = |at| [&[find_ports][..], &mix(statement(BPF_LD | BPF_H | BPF_IND, at))].concat();
        let ports = [port(0), port(2)].concat();

        let mut code = vec![statement(BPF_LD | libc::BPF_IMM, 0), save];
        code.extend(addresses.step_by(4).flat_map(|at| mix(statement(BPF_LD | BPF_W | BPF_ABS, at))));
        code.extend(load_protocol);
        code.extend([
            skip_if(ip::TCP.into(), 2, 0),
            skip_if(ip::UDP.into(), 1, 0),
            skip_if(ip::SCTP.into(), 0, ports.len() as u8),
        ]);
        code.extend(ports);
        code.extend([
            recall,
            statement(BPF_ALU | libc::BPF_MUL | BPF_K, self.key),
            statement(BPF_ALU | libc::BPF_RSH | BPF_K, 16),
            statement(libc::BPF_RET | FROM_ACCUMULATOR, 0),
        ]);
        code
    }
}
