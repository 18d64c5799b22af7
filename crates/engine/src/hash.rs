//! Keyed hashes of addresses and tuples, for the tables that packets index.

use std::hash::{BuildHasher, RandomState};

use weir_wire::{Address, Tuple};

/// Multiplies to 128 bits and folds the halves together.
#[inline(always)]
pub const fn mix(a: u64, b: u64) -> u64 {
    let product = a as u128 * b as u128;
    product as u64 ^ (product >> 64) as u64
}

pub fn random() -> u64 {
    RandomState::new().hash_one(0)
}

/// Whoever does not know the keys cannot choose packets that collide.
#[derive(Clone, Copy, Debug)]
pub struct Keys([u64; 4]);

impl Keys {
    pub fn random() -> Self {
        Self::from_seed(random())
    }

    pub const fn from_seed(seed: u64) -> Self {
        const fn next(state: u64) -> u64 {
            mix(state ^ 0x2545_f491_4f6c_dd1d, 0x9e37_79b9_7f4a_7c15) | 1
        }
        let first = next(next(seed));
        let second = next(first);
        let third = next(second);
        Self([first, second, third, next(third)])
    }

    /// Takes one more word into a hash.
    #[inline(always)]
    pub fn word(&self, hash: u64, word: u64) -> u64 {
        mix(hash ^ word ^ self.0[2], self.0[3])
    }

    #[inline(always)]
    pub fn address(&self, address: Address) -> u64 {
        self.word(0, mix(address.high ^ self.0[0], address.low ^ self.0[1]))
    }

    /// The same for both directions of a connection.
    #[inline(always)]
    pub fn tuple(&self, tuple: &Tuple) -> u64 {
        let end = |address: Address, port: u16| {
            let address = if tuple.v6 { self.address(address) } else { address.low << 16 };
            mix(address ^ u64::from(port) ^ self.0[0], self.0[1])
        };
        let ends = end(tuple.src, tuple.src_port).wrapping_add(end(tuple.dst, tuple.dst_port));
        self.word(ends, tuple.protocol.into())
    }
}
