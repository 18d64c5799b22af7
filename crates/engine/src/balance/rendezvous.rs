//! Weighted rendezvous hashing.
//!
//! For each connection, every backend draws a waiting time from a hash of the two. The times are exponentially
//! distributed, with the backend's weight for a rate, so each is first with just its share of the weights. No time
//! depends on another backend. When one leaves, joins or changes its weight, only connections that it loses or wins
//! choose differently, and there is no table to rebuild when health changes.
//!
//! The hash has no key and must never change: switches of different versions have to agree.

use std::iter;
use std::net::SocketAddr;

use weir_wire::{Address, Tuple};

use super::{Backend, Pool};

impl Pool {
    /// The backends that would take a new connection, from its first choice on.
    pub fn choices(&self, tuple: &Tuple) -> impl Iterator<Item = &Backend> {
        let connection = match self.persistent {
            true => endpoint(0, tuple.src, 0),
            false => endpoint(endpoint(tuple.protocol.into(), tuple.src, tuple.src_port), tuple.dst, tuple.dst_port),
        };
        let mut passed = -1.0;
        iter::from_fn(move || {
            let able = self.backends.iter().filter(|one| one.is_available() && one.address.is_ipv6() == tuple.v6);
            let times =
                able.map(|backend| (waiting_time(absorb(connection, backend.name), backend.weight.into()), backend));
            let (time, backend) = times.filter(|(time, _)| *time > passed).min_by(|a, b| a.0.total_cmp(&b.0))?;
            passed = time;
            Some(backend)
        })
    }
}

pub fn name(backend: SocketAddr) -> u64 {
    endpoint(0, backend.ip().into(), backend.port())
}

pub fn waiting_time(draw: u64, weight: f64) -> f64 {
    let uniform = ((draw >> 11) + 1) as f64 / (1u64 << 53) as f64;
    -uniform.ln() / weight
}

pub fn endpoint(hash: u64, address: Address, port: u16) -> u64 {
    [address.high, address.low, port.into()].into_iter().fold(hash, absorb)
}

/// One step of SplitMix64.
pub fn absorb(hash: u64, word: u64) -> u64 {
    let mut state = (hash ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15);
    state = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    state = (state ^ state >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    state ^ state >> 31
}
