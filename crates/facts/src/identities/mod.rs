//! Which device has which address, and what it is called.

use weir_wire::numbers::{ether, icmp, ip};
use weir_wire::{Address, Field, Packet};

use crate::{Name, Settings};

/// Shared by all workers.
#[derive(Debug, Default)]
pub struct Identities {}

impl Identities {
    /// Whether [`observe`](Self::observe) could learn from a packet. It wants every such packet, so their connections
    /// must stay in the engine.
    #[inline]
    pub fn concerns(packet: &Packet) -> bool {
        let key = packet.key;
        if !key.is_ip() {
            return matches!(key.eth_type(), ether::ARP | 0x88cc);
        }
        let (src, dst) = (key.get(Field::TpSrc) as u16, key.get(Field::TpDst) as u16);
        match key.protocol() {
            ip::TCP => src == 53 || dst == 53,
            ip::UDP => src == 53 || matches!(dst, 53 | 67 | 68 | 546 | 547),
            ip::ICMPV6 => matches!(src as u8, icmp::NEIGHBOUR_SOLICITATION | icmp::NEIGHBOUR_ADVERTISEMENT),
            _ => false,
        }
    }

    /// Learns from a whole packet that came in at `packet.meta.in_port`. A DNS query and its answer must both have the
    /// addresses that the asker sees: a query before NAT, and an answer after it. Seeing a packet twice does no harm.
    pub fn observe(&self, _packet: &Packet, _now: u64, _settings: &Settings) {}

    /// What the ends of a connection are called. `client_port` is where the client's packets come in: if it is known,
    /// the client has only the names that were learned there, so that a forged source address brings none.
    pub fn names(&self, _client: Address, _client_port: Option<u32>, _server: Address, _now: u64) -> Vec<Name> {
        Vec::new()
    }

    /// Changes whenever [`names`](Self::names) may have, except by expiry or eviction. It takes no lock. Read it first.
    #[inline]
    pub fn stamp(&self, _client: Address, _server: Address) -> u32 {
        0
    }

    /// Changes whenever any stamp has.
    #[inline]
    pub fn changes(&self) -> u64 {
        0
    }
}
