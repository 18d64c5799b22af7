//! Where each side of a connection comes in, for those who meter traffic.

use weir_wire::numbers::VLAN_ID;
use weir_wire::{Frame, Headers};

use super::{Connections, Side};
use crate::tier::Envelope;

/// How the first packet of a side arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entrance {
    pub port: u32,
    /// That of the outer tag, or 0.
    pub vlan: u16,
    /// The bytes before the IP header.
    pub link_header: u16,
}

impl Entrance {
    pub(crate) fn of(frame: &Frame, Headers { key, layout }: &Headers) -> Self {
        Self { port: frame.meta.in_port, vlan: key.vlan(), link_header: layout.network }
    }
}

impl Connections {
    /// For a connection from before a restart, whose packets may never come to the engine.
    pub fn note_envelope(&mut self, slot: u32, side: Side, &Envelope { port, tag, .. }: &Envelope) {
        if self.switch.settings.meter {
            let entrance = Entrance { port, vlan: tag as u16 & VLAN_ID, link_header: if tag == 0 { 14 } else { 18 } };
            self.get_mut(slot).note_entrance(side, entrance);
        }
    }
}
