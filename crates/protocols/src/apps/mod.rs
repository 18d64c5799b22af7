//! Recognises an application by what its first packets hold.

mod app;

pub use app::App;

use crate::Direction;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carrier {
    Tcp,
    Udp,
}

/// Looks at the start of one connection.
#[derive(Debug)]
pub struct Recogniser {
    _carrier: Carrier,
}

impl Recogniser {
    /// `ports` are the client's and the server's.
    pub fn new(carrier: Carrier, _ports: [u16; 2]) -> Self {
        Self { _carrier: carrier }
    }

    /// Takes a direction's next bytes or its next datagram, of which `missing` more bytes were not captured.
    pub fn feed(&mut self, _direction: Direction, _data: &[u8], _missing: usize) -> Option<App> {
        None
    }
}
