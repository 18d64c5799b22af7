//! The ClientHello in QUIC's Initial packets. The signatures here are final; the bodies follow.
#![allow(unused_variables)]

use crate::tls::ClientHello;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// No datagram so far held a client's Initial packet that could be decrypted.
    NotQuic,
    /// It is QUIC, and the hello is not yet whole.
    More,
    Hello(ClientHello),
    /// It is QUIC, but the hello is malformed, contradicts itself or is too long.
    Failed,
}

#[derive(Default)]
pub struct Initials {}

impl Initials {
    /// Takes the next datagram from the client.
    pub fn feed(&mut self, datagram: &[u8]) -> Progress {
        Progress::NotQuic
    }
    /// The version of the last packet that was decrypted.
    pub fn version(&self) -> Option<u32> {
        None
    }
    /// The bytes held on the heap.
    pub fn memory(&self) -> usize {
        0
    }
}
