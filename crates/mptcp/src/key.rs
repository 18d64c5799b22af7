//! What follows from the key that each end announces.

use sha2::{Digest, Sha256};

use crate::Sequence;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V0,
    V1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    /// By which a new subflow names the session to the key's owner.
    pub token: u32,
    pub initial_sequence: u64,
}

impl Key {
    pub fn new(key: u64, version: Version) -> Self {
        let ends = |hash: &[u8]| Self {
            token: hash.first_chunk().copied().map_or(0, u32::from_be_bytes),
            initial_sequence: hash.last_chunk().copied().map_or(0, u64::from_be_bytes),
        };
        match version {
            Version::V0 => ends(&sha1_smol::Sha1::from(key.to_be_bytes()).digest().bytes()),
            Version::V1 => ends(&Sha256::digest(key.to_be_bytes())),
        }
    }

    /// The number of the owner's first byte of data.
    pub fn first_byte(self) -> Sequence {
        Sequence { value: self.initial_sequence.wrapping_add(1), is_wide: true }
    }
}
