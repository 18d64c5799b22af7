//! Classic BPF instructions, which sockets and tc take without a compiler or the `bpf` system call.

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};

pub type Instruction = libc::sock_filter;

pub const fn statement(code: u32, constant: u32) -> Instruction {
    Instruction { code: code as u16, jt: 0, jf: 0, k: constant }
}

/// Loads one of the `SKF_AD_*` facts that the kernel keeps beside a packet.
pub const fn load_fact(fact: i32) -> Instruction {
    statement(BPF_LD | BPF_W | BPF_ABS, (libc::SKF_AD_OFF + fact) as u32)
}

/// Skips `if_equal` instructions when the accumulator equals `value`, and `otherwise` when not.
pub const fn skip_if(value: u32, if_equal: u8, otherwise: u8) -> Instruction {
    Instruction { code: (BPF_JMP | BPF_JEQ | BPF_K) as u16, jt: if_equal, jf: otherwise, k: value }
}

pub const fn answer(value: u32) -> Instruction {
    statement(BPF_RET | BPF_K, value)
}

/// The program as the kernel lays it out in memory.
pub fn to_bytes(program: &[Instruction]) -> Vec<u8> {
    program
        .iter()
        .flat_map(|step| [&step.code.to_ne_bytes()[..], &[step.jt, step.jf], &step.k.to_ne_bytes()].concat())
        .collect()
}
