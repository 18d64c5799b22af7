//! What devices say on their own link: ARP, neighbour discovery, LLDP and DHCP.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use weir_protocols::dhcp::{Kind, Message};
use weir_protocols::lldp::Advertisement;
use weir_wire::numbers::icmp;
use weir_wire::{Field, Packet};

use super::devices::{BINDING_LIFE, Station};
use super::ledger::{Entry, Ledger, Limits};
use super::{Refusal, SECOND, Tables, after, is_unicast, name_from, sharing};
use crate::Settings;

/// Longer than the pauses between a client's attempts.
const REQUEST_LIFE: u64 = 120 * SECOND;
/// What a lease without end is cut to: a year.
const MAX_LEASE_SECONDS: u32 = 365 * 86_400;
/// The groups that LLDP is sent to, which differ in their last byte.
const LLDP_GROUPS: [u128; 3] = [0x0180_c200_0000, 0x0180_c200_0003, 0x0180_c200_000e];

/// DHCP requests by client and transaction, with the name that each asked for.
pub type Requests = Ledger<(Vec<u8>, u32), Option<Arc<str>>>;
pub const REQUESTS: Limits = Limits { all: 16_384, port: 4096, host: 8 };

impl Tables {
    fn sender(&self, packet: &Packet) -> Station {
        Station { port: sharing::port_of(packet, self.journal.is_some()), host: packet.key.get(Field::EthSrc) }
    }

    pub fn arp(&mut self, packet: &Packet, now: u64) -> Result<(), Refusal> {
        let key = packet.key;
        if !matches!(key.get(Field::ArpOp), 1 | 2) {
            return Ok(());
        }
        let address = Ipv4Addr::from_bits(key.get(Field::ArpSpa) as u32);
        self.claim(packet, address.into(), key.get(Field::ArpSha), now)
    }

    pub fn neighbour(&mut self, packet: &Packet, now: u64) -> Result<(), Refusal> {
        let key = packet.key;
        // Hosts ignore one that a router has forwarded.
        if key.get(Field::IpTtl) != 255 || key.get(Field::IcmpCode) != 0 {
            return Ok(());
        }
        let (address, option) = match key.get(Field::IcmpType) as u8 {
            icmp::NEIGHBOUR_SOLICITATION => (Field::Ipv6Src, Field::NdSll),
            _ => (Field::NdTarget, Field::NdTll),
        };
        let mac = Some(key.get(option)).filter(|mac| *mac != 0).unwrap_or(self.sender(packet).host);
        self.claim(packet, Ipv6Addr::from_bits(key.get(address)).into(), mac, now)
    }

    /// A probe for a duplicate has no address yet, and nobody speaks for another MAC address.
    fn claim(&mut self, packet: &Packet, address: IpAddr, mac: u128, now: u64) -> Result<(), Refusal> {
        let station = self.sender(packet);
        if !is_unicast(address) || mac != station.host {
            return Ok(());
        }
        self.bind(address.into(), station, now.saturating_add(BINDING_LIFE), now)
    }

    pub fn lldp(&mut self, packet: &Packet, now: u64) -> Result<(), Refusal> {
        let body = packet.bytes.get(packet.layout.network.into()..);
        let is_for_neighbours = LLDP_GROUPS.contains(&packet.key.get(Field::EthDst));
        let Some(Advertisement { seconds, system_name }) =
            body.filter(|_| is_for_neighbours).and_then(Advertisement::parse)
        else {
            return Ok(());
        };
        let text = system_name.filter(|_| seconds > 0).map(name_from).transpose();
        let name = text.clone().unwrap_or(None).map(|text| (text, after(now, seconds.into())));
        self.advertise(self.sender(packet), name, now).and(text.map(drop))
    }

    pub fn dhcp(&mut self, packet: &Packet, now: u64, settings: &Settings) -> Result<(), Refusal> {
        let Some(message) = Message::parse(packet.payload(), packet.key.is_ipv6()) else { return Ok(()) };
        let port = packet.meta.in_port;
        match (message.kind, client(self.sender(packet), packet, &message)) {
            (Kind::Offer | Kind::Reply, _) if !settings.dhcp_ports.contains(&port) => Err(Refusal::UntrustedDhcp),
            (Kind::Reply, _) => self.reply(message, port, now),
            (Kind::Request, Some(station)) => self.request(message, station, now),
            (Kind::Release, Some(station)) => {
                message.leases.iter().try_for_each(|lease| self.release(lease.address.into(), station, now))
            }
            _ => Ok(()),
        }
    }

    /// A transaction belongs to the station that began it. A later copy is a relay's, or that of a host that overheard.
    fn request(&mut self, message: Message, station: Station, now: u64) -> Result<(), Refusal> {
        let key = (message.client, message.transaction);
        let earlier = self.requests.get(&key, now);
        if earlier.is_some_and(|request| request.holder != station) {
            return Ok(());
        }
        let text = message.host_name.as_deref().map(name_from).transpose();
        let value = text.clone().unwrap_or(None).or_else(|| earlier?.value.clone());
        self.requests.put(key, Entry { holder: station, expires: now.saturating_add(REQUEST_LIFE), value }, now);
        text.map(drop)
    }

    /// Only the request tells where the client is.
    fn reply(&mut self, message: Message, server_port: u32, now: u64) -> Result<(), Refusal> {
        if message.leases.is_empty() {
            return Ok(());
        }
        let request = self.requests.get(&(message.client, message.transaction), now).ok_or(Refusal::Unasked)?;
        let station = request.holder;
        let text = message.host_name.and_then(|given| name_from(&given).ok()).or_else(|| request.value.clone());
        let mut outcome = Ok(());
        for lease in message.leases.iter().filter(|lease| is_unicast(lease.address)) {
            let (address, expires) = (lease.address.into(), after(now, lease.seconds.min(MAX_LEASE_SECONDS)));
            outcome = outcome.and(match lease.seconds {
                0 => self.release(address, station, now),
                _ => self.devices.lease(address, Entry { holder: station, expires, value: server_port }, now),
            });
        }
        let named = self.devices.name_by_lease(station, text, now);
        self.note_device(station, now);
        outcome.and(named)
    }
}

/// The station that a client's message is from. Behind a relay, that is the client's MAC address on the relay's port.
fn client(sender: Station, packet: &Packet, message: &Message) -> Option<Station> {
    let stated = message.mac.map(|mac| mac.into_iter().fold(0, |bits, byte| bits << 8 | u128::from(byte)));
    match (message.is_relayed, packet.key.is_ipv6()) {
        (true, _) => stated.map(|host| Station { host, ..sender }),
        // A DUID may be made from any of the client's interfaces.
        (false, true) => Some(sender),
        (false, false) => (stated == Some(sender.host)).then_some(sender),
    }
}
