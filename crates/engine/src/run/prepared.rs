//! What is worked out for a whole batch before any of its packets runs.

use weir_wire::{Frame, Headers, Packet};

use crate::Reason;
use crate::connections::{Connections, Key, Role};

#[derive(Clone, Default)]
#[repr(C, align(64))]
pub struct Prepared {
    /// Where the packet is tracked, with the hash of that tuple. Filled in only if the pipeline has connections.
    pub key: Key,
    pub hash: u64,
    /// The slot in which its connection most likely is.
    pub candidate: Option<u32>,
    /// Why there is no key.
    pub keyless: Option<Reason>,
    pub first_lookup: FirstLookup,
    pub headers: Headers,
}

impl AsRef<[u64]> for Prepared {
    fn as_ref(&self) -> &[u64] {
        self.headers.key.words()
    }
}

impl Prepared {
    /// For a frame that is in no batch.
    pub fn of(frame: &Frame, connections: &Connections) -> Self {
        let mut prepared = Self { headers: Headers::of(frame), ..Self::default() };
        prepared.find_key(frame, connections);
        prepared
    }

    #[inline(always)]
    pub fn find_key(&mut self, frame: &Frame, connections: &Connections) {
        // Apart from the rest, the usual tuple stays in registers until it is hashed.
        if self.headers.layout.flaw.is_none()
            && let Some(tuple) = self.headers.tuple()
            && !tuple.is_icmp()
        {
            (self.hash, self.keyless) = (connections.hash(&tuple), None);
            self.key = Key { tuple, role: Role::Plain };
        } else {
            self.find_any_key(frame, connections);
        }
    }

    #[inline(never)]
    fn find_any_key(&mut self, frame: &Frame, connections: &Connections) {
        match Key::of(&Packet::new(frame, &self.headers)) {
            Ok(key) => (self.key, self.hash, self.keyless) = (key, connections.hash(&key.tuple), None),
            Err(reason) => self.keyless = Some(reason),
        }
    }
}

/// What the batch already knows of a packet's lookup in the first table.
#[derive(Clone, Copy, Default)]
pub enum FirstLookup {
    #[default]
    Unknown,
    CacheHash(u64),
    Found(Option<u32>),
}
