//! Who has taken something that is scarce.
//!
//! An address alone does not name a host: it may have all of a /64, or forge any other. Only its port is certain. So
//! shares are counted at three levels, each within the next, and a host that escapes one meets the next.

use weir_wire::Address;

use crate::hash::Keys;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Holder {
    /// As OpenFlow 1.0 numbers ports.
    pub(crate) port: u16,
    pub(crate) address: Address,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Address,
    /// A /24 or a /64.
    Network,
    Port,
}

impl Level {
    /// From the narrowest on.
    pub const ALL: [Self; 3] = [Self::Address, Self::Network, Self::Port];
}

impl Holder {
    #[inline(always)]
    pub fn new(in_port: u32, address: Address) -> Self {
        Self { port: in_port as u16, address }
    }

    /// The same for all that count as one at this level.
    #[inline]
    pub(crate) fn at(self, level: Level) -> Self {
        let address = match level {
            Level::Address => self.address,
            Level::Network => self.address.network(),
            Level::Port => Address::default(),
        };
        Self { address, ..self }
    }

    #[inline(always)]
    pub(crate) fn hash_by(self, keys: &Keys) -> u64 {
        keys.word(keys.address(self.address), self.port.into())
    }
}
